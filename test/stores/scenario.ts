// Random histories of calls, and a player that runs one on a limiter or on the model.
import * as fc from 'fast-check';
import { fakeClock, startContext } from '../support/apps.js';
import type { ModelLimit } from './model.js';

export const RATES = ['sliding-window', 'token-bucket', 'fixed-window'] as const;
export const ALGORITHMS = [...RATES, 'concurrency'] as const;

/** After this long in real time, the limiter confirms the open charges of `count: 'failures'`. */
const CONFIRMED_AFTER_MS = 2000;

/** `RUNS=20 SEED=7 npm run jest -- test/stores` searches twenty times as long, elsewhere. */
export function seeded(numRuns: number) {
  return { seed: Number(process.env.SEED ?? 1), numRuns: numRuns * Number(process.env.RUNS ?? 1) };
}

/** A limiter on an injected clock, with a timeout that a loaded machine will not reach. */
export async function startLimiter(options = {}, clock = fakeClock()) {
  const { limiter } = await startContext({ clock, timeout: '20s', ...options });
  return { limiter, clock };
}

const sometimes = <T>(value: fc.Arbitrary<T>, oneIn: number) =>
  fc.oneof(
    { arbitrary: fc.constant(undefined), weight: oneIn - 1 },
    { arbitrary: value, weight: 1 },
  );

export interface Mix {
  algorithms: readonly ModelLimit['algorithm'][];
  /** What a rule's `max`, `burst` and costs are multiplied by. */
  scales?: number[];
  /** One key's `max` lies now below and now above 100. */
  crossing?: boolean;
  /** Calls follow each other so closely that most only add an entry to a log. */
  brisk?: boolean;
}

export function scenarios({ algorithms, scales = [1, 1, 1, 1001], crossing, brisk }: Mix) {
  const rule = fc.record({
    algorithm: fc.constantFrom(...algorithms),
    window: fc.constantFrom(1000, 3000, 7000),
    max: fc.integer({ min: 1, max: 6 }),
    scale: fc.constantFrom(...scales),
    burst: sometimes(fc.integer({ min: 1, max: 8 }), 2),
    block: sometimes(fc.constantFrom(1000, 2000, 9000), 3),
    count: sometimes(fc.constant('failures' as const), 3),
    shadow: sometimes(fc.constant(true), 6),
  });
  const claim = fc.record({
    rule: fc.nat(2),
    key: fc.constantFrom('a', 'a', 'a', 'b'),
    cost: sometimes(fc.nat(4), 3),
    max: sometimes(crossing ? fc.constantFrom(2, 5, 101, 102) : fc.nat(8), crossing ? 3 : 8),
  });
  const claims = fc.oneof(fc.tuple(claim), fc.array(claim, { minLength: 1, maxLength: 3 }));
  const verb = <T extends string>(name: T) => fc.constant(name);
  const times = fc.constantFrom(1, 1, 2, 5);
  const ms = fc.constantFrom(1000, 4000);
  const step = fc.oneof(
    { weight: 8, arbitrary: fc.record({ verb: verb('consume'), claims, times }) },
    { weight: 5, arbitrary: fc.record({ verb: verb('again') }) },
    { weight: 2, arbitrary: fc.record({ verb: verb('peek'), claim }) },
    { weight: 3, arbitrary: fc.record({ verb: verb('refund'), back: fc.nat(5) }) },
    {
      weight: 4,
      arbitrary: fc.record({
        verb: verb('settle'),
        back: fc.nat(5),
        cost: fc.option(fc.nat(6), { nil: undefined }),
      }),
    },
    {
      weight: 1,
      arbitrary: fc.oneof(
        fc.record({ verb: verb('reset'), claim }),
        fc.record({ verb: verb('block'), claim, ms }),
      ),
    },
  );
  const anyPause = fc.oneof(
    fc.constantFrom(0, 0, 1, 250, 500, 999, 1000, 3000),
    fc.integer({ min: 0, max: 700 }),
    fc.constantFrom(0, 1, 2, 100, 100, 100, 5000, 20_000),
  );
  const pause = brisk ? fc.constantFrom(0, 1, 1, 2, 50, 125, 125, 250) : anyPause;
  const turn = fc.record({ pause, steps: fc.array(step, { minLength: 1, maxLength: 4 }) });
  return fc.record({
    rules: fc.array(rule, { minLength: 1, maxLength: 3 }),
    turns: fc.array(turn, { minLength: 1, maxLength: 30, size: 'max' }),
  });
}

export type Scenario = ReturnType<typeof scenarios> extends fc.Arbitrary<infer T> ? T : never;

