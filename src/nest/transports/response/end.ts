import type { ServerHttp2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import { type HttpResponse, rawOf } from './response.js';

/** `whole` is false if the client left, or the server gave up, before the response was complete. */
export type EndListener = (whole: boolean) => void;

/** The callbacks of the responses that are queued on each socket. */
const queued = new WeakMap<Socket, Set<() => void>>();

/** A kept-alive socket gets one `close` listener, however many responses it carries. */
function queueOf(socket: Socket): Set<() => void> {
  const known = queued.get(socket);
  if (known) return known;
  const callbacks = new Set<() => void>();
  queued.set(socket, callbacks);
  socket.once('close', () => callbacks.forEach((callback) => callback()));
  return callbacks;
}

function onStreamEnd(stream: ServerHttp2Stream, listener: EndListener): void {
  const report = (): void => listener(stream.headersSent && !stream.aborted);
  if (stream.destroyed) queueMicrotask(report);
  else stream.once('close', report);
}

/**
 * Calls `listener` exactly once, and never synchronously, when a response has ended in any way.
 * Node's `stream.finished` misses two ways: an HTTP/2 stream that is already cancelled, and a
 * pipelined response whose socket closes while the response waits behind another.
 */
export function onResponseEnd(response: HttpResponse, listener: EndListener): void {
  const raw = rawOf(response);
  const { stream } = raw as { stream?: ServerHttp2Stream };
  if (raw.req?.httpVersionMajor === 2 && stream) return onStreamEnd(stream, listener);

  const socket = raw.req?.socket as Socket | undefined;
  if (raw.writableFinished || raw.destroyed || socket?.destroyed) {
    const whole = raw.writableFinished;
    return queueMicrotask(() => listener(whole));
  }

  // Node hands the socket to a pipelined response only when its turn comes.
  const queue = raw.socket === null && socket ? queueOf(socket) : undefined;
  let ended = false;
  const end = (whole: boolean): void => {
    if (ended) return;
    ended = true;
    queue?.delete(cutShort);
    listener(whole);
  };
  const cutShort = (): void => end(false);
  queue?.add(cutShort);
  raw.on('finish', () => end(true)).on('close', cutShort);
}

/** Whether a response can no longer reach its client. */
export function hasEnded(response: HttpResponse): boolean {
  const raw = rawOf(response);
  const { stream } = raw as { stream?: Partial<ServerHttp2Stream> };
  return raw.destroyed || stream?.destroyed === true || raw.req?.socket?.destroyed === true;
}
