// Sends a second of requests to a server on loopback.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { WebSocket } from 'ws';

async function overHttp(port, { keys, inFlight, transport = 'http' }) {
  const script = fileURLToPath(new URL('requests.lua', import.meta.url));
  const args = [
    '-t1',
    `-c${inFlight}`,
    '-d1s',
    '-s',
    script,
    `http://127.0.0.1:${port}`,
    '--',
    keys,
    transport,
  ];
  const { stdout } = await promisify(execFile)('wrk', args.map(String));
  return JSON.parse(stdout.trim().split('\n').at(-1));
}

async function overWebSocket(port, { keys, inFlight }) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}`);
  await once(socket, 'open');
  const start = performance.now();
  let [sent, calls, refused] = [0, 0, 0];
  const send = () => socket.send(`{"event":"handle","data":{"key":"user-${sent++ % keys}"}}`);
  socket.on('message', (message) => {
    calls++;
    if (!message.includes('"ok"')) refused++;
    if (performance.now() - start < 1000) send();
    else if (calls === sent) socket.close();
  });
  while (sent < inFlight) send();
  await once(socket, 'close');
  return { calls, refused, seconds: (performance.now() - start) / 1000 };
}

export function load(port, settings) {
  return (settings.transport === 'ws' ? overWebSocket : overHttp)(port, settings);
}
