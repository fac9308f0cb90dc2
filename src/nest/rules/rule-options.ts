/* eslint-disable @typescript-eslint/no-explicit-any -- the arguments of users' methods are theirs to type */
import type { ExecutionContext } from '@nestjs/common';
import type { Duration } from '../../core/input/duration.js';
import type { PeriodUnit } from '../../core/model/calendar.js';
import type { KeyValue } from '../../core/model/key.js';
import type {
  Algorithm,
  AlgorithmOptions,
  LimitDefaults,
  PlanLimit,
  PlanLimits,
  SharedOptions,
} from '../../core/model/settings.js';
import type { ContextReader, Eventually } from './readers.js';

/** A function of the decorated method's own arguments, as they are after pipes. */
export type ArgumentReader<T> = (...args: any[]) => Eventually<T>;

type Reader<T> = ArgumentReader<T> | ContextReader<T>;
type KeySource = string | Reader<KeyValue | null | undefined>;
type NumberSource = number | string | Reader<number | bigint | string | null | undefined>;

export interface SourceOptions {
  /**
   * Whose budget this is. Default: the client address, or everyone where there is none.
   * - `'#dto.phone'`, `'#p0.phone'` or `(dto) => dto.phone`: the method's arguments
   * - `'$user.id'` or `fromUser(…)`: the authenticated user
   * - `'$ip'`, `'$path'`, `'$params.id'`, `'$query.q'`, `'$headers.x-api-key'`, `'$body.email'` or
   *   `fromRequest(…)`: the request
   * - `fromProvider(…)`: a provider of the app
   * - any other text: one budget for all callers
   * - a list of these: their combination
   */
  key?: KeySource | readonly KeySource[];
  /** The units that a call spends, rounded up, or a source of them as for `key`. Default 1. */
  cost?: NumberSource;
  /**
   * Corrects the charge from the method's result, or from each chunk of its stream. `soFar` is what
   * it last returned for this call, at first 0. `undefined` changes nothing.
   */
  finalCost?: (result: any, soFar: number) => Eventually<number | undefined>;
  /** Leaves a call out of this rule when it returns `true`. */
  skip?: Reader<boolean | undefined>;
  /** On a global rule: the routes that it covers. Default: all routes and root resolvers. */
  match?: RouteMatch;
}

export interface RouteSelection {
  /** An HTTP method such as `'POST'`, or a list. `'GET'` covers HEAD requests too. */
  method?: string | readonly string[];
  /** A route as it is declared, without the global prefix, or a list. `*` is any rest. */
  path?: string | readonly string[];
}

export interface RouteMatch extends RouteSelection {
  /** The routes to leave out. */
  except?: RouteSelection | readonly RouteSelection[];
}

export interface OwnLimit {
  /** The allowance in whole units, or a source of it. 0 refuses everything, and `Infinity` nothing. */
  max: NumberSource | undefined;
  /** A list of limits, or a source of them, for which the rule's own options are the defaults. */
  limits?: undefined;
}

export interface ManyLimits {
  /**
   * Up to 20 limits that are decided all or nothing, or a source of them, such as `fromProvider(…)`.
   * The rule's own options are their defaults. `[]` is unlimited; `undefined` is the rule's own limit.
   */
  limits: string | Reader<PlanLimits> | PlanLimit | readonly PlanLimit[];
  /** The `max` of the limits that give none, or a source of it. */
  max?: NumberSource;
}

/** `process.env.WINDOW` may be undefined by its type. If it is, the boot stops. */
type FromEnvironment<Options> = { [Name in keyof Options]: Options[Name] | Unset<Name> };
type Unset<Name> = Name extends 'window' ? undefined : never;

type CommonOptions = SourceOptions & SharedOptions<ExecutionContext>;
type RuleWithLimits = CommonOptions & ManyLimits & LimitDefaults;
type RuleWithMax = CommonOptions & OwnLimit & FromEnvironment<AlgorithmOptions>;

/** A rule, as given to `@RateLimit`, `policies` and `global`. */
export type RateLimitRule = RuleWithLimits | RuleWithMax;

