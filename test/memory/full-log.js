// Prints the bytes of heap for a key that has spent 1,000 an hour for two hours.
import { heapBytes, startBuiltApp } from '../support/built-app.js';

const KEYS = 200;

let now = Date.UTC(2030, 0, 1);
const { app, limiter } = await startBuiltApp({ clock: () => now });
for (let hit = 0; hit < 2000; hit++, now += 3600) {
  for (let key = 0; key < KEYS; key++) {
    await limiter.consume({ name: 'calls', key, max: 1000, window: '1h' });
  }
}
const full = heapBytes();
await app.close();
console.log(Math.round((full - heapBytes()) / KEYS));
