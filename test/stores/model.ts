// The documented behaviour as plain lists of charges. It shares no code with the stores.
// It is exact to the millisecond, as the stores are for logs of up to 100 entries.

/** A caller that only running calls keep out is told to retry after this time. */
const RUNNING_CALL_RETRY_MS = 1000;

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
  /** In a bucket: what has flowed back since, in units times `window`. */
  refilled: number;
}

class Counter {
  charges: Charge[] = [];
  blockedUntil = 0;
  blockedSinceCharge = false;
  /** What a bucket lacked at `time`, in units times `window`, and the `max` that refills it. */
  bucket = { time: 0, lack: 0, rate: 0 };
}

const total = (items: { cost: number }[]) => items.reduce((sum, { cost }) => sum + cost, 0);
const capacity = (limit: ModelLimit) => (limit.max === 0 ? 0 : (limit.burst ?? limit.max));

function counts(limit: ModelLimit, charge: Charge, time: number) {
  if (limit.algorithm === 'sliding-window') return time < charge.at + limit.window;
  if (limit.algorithm !== 'fixed-window') return true;
  return Math.floor(time / limit.window) === Math.floor(charge.at / limit.window);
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

  consume(limits: ModelLimit[]) {
    const now = this.clock();
    const claims = limits.map((limit) => {
      const counter = this.counter(limit);
      const need = total(limits.filter((each) => this.counter(each) === counter));
      const refuses = counter.blockedUntil > now || this.wait(limit, need) > 0;
      return { limit, counter, need, refuses };
    });
    const allowed = claims.every(({ limit, refuses }) => limit.shadow || !refuses);
    const taken = claims.flatMap(({ limit, counter: { bucket }, need, refuses }) => {
      const fits = this.used(limit) + need <= capacity(limit);
      if (limit.max > bucket.rate || (limit.max > 0 && fits)) bucket.rate = limit.max;
      if (!allowed || refuses) return [];
      return [{ limit, charge: this.charge(limit, limit.cost, limit.count === 'failures') }];
    });
    const statuses = claims.map(({ limit, counter, need, refuses }) => {
      const wait = refuses ? this.wait(limit, need) : 0;
      const deserved = wait > 0 && wait < Infinity && !this.fitsWithoutPending(limit, need);
      if (limit.block && deserved && !counter.blockedSinceCharge) this.block(limit, limit.block);
      return this.status(limit, wait, need);
    });
    const end = (cost?: number) => {
      for (const { limit, charge } of taken.splice(0)) {
        this.amend(limit, charge, cost ?? limit.cost);
      }
    };
    return { allowed, limits: statuses, settle: end, refund: () => end(0) };
  }

  peek(limit: ModelLimit) {
    const status = this.status(limit, this.wait(limit, limit.cost), limit.cost);
    return { allowed: status.allowed || !!limit.shadow, limits: [status] };
  }

  reset(limit: ModelLimit) {
    this.counters.delete(`${limit.name} ${limit.key}`);
  }

  block(limit: ModelLimit, ms: number) {
    Object.assign(this.counter(limit), {
      blockedUntil: this.clock() + ms,
      blockedSinceCharge: true,
    });
  }

  /** The counter as of now. */
  private counter(limit: ModelLimit) {
    const [id, now] = [`${limit.name} ${limit.key}`, this.clock()];
    if (!this.counters.has(id)) this.counters.set(id, new Counter());
    const counter = this.counters.get(id);
    counter.charges = counter.charges.filter((charge) => counts(limit, charge, now));
    if (limit.algorithm === 'token-bucket') {
      const { bucket } = counter;
      const refill = Math.min(bucket.lack, (now - bucket.time) * bucket.rate);
      for (const charge of counter.charges) charge.refilled += refill;
      Object.assign(bucket, { time: now, lack: bucket.lack - refill });
      if (bucket.lack === 0) counter.charges = [];
    }
    return counter;
  }

  /** The whole units that are still taken after `delay`. */
  private used(limit: ModelLimit, delay = 0) {
    const { charges, bucket } = this.counter(limit);
    if (limit.algorithm === 'token-bucket') {
      return Math.ceil(Math.max(0, bucket.lack - delay * bucket.rate) / limit.window);
    }
    return total(charges.filter((charge) => counts(limit, charge, this.clock() + delay)));
  }

  private wait(limit: ModelLimit, need: number) {
    if (limit.max === 0 || need > capacity(limit)) return Infinity;
    const fits = (delay: number) => need === 0 || this.used(limit, delay) + need <= capacity(limit);
    if (fits(0)) return 0;
    return limit.algorithm === 'concurrency' ? RUNNING_CALL_RETRY_MS : firstDelay(fits);
  }

  private untilReset(limit: ModelLimit) {
    const used = this.used(limit);
    if (limit.algorithm === 'concurrency')
      return used < capacity(limit) ? 0 : RUNNING_CALL_RETRY_MS;
    if (limit.algorithm === 'fixed-window') return limit.window - (this.clock() % limit.window);
    return used && firstDelay((delay) => this.used(limit, delay) < used);
  }

  private fitsWithoutPending(limit: ModelLimit, need: number) {
    const pending = total(this.counter(limit).charges.filter(({ pending }) => pending));
    return this.used(limit) - pending + need <= capacity(limit);
  }

  private status(limit: ModelLimit, wait: number, need: number) {
    const mayEndSoon = wait > 0 && wait < Infinity && this.fitsWithoutPending(limit, need);
    const longest = mayEndSoon ? RUNNING_CALL_RETRY_MS : Infinity;
    const blocked = Math.max(0, this.counter(limit).blockedUntil - this.clock());
    const retryAfterMs = Math.max(Math.min(wait, longest), blocked);
    let reason: string;
    if (retryAfterMs > 0) reason = wait === Infinity ? 'never-fits' : blocked ? 'blocked' : 'limit';
    return {
      allowed: retryAfterMs === 0,
      name: limit.name,
      max: limit.max,
      remaining: blocked ? 0 : Math.max(0, capacity(limit) - this.used(limit)),
      used: this.used(limit),
      resetMs: reason === 'blocked' ? retryAfterMs : Math.min(this.untilReset(limit), longest),
      retryAfterMs,
      reason,
      degraded: false,
      shadow: !!limit.shadow,
    };
  }

  private charge(limit: ModelLimit, cost: number, pending: boolean) {
    const counter = this.counter(limit);
    const charge = { at: this.clock(), cost, pending, refilled: 0 };
    if (cost === 0) return charge;
    if (counter.blockedUntil <= this.clock()) counter.blockedSinceCharge = false;
    if (counter.bucket.lack === 0) counter.bucket.rate = limit.max;
    if (limit.algorithm === 'token-bucket') counter.bucket.lack += cost * limit.window;
    counter.charges.push(charge);
    return charge;
  }

  private amend(limit: ModelLimit, charge: Charge, cost: number) {
    const { charges, bucket } = this.counter(limit);
    charge.pending = false;
    if (limit.algorithm === 'concurrency') charge.cost = 0;
    else if (!charges.includes(charge)) this.charge(limit, Math.max(0, cost - charge.cost), false);
    else if (limit.algorithm !== 'token-bucket') charge.cost = cost;
    else {
      const unrefilled = Math.max(0, charge.cost * limit.window - charge.refilled);
      bucket.lack += Math.max((cost - charge.cost) * limit.window, -unrefilled);
    }
  }
}
