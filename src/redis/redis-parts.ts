import type { Reporter } from '../core/model/events.js';
import type { Clock } from '../core/model/store.js';
import type { Activity } from './connection/activity.js';
import type { Connection } from './connection/connection.js';
import type { KeyLayout } from './key-layout.js';
import type { Partitions } from './partitions.js';

/** What all the classes that talk to one app's Redis share. */
export interface RedisParts {
  readonly connection: Connection;
  readonly layout: KeyLayout;
  readonly partitions: Partitions;
  readonly activity: Activity;
  readonly reporter: Reporter;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  /** Scripts take their time from `clock` instead of from Redis. */
  readonly usesOwnClock: boolean;
}
