// Prints the bytes of heap for a key with one hit, and how many of them its expiry frees.
import { setTimeout as sleep } from 'node:timers/promises';
import { heapBytes, startBuiltApp } from '../support/built-app.js';

// Just past a doubling of the hash table, where a key costs the most.
const KEYS = 132_000;
const addressOf = (i) => `10.${100 + (i >> 16)}.${(i >> 8) & 255}.${i & 255}`;

const algorithm = process.argv[2];
let now = Date.UTC(2030, 0, 1);
const { app, limiter } = await startBuiltApp({ clock: () => now });
const hit = (key) => limiter.consume({ name: 'calls', key, algorithm, max: 100, window: '1h' });
for (let i = 0; i < KEYS; i++) await hit(addressOf(i));
const full = heapBytes();
// Measured against the heap afterwards, which holds the same compiled code and none of the keys.
const freedPerKey = () => Math.round((full - heapBytes()) / KEYS);
now += 3_600_001;
// The sweep takes a slice of the keys each second.
for (let second = 0; second < 5; second++) await sleep(1000);
const freedByExpiry = freedPerKey();
await app.close();
console.log(JSON.stringify({ held: freedPerKey(), freedByExpiry }));
