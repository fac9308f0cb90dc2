// The documented behaviour as plain lists of charges. It shares no code with the stores.

export const LEASE_MS = 15_000;
const SLOT_RETRY_MS = 1000;

export interface ModelLimit {
  name: string;
  key: string;
  algorithm: 'sliding-window' | 'fixed-window' | 'token-bucket' | 'concurrency';
  max: number;
  cost: number;
  window?: number;
  burst?: number;
  block?: number;
  shadow?: boolean;
  count?: 'failures';
}

interface Charge {
  at: number;
  cost: number;
  /** It may still be given back, so it starts no block. */
  pending: boolean;
}

class Counter {
  charges: Charge[] = [];
  blockedUntil = 0;
  blockedSinceCharge = false;
}

const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);
const capacity = (limit: ModelLimit) => (limit.max === 0 ? 0 : (limit.burst ?? limit.max));

function counts(limit: ModelLimit, charge: Charge, time: number) {
  if (limit.algorithm === 'concurrency') return true;
  if (limit.algorithm === 'sliding-window') return time < charge.at + limit.window;
  return Math.floor(time / limit.window) === Math.floor(charge.at / limit.window);
}

/** The whole units that `charges` take up at `time`. */
function used(limit: ModelLimit, charges: Charge[], time: number) {
  if (limit.algorithm !== 'token-bucket') {
    return sum(charges.filter((charge) => counts(limit, charge, time)).map(({ cost }) => cost));
  }
  let [debt, last] = [0, 0];
  for (const { at, cost } of [...charges, { at: time, cost: 0 }]) {
    debt = Math.max(0, debt - (at - last) * limit.max) + cost * limit.window;
    last = at;
  }
  return Math.ceil(debt / limit.window);
}

/** The first delay at which `holds`, which must then stay true. */
function firstDelay(holds: (delay: number) => boolean) {
  let [low, high] = [0, 2 ** 40];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export class Model {
  private counters = new Map<string, Counter>();

  constructor(private readonly clock: () => number) {}

  private counter({ name, key }: ModelLimit) {
    const id = `${name} ${key}`;
    if (!this.counters.has(id)) this.counters.set(id, new Counter());
    return this.counters.get(id);
  }

  private wait(limit: ModelLimit, charges: Charge[]) {
    if (limit.max === 0 || limit.cost > capacity(limit)) return Infinity;
    const fits = (delay) => used(limit, charges, this.clock() + delay) + limit.cost <= capacity(limit);
    if (limit.algorithm === 'concurrency') return fits(0) ? 0 : SLOT_RETRY_MS;
    return firstDelay(fits);
  }

  private charge(limit: ModelLimit, cost: number, pending: boolean) {
    const grid = limit.algorithm === 'sliding-window' && limit.max > 1000 ? limit.window / 1000 : 1;
    const charge = { at: Math.ceil(this.clock() / grid) * grid, cost, pending };
    this.counter(limit).charges.push(charge);
    return charge;
  }

  private status(limit: ModelLimit, wait: number) {
    const now = this.clock();
    const { charges, blockedUntil } = this.counter(limit);
    const blocked = Math.max(0, blockedUntil - now);
    const spent = used(limit, charges, now);
    const retryAfterMs = Math.max(wait, blocked);
    let reason: string;
    if (retryAfterMs > 0) reason = wait === Infinity ? 'never-fits' : blocked ? 'blocked' : 'limit';
    return {
      allowed: retryAfterMs === 0,
      remaining: blocked ? 0 : Math.max(0, capacity(limit) - spent),
      resetMs: spent && firstDelay((delay) => used(limit, charges, now + delay) < spent),
      retryAfterMs,
      reason,
    };
  }

  peek(limit: ModelLimit) {
    return this.status(limit, this.wait(limit, this.counter(limit).charges));
  }

  consume(limits: ModelLimit[]) {
    const now = this.clock();
    const taken = new Map<ModelLimit, Charge>();
    const waits = limits.map((limit) => {
      const counter = this.counter(limit);
      const wait = this.wait(limit, counter.charges);
      if (wait === 0 && counter.blockedUntil <= now && limit.cost > 0) {
        taken.set(limit, this.charge(limit, limit.cost, limit.count === 'failures'));
      }
      return wait;
    });
    const refuses = (limit, i) => waits[i] > 0 || this.counter(limit).blockedUntil > now;
    const allowed = limits.every((limit, i) => limit.shadow || !refuses(limit, i));
    for (const [limit, charge] of taken) {
      if (allowed) this.counter(limit).blockedSinceCharge = false;
      else charge.cost = 0;
    }
    for (const [i, limit] of limits.entries()) {
      const counter = this.counter(limit);
      const final = counter.charges.filter(({ pending }) => !pending);
      if (!limit.block || waits[i] === 0 || waits[i] === Infinity) continue;
      if (counter.blockedUntil > now || counter.blockedSinceCharge) continue;
      if (this.wait(limit, final) === 0) continue;
      counter.blockedUntil = now + limit.block;
      counter.blockedSinceCharge = true;
    }
    let ended = !allowed;
    const end = (cost?: number) => {
      if (!ended) for (const [limit, charge] of taken) this.amend(limit, charge, cost ?? limit.cost);
      ended = true;
    };
    return { allowed, limits: limits.map((limit, i) => this.status(limit, waits[i])), end };
  }

  private amend(limit: ModelLimit, charge: Charge, cost: number) {
    const now = this.clock();
    const present = this.counter(limit).charges.includes(charge);
    charge.pending = false;
    if (limit.algorithm === 'concurrency') charge.cost = 0;
    else if (limit.algorithm === 'token-bucket' && cost < charge.cost) {
      const refilled = ((now - charge.at) * limit.max) / limit.window;
      const back = Math.max(0, charge.cost - cost - refilled);
      if (present) this.counter(limit).charges.push({ at: now, cost: -back, pending: false });
    } else if (limit.algorithm !== 'token-bucket' && present && counts(limit, charge, now)) {
      charge.cost = cost;
    } else if (cost > charge.cost) this.charge(limit, cost - charge.cost, false);
  }

  reset(limit: ModelLimit) {
    this.counters.delete(`${limit.name} ${limit.key}`);
  }

  block(limit: ModelLimit, ms: number) {
    this.counter(limit).blockedUntil = this.clock() + ms;
  }
}