/** The options that TypeScript widens to `string` in a variable or a JSON file. */
type Choice = 'algorithm' | 'period' | 'count' | 'whenRedisFails';

/**
 * A rule from a variable or a JSON file, whose choices only the boot can check. A rule written in
 * place cannot pass for one if it makes a choice or has `burst`, since this type lacks them.
 */
export type WidenedRule =
  Omit<RuleWithLimits, Choice | 'burst'> | Omit<RuleWithMax, Choice | 'burst'>;

type Loose<Rule> = {
  [Name in keyof Rule]: Name extends Choice ? Rule[Name] | (string & {}) : Rule[Name];
};

/** `@RateLimit` infers a rule as this type, and `Exactly` then checks it. */
export type LooseRule = Partial<Loose<RateLimitRule>>;

/** Takes on trust the choices whose value the compiler no longer knows. */
type Trusting<Rule> = {
  [Name in keyof Rule]: Name extends Choice
    ? string extends Rule[Name]
      ? any
      : Rule[Name]
    : Rule[Name];
};

type Flatten<Source> = Source extends readonly (infer Item)[] ? Item : Source;
type Unknown<Rule> = Exclude<keyof Rule, keyof RateLimitRule>;

/** Gives a message for each mistake in a limit that is written in place. */
type MistakesInLimit<Limit> = Limit extends string | Reader<unknown>
  ? never
  : | `There is no option ${Exclude<keyof Limit, keyof PlanLimit> & string} in a limit.`
    | (Limit extends { window: Duration; period: string | object }
        ? 'Give window or period, not both.'
        : never)
    | (Limit extends { period: infer Unit extends string } ? WrongChoice<Unit, PeriodUnit> : never)
    | (Limit extends { algorithm: infer Name extends string }
        ? WrongChoice<Name, Algorithm>
        : never);

type WrongChoice<Given extends string, Known> = string extends Given
  ? never
  : `There is no choice ${Exclude<Given, Known>}.`;

/** Gives a message for each mistake that is deeper than the names of a rule's options. */
type Mistakes<Rule> =
  | (Rule extends { limits: infer Limits } ? MistakesInLimit<Flatten<Limits>> : never)
  | (Rule extends { match: object } ? 'match belongs to a global rule.' : never);

/** The kind of rule that the author meant, so that an error speaks of that kind alone. */
type Meant<Rule> = Rule extends { limits: unknown } ? RuleWithLimits : RuleWithMax;

/** `Rule` in the result lets it be inferred, and the rest lets an editor offer more options. */
type Checked<Rule> = Rule extends string
  ? Rule
  : [Mistakes<Rule>] extends [never]
    ? [Trusting<Rule>, Unknown<Rule>] extends [RateLimitRule, never]
      ? Rule | LooseRule
      : string | (Meant<Rule> & { [Name in Unknown<Rule>]?: { error: 'There is no such option.' } })
    : string | (LooseRule & { error: Mistakes<Rule> });

/**
 * The arguments of `@RateLimit`. Inference alone would let a misspelt option through.
 * A rule is still as wide as `LooseRule` while the compiler types the functions in it.
 */
export type Exactly<Rules> = {
  [Index in keyof Rules]: string | LooseRule extends Rules[Index]
    ? Rules[Index]
    : Checked<Rules[Index]>;
};

type ReadersOf<Rule> = Rule extends object
  ? Extract<
      Flatten<Rule[keyof Rule & ('key' | 'max' | 'cost' | 'skip' | 'limits')]>,
      (...args: any[]) => unknown
    >
  : never;

type Fitting<Method, Readers> = Method extends (...args: infer Args) => unknown
  ? [Readers] extends [(...args: Required<Args>) => unknown]
    ? unknown
    : { error: 'A function of this rule does not fit the parameters of the method.' }
  : unknown;

/** Decorates a class, or a method whose parameters fit the functions in `Rules`. */
export interface RateLimitDecorator<Rules extends readonly unknown[]> {
  (target: object): void;
  <Method>(
    target: object,
    name: string | symbol,
    descriptor: TypedPropertyDescriptor<Method> & Fitting<Method, ReadersOf<Rules[number]>>,
  ): void;
}
