import { messageOf } from '../../core/input/errors.js';
import type { Reporter } from '../../core/model/events.js';
import type { MaybePromise } from '../../core/model/store.js';
import type { ModuleSkip } from '../rules/module-sources.js';
import { type CallContext, isThenable, NOT_YET, readSource, Stage } from '../rules/sources.js';
import type { ClientAddresses } from '../transports/client-address.js';

type Answer = boolean | typeof NOT_YET;

/** Asks the module's `skip` about calls, and keeps each answer for the later stages of its call. */
export class Exemptions {
  constructor(
    private readonly skip: ModuleSkip,
    private readonly addresses: ClientAddresses,
    private readonly reporter: Reporter,
  ) {}

  /** `early` means that guards have yet to run, so the answer may be `NOT_YET`. */
  ask(call: CallContext, early: boolean): MaybePromise<Answer> {
    const { source } = this.skip;
    if (call.exempt !== undefined) return call.exempt;
    if (!this.skip.appliesTo(call.transport)) return false;
    if (early && source.stage > Stage.beforeGuards) return NOT_YET;
    try {
      const value = readSource(source, call, this.addresses, early);
      if (!isThenable(value)) return this.keep(call, value);
      return Promise.resolve(value).then(
        (resolved) => this.keep(call, resolved),
        (error: unknown) => this.recover(call, error),
      );
    } catch (error) {
      return this.recover(call, error);
    }
  }

  /** Gives false if the answer is no, is not known yet, or cannot be read. */
  async isSure(call: CallContext, early: boolean): Promise<boolean> {
    try {
      return (await this.ask(call, early)) === true;
    } catch {
      return false;
    }
  }

  private keep(call: CallContext, value: unknown): Answer {
    return value === NOT_YET ? value : (call.exempt = value === true);
  }

  /** A `skip` that was written for HTTP requests must not fail the calls of other transports. */
  private recover(call: CallContext, error: unknown): Answer {
    const { kind, title } = call.transport;
    if (kind === 'http' || (error as Error | undefined)?.name !== 'TypeError') throw error;
    this.reporter.warnOnce(
      `skip ${kind}`,
      `The module's skip failed in ${title}, so such calls are not exempt: ` +
        `${JSON.stringify(messageOf(error))}. Let it check context.getType() first.`,
    );
    return this.keep(call, false);
  }
}
