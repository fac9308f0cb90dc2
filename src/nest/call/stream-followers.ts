import { Ending, type Outcome } from './outcome.js';

const followersByStream = new WeakMap<object, StreamFollowers>();

/** A stream that is garbage collected before its end was dropped by its reader. */
const dropped = new FinalizationRegistry<StreamFollowers>((followers) => followers.abandon());

/**
 * The calls that have returned one stream, such as a provider method and the handler that called
 * it. This object never refers to the stream, which can thus be garbage collected.
 */
export class StreamFollowers {
  /** Each call's outcome, with the function that ends the stream's hold on it. */
  private readonly releases = new Map<Outcome, (() => void) | undefined>();

  /** Gives the followers of a stream. The first time, `observe` makes the stream report to them. */
  static of(stream: object, observe: (followers: StreamFollowers) => void): StreamFollowers {
    let followers = followersByStream.get(stream);
    if (!followers) {
      followersByStream.set(stream, (followers = new StreamFollowers()));
      dropped.register(stream, followers);
      observe(followers);
    }
    return followers;
  }

  add(outcome: Outcome, release: (() => void) | undefined): void {
    // A cached object that many calls return must not collect them all.
    for (const earlier of this.releases.keys()) if (earlier.isIdle) this.releases.delete(earlier);
    this.releases.get(outcome)?.();
    this.releases.set(outcome, release);
  }

  noteChunk(chunk: unknown): void {
    for (const outcome of this.releases.keys()) outcome.noteResult(chunk);
  }

  complete(): void {
    this.end(() => {});
  }

  fail(error: unknown): void {
    this.end((outcome) => outcome.noteError(error));
  }

  abandon(): void {
    this.end((outcome) => outcome.note(Ending.abandoned));
  }

  private end(note: (outcome: Outcome) => void): void {
    for (const [outcome, release] of this.releases) {
      // The extra hold settles a call again that had stopped waiting for this stream.
      const settle = outcome.hold();
      note(outcome);
      release?.();
      settle();
    }
    this.releases.clear();
  }
}
