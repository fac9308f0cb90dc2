import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { HOST } from '../../scripts/redis-process.js';

/** A TCP proxy in front of a port on loopback, which loses replies when told to. */
export async function startProxy(port) {
  const links = new Set();
  let [trap, partitioned] = [undefined, false];
  const server = createServer((client) => {
    const upstream = connect(proxy.target, HOST);
    const link = { dead: partitioned, doomed: false, upstream, cut };
    function cut() {
      links.delete(link);
      client.destroy();
      upstream.destroy();
    }
    links.add(link);
    for (const socket of [client, upstream]) {
      socket.setNoDelay().on('error', cut).on('close', cut);
    }
    client.on('data', (chunk) => {
      if (link.dead) return;
      if (trap && chunk.includes(trap)) [link.doomed, trap] = [true, undefined];
      upstream.write(proxy.rewrite ? proxy.rewrite(chunk.toString('latin1')) : chunk, 'latin1');
    });
    upstream.on('data', (chunk) => {
      if (link.doomed) proxy.repliesLost++;
      if (link.doomed) cut();
      else if (!link.dead) client.write(chunk);
    });
  });
  await once(server.listen(0, HOST), 'listening');
  const proxy = {
    target: port,
    port: server.address().port,
    url: `redis://${HOST}:${server.address().port}`,
    repliesLost: 0,
    /** If set, it changes the text of requests, and must keep their length. */
    rewrite: undefined,
    connections: () => links.size,
    /** The open connections get no replies until the function that this gives is called. */
    holdReplies() {
      const held = [...links].map(({ upstream }) => upstream.pause());
      return () => held.forEach((upstream) => upstream.resume());
    },
    /** The next request with this text reaches Redis. Its connection breaks before the reply. */
    loseReplyTo: (text) => void (trap = text),
    /** Every connection goes silent for good without closing, as do those made before `heal`. */
    partition() {
      partitioned = true;
      for (const link of links) link.dead = true;
    },
    heal: () => void (partitioned = false),
    async close() {
      for (const link of links) link.cut();
      await once(server.close(), 'close');
    },
  };
  return proxy;
}
