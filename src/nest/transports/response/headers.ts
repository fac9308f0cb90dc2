import { types } from 'node:util';
import type { ExecutionContext } from '@nestjs/common';
import { messageOf, quote } from '../../../core/input/errors.js';
import type { Decision } from '../../../core/model/decision.js';
import type { Reporter } from '../../../core/model/events.js';
import type { Clock } from '../../../core/model/store.js';
import { addCustom, addIetfFields, addXRateLimit, type Headers } from './formats.js';
import type { HttpResponse } from './response.js';
import { ShownLimits, tightestOf } from './shown-limits.js';

export const HEADER_STYLES = ['x-ratelimit', 'ietf', 'both', 'false'] as const;
export type HeaderStyle = (typeof HEADER_STYLES)[number];

type HeadersFunction = (decision: Decision, context: ExecutionContext) => unknown;

export interface HeaderOptions {
  readonly headers: HeaderStyle;
  readonly customHeaders: HeadersFunction | undefined;
  readonly clock: Clock;
}

/** Chooses the headers that describe a call's limits: its rules' own, the module's, or built-in. */
export class HeaderWriter {
  constructor(
    private readonly options: HeaderOptions,
    private readonly reporter: Reporter,
  ) {}

  /** Returns a promise only if a `headers` function does. It neither throws nor rejects. */
  show(
    response: HttpResponse,
    decision: Decision,
    context: ExecutionContext,
  ): Promise<void> | undefined {
    const shown = ShownLimits.of(response);
    if (!shown.add(decision)) return undefined;
    if (shown.limits.some(({ quota }) => quota.rule.settings.headers)) {
      const ofRules = shown.limits.flatMap(({ quota }) => quota.rule.settings.headers ?? []);
      return this.showCustom(shown, [...new Set(ofRules)] as HeadersFunction[], context);
    }

    const { headers: style, customHeaders, clock } = this.options;
    const tightest = tightestOf(shown.limits);
    // Shadow rules come last, so this call has no other kind.
    if (tightest.status.shadow) return undefined;
    if (customHeaders) return this.showCustom(shown, [customHeaders], context);
    const headers: Headers = {};
    if (style === 'x-ratelimit' || style === 'both') addXRateLimit(headers, tightest);
    if (style === 'ietf' || style === 'both') {
      const enforced = shown.limits.filter(({ status }) => !status.shadow);
      addIetfFields(headers, enforced, clock());
    }
    shown.write(headers);
    return undefined;
  }

  private showCustom(
    shown: ShownLimits,
    functions: readonly HeadersFunction[],
    context: ExecutionContext,
  ): Promise<void> | undefined {
    const decision = shown.asDecision();
    const results = functions.map((headersOf) => this.attempt(() => headersOf(decision, context)));
    if (!results.some(types.isPromise)) return void this.writeCustom(shown, results);
    const settled = results.map((result) => Promise.resolve(result).catch(this.warn));
    return Promise.all(settled).then((given) => this.writeCustom(shown, given));
  }

  private writeCustom(shown: ShownLimits, results: readonly unknown[]): void {
    const headers: Headers = {};
    for (const given of results) {
      if (typeof given !== 'object' || given === null) continue;
      this.attempt(() => {
        const [invalid] = addCustom(headers, given);
        if (invalid !== undefined) this.warn(`${quote(invalid)} cannot be the name of a header.`);
      });
    }
    this.attempt(() => shown.write(headers));
  }

  private attempt(work: () => unknown): unknown {
    try {
      return work();
    } catch (error) {
      return this.warn(error);
    }
  }

  private readonly warn = (error: unknown): void =>
    this.reporter.warnOnce(
      'headers',
      'A headers function failed, so an answer lacks some headers. Its limits still apply: ' +
        JSON.stringify(messageOf(error)),
    );
}
