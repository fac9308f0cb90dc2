import { setImmediate } from 'node:timers';

let turn: Promise<void> | undefined;

/** Resolves after the I/O of this turn of the event loop. All who ask in one turn share a timer. */
export function nextTurn(): Promise<void> {
  return (turn ??= new Promise((resolve) =>
    setImmediate(() => {
      turn = undefined;
      resolve();
    }),
  ));
}
