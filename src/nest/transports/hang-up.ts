import { type EventEmitter, setMaxListeners } from 'node:events';
import { UndecidedException } from './exceptions.js';
import { hasEnded, onResponseEnd } from './response/end.js';
import type { HttpResponse } from './response/response.js';

const signals = new WeakMap<object, AbortSignal>();

/** Gives all the calls of a connection or response one signal, which `subscribe` aborts. */
function sharedSignal(owner: object, subscribe: (abort: () => void) => void): AbortSignal {
  let signal = signals.get(owner);
  if (!signal) {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    subscribe(() => controller.abort(UndecidedException.callerLeft()));
    signals.set(owner, (signal = controller.signal));
  }
  return signal;
}

/** A signal that aborts when a connection emits `event`, or at once if the connection is `gone`. */
export function signalOf(connection: EventEmitter, event: string, gone: boolean): AbortSignal {
  if (gone) return AbortSignal.abort(UndecidedException.callerLeft());
  return sharedSignal(connection, (abort) => connection.once(event, abort));
}

/** A signal that aborts when a response has ended, whole or not. */
export function responseSignal(response: HttpResponse): AbortSignal {
  if (hasEnded(response)) return AbortSignal.abort(UndecidedException.callerLeft());
  return sharedSignal(response, (abort) => onResponseEnd(response, abort));
}
