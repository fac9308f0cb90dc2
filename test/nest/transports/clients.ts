// Real clients. Each call has a connection of its own, which `hangUp` cuts.
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { credentials, loadPackageDefinition } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { ClientProxyFactory } from '@nestjs/microservices';
import { firstValueFrom } from 'rxjs';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { afterTest } from '../../support/apps.js';
import { until } from '../../support/redis.js';

export const PROTO = fileURLToPath(new URL('jobs.proto', import.meta.url));

/** The handler's result, or the error as the transport delivers it. */
export type Reply = { value?: any; error?: any };
export type Send = (name: string, input?: any, hangUp?: AbortSignal) => Promise<Reply>;

export async function postJson(url: string, body: unknown, init: RequestInit = {}) {
  const response = await fetch(url, {
    ...init,
    method: 'POST',
    headers: { 'content-type': 'application/json', ...init.headers },
    body: JSON.stringify(body),
  });
  return {
    status: response.status,
    headers: response.headers,
    body: (await response.json()) as any,
  };
}

export function httpClient(url: string): Send {
  return async (name, input = {}, signal) => {
    const { status, headers, body } = await postJson(`${url}/${name}`, input, { signal });
    if (status < 400) return { value: body };
    return { error: { status, retryAfter: headers.get('retry-after'), body } };
  };
}

export function graphqlClient(url: string): Send {
  return async (name, variables = {}, signal) => {
    const query = `query($id: String, $token: String, $tags: [String]) {
      reply: ${name}(id: $id, token: $token, tags: $tags) { text } }`;
    const { body } = await postJson(`${url}/graphql`, { query, variables }, { signal });
    return body.errors ? { error: body.errors[0] } : { value: body.data.reply };
  };
}

export function openSocketIo(url: string, options = {}) {
  const socket = io(url, { forceNew: true, transports: ['websocket'], ...options });
  afterTest(async () => {
    // A client that polls says goodbye with one more request.
    const { engine } = socket.io;
    socket.close();
    await until(() => engine.readyState === 'closed');
  });
  return socket;
}

export function socketIoClient(url: string, options = {}): Send {
  return (name, input = {}, hangUp) =>
    new Promise((resolve) => {
      const socket = openSocketIo(url, options);
      hangUp?.addEventListener('abort', () => socket.close());
      socket.on('exception', (error) => resolve({ error }));
      socket.emit(name, input, (value) => resolve({ value }));
    });
}

export function wsClient(url: string, headers = {}): Send {
  return async (event, data = {}, hangUp) => {
    const socket = new WebSocket(url.replace('http', 'ws'), { headers });
    afterTest(() => socket.terminate());
    hangUp?.addEventListener('abort', () => socket.terminate());
    await once(socket, 'open');
    socket.send(JSON.stringify({ event, data }));
    const message = JSON.parse(String((await once(socket, 'message'))[0]));
    return message.event === 'exception' ? { error: message.data } : { value: message };
  };
}

export function openProxy(options: any) {
  const proxy = ClientProxyFactory.create(options);
  afterTest(() => proxy.close());
  return proxy;
}

export function proxyClient(options: any): Send {
  return (name, input = {}, hangUp) => {
    const proxy = openProxy(options);
    hangUp?.addEventListener('abort', () => proxy.close());
    return firstValueFrom(proxy.send(name, input)).then(
      (value) => ({ value }),
      (error) => ({ error }),
    );
  };
}

export function openGrpc(address: string) {
  const { jobs } = loadPackageDefinition(loadSync(PROTO)) as any;
  const client = new jobs.Jobs(address, credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
  });
  afterTest(() => client.close());
  return client;
}

export function grpcClient(address: string): Send {
  const client = openGrpc(address);
  return (name, input = {}, hangUp) =>
    new Promise((resolve) => {
      const call = client[name](input, (error, value) => resolve(error ? { error } : { value }));
      hangUp?.addEventListener('abort', () => call.cancel());
    });
}
