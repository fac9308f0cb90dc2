// Boots, says so, and closes when told to. Nothing but a finished event loop ends the process.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { startBuiltApp } from '../../support/built-app.js';

const [url, ownership] = process.argv.slice(2);
const client = ownership === 'borrowed' ? new Redis(url).on('error', () => {}) : undefined;
const { app, limiter } = await startBuiltApp({ redis: client ?? url });
const slot = { name: 'jobs', key: 'a', algorithm: 'concurrency', max: 9 };
await limiter.consume(slot);
process.send('up');
const [lingerMs] = await once(process, 'message');
process.disconnect();
await limiter.consume(slot);
await sleep(lingerMs);
const last = limiter.consume(slot);
await app.close();
console.log((await last).allowed);
client?.disconnect();
