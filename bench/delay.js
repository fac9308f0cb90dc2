// A proxy on loopback that holds every reply of Redis for a millisecond.
import { connect, createServer } from 'node:net';

const { port } = JSON.parse(process.argv[2]);
const proxy = createServer({ noDelay: true }, (client) => {
  const server = connect({ host: '127.0.0.1', port, noDelay: true });
  client.on('error', () => server.destroy()).pipe(server);
  server.on('error', () => client.destroy());
  server.on('data', (chunk) => setTimeout(() => client.write(chunk), 1));
});
proxy.listen(0, '127.0.0.1', () => process.send({ port: proxy.address().port }));