let runs = 0;

/** Plays one scenario, under names of its own, on several limiters that share `clock`. */
export class Player {
  /** The limits of the last `consume`. */
  last: ModelLimit[] | undefined;
  private readonly run = runs++;
  private readonly startedAt = performance.now();
  private readonly admitted: { limits: ModelLimit[]; decisions: any[] }[] = [];

  constructor(
    private readonly scenario: Scenario,
    private readonly clock: ReturnType<typeof fakeClock>,
    private readonly limiters: any[],
  ) {
    // Every run starts where all windows do, so that a failure repeats.
    clock.advance(21_000 - (clock() % 21_000));
  }

  /** The steps of a turn are started together. All limiters must give the first one's answers. */
  async play() {
    for (const [index, { pause, steps }] of this.scenario.turns.entries()) {
      this.clock.advance(pause);
      const started: { limits?: ModelLimit[]; results: Promise<any[]> }[] = [];
      let changedByHand = false;
      for (const step of steps) {
        // A change by hand may wait for news from Redis. Later calls follow it, but their ends do not.
        if (changedByHand && (step.verb === 'refund' || step.verb === 'settle')) {
          await Promise.all(started.map(({ results }) => results));
        }
        changedByHand ||= step.verb === 'block' || step.verb === 'reset';
        for (let i = 0; i < (step.verb === 'consume' ? step.times : 1); i++) {
          const { limits, call, alone } = this.callOf(step);
          if (!call) continue;
          started.push({ limits, results: Promise.all(this.limiters.map(call)) });
          if (alone) await started.at(-1).results;
        }
      }
      for (const { limits, results } of started) {
        const decisions = await results;
        if (limits && decisions[0].allowed) this.admitted.unshift({ limits, decisions });
        this.discardIfStalled();
        const [first, ...others] = decisions.map((each) => [index, each?.allowed, each?.limits]);
        // The text is compared first because `toEqual` takes most of a run's time.
        for (const other of others) {
          if (JSON.stringify(other) !== JSON.stringify(first)) expect(other).toEqual(first);
        }
      }
    }
  }

  discardIfStalled() {
    const confirms = this.scenario.rules.some(({ count }) => count);
    fc.pre(!confirms || performance.now() - this.startedAt < CONFIRMED_AFTER_MS - 100);
  }

  /** Frees the slots that are still held. */
  async finish() {
    await Promise.all(this.admitted.flatMap(({ decisions }) => decisions.map((d) => d.settle())));
  }

  private callOf(step: Scenario['turns'][0]['steps'][0]): {
    call?: (limiter: any, index: number) => unknown;
    limits?: ModelLimit[];
    alone?: boolean;
  } {
    if (step.verb === 'consume' || step.verb === 'again') {
      if (step.verb === 'consume') this.last = step.claims.map((claim) => this.limitOf(claim));
      const limits = this.last;
      return { limits, call: limits && ((limiter) => limiter.consume(limits)) };
    }
    if (step.verb === 'refund' || step.verb === 'settle') {
      if (this.admitted.length === 0) return {};
      const { limits, decisions } = this.admitted[step.back % this.admitted.length];
      const cost = step.verb === 'settle' && step.cost;
      return {
        call: (_, i) => (cost === false ? decisions[i].refund() : decisions[i].settle(cost)),
        // A slot is freed only once its renewal is back, which later calls may overtake.
        alone: limits.some(({ algorithm }) => algorithm === 'concurrency'),
      };
    }
    const limit = this.limitOf(step.claim);
    if (step.verb === 'block') return { call: (limiter) => limiter.block(limit, step.ms) };
    // The model knows no leases, and a running call takes its slot again once one has lapsed.
    const verb = limit.algorithm === 'concurrency' ? 'peek' : step.verb;
    return { call: (limiter) => limiter[verb](limit) };
  }

  private limitOf(claim: { rule: number; key: string; cost?: number; max?: number }): ModelLimit {
    const index = claim.rule % this.scenario.rules.length;
    const { algorithm, window, max, scale, burst, block, count, shadow } =
      this.scenario.rules[index];
    const limit = {
      name: `run${this.run}-rule${index}`,
      key: claim.key,
      algorithm,
      shadow,
      max: (claim.max ?? max) * scale,
      cost: (claim.cost ?? 1) * scale,
    };
    if (algorithm === 'concurrency') return limit;
    const bucket = algorithm === 'token-bucket' && burst ? { burst: burst * scale } : {};
    return { ...limit, window, block, count, ...bucket };
  }
}
