/* eslint-disable @typescript-eslint/no-explicit-any -- the arguments of users' methods are theirs to type */
import type { ExecutionContext } from '@nestjs/common';
import type { Decision } from '../../core/model/decision.js';
import type { KeyValue } from '../../core/model/key.js';
import type { AlgorithmOptions, SharedOptions } from '../../core/model/settings.js';
import type { ContextReader, Eventually } from './readers.js';

/** A function of the decorated method's own arguments, as they are after pipes. */
export type ArgumentReader<T> = (...args: any[]) => Eventually<T>;

/** Gives the headers of an answer. A header whose value is `undefined` or `null` is left out. */
export type HeadersFunction = (
  decision: Decision,
  context: ExecutionContext,
) => Record<string, string | number | boolean | null | undefined> | undefined;

/**
 * The `message` of a refusal (text) or its whole body (an object), or a function that gives one.
 * The context is undefined in a provider method, which has none.
 */
export type RateLimitMessage =
  | string
  | Record<string, unknown>
  | ((decision: Decision, context: ExecutionContext) => Eventually<string | object>);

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
   * - any other text: one budget for all callers
   * - a list of these: their combination
   */
  key?: KeySource | readonly KeySource[];
  /** The allowance in whole units, or a source of it as for `key`. 0 refuses everything. */
  max: NumberSource | undefined;
  /** The whole units that a call spends, or a source of them as for `key`. Default 1. */
  cost?: NumberSource;
  /** Corrects the charge from the method's result, up or down. `undefined` keeps it. */
  finalCost?: (result: any) => Eventually<number | undefined>;
  /** Leaves a call out of this rule when it returns `true`. */
  skip?: Reader<boolean | undefined>;
}

/** `process.env.WINDOW` may be undefined by its type. If it is, the boot stops. */
type FromEnvironment<Options> = { [Name in keyof Options]: Options[Name] | Unset<Name> };
type Unset<Name> = Name extends 'window' ? undefined : never;

/** One limit, as given to `@RateLimit`, `policies` and `global`. */
export type RateLimitRule = SourceOptions & SharedOptions & FromEnvironment<AlgorithmOptions>;

/** The options that TypeScript widens to `string` in a variable or a JSON file. */
type Choice = 'algorithm' | 'count' | 'whenRedisFails';

/**
 * A rule from a variable or a JSON file, whose choices only the boot can check. A rule written in
 * place cannot pass for one if it makes a choice or has `burst`, since this type lacks them.
 */
export type WidenedRule = Omit<RateLimitRule, Choice | 'burst'>;

type Loose<Rule> = {
  [Name in keyof Rule]: Name extends Choice ? Rule[Name] | (string & {}) : Rule[Name];
};

/** What `@RateLimit` infers a rule as, before `Exactly` checks its choices. */
export type LooseRule = Loose<RateLimitRule>;

/** Takes on trust the choices whose value the compiler no longer knows. */
type Trusting<Rule> = {
  [Name in keyof Rule]: Name extends Choice
    ? string extends Rule[Name]
      ? any
      : Rule[Name]
    : Rule[Name];
};

type Unknown<Rule> = Exclude<keyof Rule, keyof RateLimitRule>;

/** `Rule` in the result lets it be inferred, and the rest lets an editor offer more options. */
type Checked<Rule> = Rule extends string
  ? Rule
  : [Trusting<Rule>, Unknown<Rule>] extends [RateLimitRule, never]
    ? Rule | LooseRule
    : | string
      | (RateLimitRule & { [Name in Unknown<Rule>]?: { error: 'There is no such option.' } });

/** The arguments of `@RateLimit`. Inference alone would let a misspelt option through. */
export type Exactly<Rules> = { [Index in keyof Rules]: Checked<Rules[Index]> };

type Flatten<Source> = Source extends readonly (infer Item)[] ? Item : Source;
type ReadersOf<Rule> = Rule extends object
  ? Extract<
      Flatten<Rule[keyof Rule & ('key' | 'max' | 'cost' | 'skip')]>,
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
