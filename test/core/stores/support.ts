import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { afterTest } from '../../support/apps.js';
import { HOST } from '../../support/redis.js';

export const times = <T>(count: number, call: (i: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, i) => call(i)));

export const passed = (decisions: { allowed: boolean }[]) =>
  decisions.filter(({ allowed }) => allowed).length;

const COUNTER_CALL = /^\r\neval[^]*\{\w+\}:\w+:/i;

/** A proxy that lets requests through to Redis, and can hold its replies back. */
export async function startSlowLink(port: number) {
  const upstreams = new Set<ReturnType<typeof connect>>();
  const link = {
    url: '',
    /** The script calls that have named a counter. */
    counterCalls: 0,
    /** Each reply is this late. */
    delayMs: 0,
    hold: () => upstreams.forEach((socket) => socket.pause()),
    release: () => upstreams.forEach((socket) => socket.resume()),
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port, host: HOST, noDelay: true });
    upstreams.add(upstream);
    const cut = () => [client, upstream].forEach((socket) => socket.destroy());
    for (const socket of [client, upstream]) socket.on('error', cut).on('close', cut);
    upstream.on('data', (chunk) => {
      if (link.delayMs > 0) setTimeout(() => client.write(chunk), link.delayMs);
      else client.write(chunk);
    });
    // A script's source can end a chunk before its keys have come.
    let unfinished = '';
    client.on('data', (chunk) => {
      const commands = (unfinished + chunk.toString('latin1')).split(/(?=\r\neval(?:sha)?\r\n)/i);
      link.counterCalls += commands.filter((text) => COUNTER_CALL.test(text)).length;
      unfinished = COUNTER_CALL.test(commands.at(-1)) ? '' : commands.at(-1);
      upstream.write(chunk);
    });
  });
  await once(server.listen(0, HOST), 'listening');
  link.url = `redis://${HOST}:${(server.address() as any).port}`;
  afterTest(() => {
    upstreams.forEach((socket) => socket.destroy());
    server.close();
  });
  return link;
}
