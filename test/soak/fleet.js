// Starts the processes of a soak run, and collects the calls that they report.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { until } from '../../scripts/redis-process.js';

/** Epoch milliseconds on a clock that a skewed `Date.now` leaves alone. */
export const trueTime = () => Math.floor(performance.timeOrigin + performance.now());

export class Fleet {
  workers = [];
  calls = [];

  /** `setup` is described in worker.js. */
  async add(setup) {
    const child = fork(new URL('worker.js', import.meta.url), [JSON.stringify(setup)], {
      execArgv: ['--expose-gc'],
    });
    const worker = { child, closed: once(child, 'close'), usedRedisAt: 0 };
    child.on('message', (message) => {
      if (!Array.isArray(message)) return void Object.assign(worker, message);
      for (const call of message) {
        this.calls.push(call);
        if (call.allowed && !call.degraded) worker.usedRedisAt = call.askedAt;
      }
    });
    this.workers.push(worker);
    await until(() => worker.ready, 60_000);
    return worker;
  }

  /** Changes the setup of every worker that is alive. */
  tell(changes) {
    for (const { child } of this.workers) if (child.connected) child.send(changes);
  }

  async stop() {
    this.tell({ stopped: true });
    await Promise.all(this.workers.map(({ closed }) => closed));
  }

  kill() {
    for (const { child } of this.workers) child.kill('SIGKILL');
  }
}
