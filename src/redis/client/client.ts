export type Argument = string | Buffer;

export interface Command {
  readonly name: string;
  readonly args: Argument[];
  /** The Cluster slot of its keys. Other clients ignore it. */
  readonly slot: number;
  /** Strings in the reply come as Buffers, except from ioredis-mock. */
  readonly repliesInBytes: boolean;
  /** Cluster calls this when the command is put off because its slot is migrating. */
  onMigration(): void;
}

/** A client rejects with this when a command has not left the process. */
export class NotSentError extends Error {}

/**
 * All that the library asks of ioredis. A client sends each command at most once, and does not
 * reconnect: `Connection` opens another.
 */
export interface Client {
  /** Resolves when the server has accepted the login, and rejects with the reason if not. */
  connect(): Promise<void>;
  readonly isOpen: boolean;
  send(command: Command): Promise<unknown>;
  /** Makes all that `work` sends one write to each socket. */
  inOneWrite(work: () => void): void;
  /** Names the server that holds this slot now. */
  shardOf(slot: number): string;
  close(): void;
}

/** Opens clients for the app's `redis` option. */
export interface ClientSource {
  readonly isCluster: boolean;
  readonly isSentinel: boolean;
  readonly isMock: boolean;
  /** Key names must start with this. The clients do not add it. */
  readonly keyPrefix: string;
  /** These must not show in any message. */
  readonly passwords: readonly string[];
  open(): Client;
  /** Calls `onChange` when the clients opened so far must no longer be used. */
  watch(onChange: () => void): void;
  unwatch(): void;
}

/** The shard name of a server that is not a Cluster. */
export const ONE_SERVER = 'redis';
/** The shard name of a Cluster slot whose server is not known. */
export const UNKNOWN_SHARD = 'cluster';
