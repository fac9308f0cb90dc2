import { type Argument, type Client, type ClientSource, ONE_SERVER } from './client.js';

type Commands = Record<string, (...args: Argument[]) => Promise<unknown>>;

/** ioredis-mock has no sockets and no `call`, so it is used as it is. */
export function mockSource(mock: object): ClientSource {
  const client: Client = {
    isOpen: true,
    connect: () => Promise.resolve(),
    send: ({ name, args }) => (mock as Commands)[name]!(...args),
    inOneWrite: (work) => work(),
    shardOf: () => ONE_SERVER,
    close: () => {},
  };
  return {
    isCluster: false,
    isSentinel: false,
    isMock: true,
    keyPrefix: '',
    passwords: [],
    open: () => client,
    watch: () => {},
    unwatch: () => {},
  };
}
