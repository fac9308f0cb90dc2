export type { RedisSource } from './source.js';
