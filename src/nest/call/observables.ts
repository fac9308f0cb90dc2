import { clearTimeout, setTimeout } from 'node:timers';
import { Observable, Subscription } from 'rxjs';
import { Ending, type Outcome } from './outcome.js';

/** A returned Observable counts as running for this long before anyone subscribes. */
const SUBSCRIBE_WITHIN_MS = 1000;
/** An abandoned Observable that has given nothing yet is left this long to finish. */
const LINGER_MS = 60_000;

/** These members subscribe, so a followed Observable takes them from its follower. */
const SUBSCRIBING = new Set<unknown>([
  ...['subscribe', 'pipe', 'lift', 'forEach', 'toPromise'],
  Symbol.observable ?? '@@observable',
]);

/** Gives `follower` the type and the other members of `source`, such as a Subject's `next`. */
function disguise(follower: Observable<unknown>, source: Observable<unknown>): Observable<unknown> {
  const isPlain = Object.getPrototypeOf(source) === Observable.prototype;
  const ownNames = Object.keys(source).filter(
    (name) => !/^(_subscribe|source|operator)$/.test(name),
  );
  if (isPlain && ownNames.length === 0) return follower;
  return new Proxy(source, {
    get(_source, name) {
      const holder = SUBSCRIBING.has(name) ? follower : source;
      const member = Reflect.get(holder, name) as unknown;
      const isMethod = typeof member === 'function' && name !== 'constructor';
      return isMethod ? (member.bind(holder) as unknown) : member;
    },
  });
}

/**
 * Keeps `outcome` open while an Observable runs, and tells it of each value. If the work `lingers`,
 * losing the subscriber means a timeout or a lost client, and the work behind it may still run.
 */
export function followObservable(
  source: Observable<unknown>,
  outcome: Outcome,
  lingers: boolean,
): Observable<unknown> {
  const releaseUnsubscribed = outcome.hold();
  const unsubscribedTimer = setTimeout(releaseUnsubscribed, SUBSCRIBE_WITHIN_MS).unref();
  const follower = new Observable((subscriber) => {
    const release = outcome.hold();
    clearTimeout(unsubscribedTimer);
    releaseUnsubscribed();
    const inner = new Subscription();
    let hasEmitted = false;
    let hasEnded = false;
    let lingerTimer: NodeJS.Timeout | undefined;

    const finish = (): void => {
      clearTimeout(lingerTimer);
      // Nest stays subscribed after some hang-ups, and only Nest may stop the work.
      if (subscriber.closed) inner.unsubscribe();
      release();
    };
    const abandon = (): void => {
      if (hasEnded) return;
      // A caller that took a value and left, as `firstValueFrom` does, has had its result.
      if (lingers || !hasEmitted) outcome.note(Ending.abandoned);
      if (lingers && !hasEmitted) lingerTimer ??= setTimeout(finish, LINGER_MS).unref();
      else finish();
    };
    inner.add(
      source.subscribe({
        next: (value) => {
          hasEmitted = true;
          outcome.noteResult(value);
          subscriber.next(value);
          if (lingerTimer) finish();
        },
        error: (error: unknown) => {
          hasEnded = true;
          outcome.noteError(error);
          finish();
          subscriber.error(error);
        },
        complete: () => {
          hasEnded = true;
          finish();
          subscriber.complete();
        },
      }),
    );
    outcome.onHangUp(abandon);
    return abandon;
  });
  return disguise(follower, source);
}
