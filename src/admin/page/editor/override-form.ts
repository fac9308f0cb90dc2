import type { LimitUse, OverrideView, RuleView, Subject } from '../../api.js';
import { type Change, removeOverride, sameEnd, setOverride } from '../changes.js';
import { byId, h, onSubmit, render } from '../dom.js';
import { formatEnd, formatInstant, formatLimit, formatTimeLeft } from '../views/format.js';

const GROUPED_DIGITS = /^\d{1,3}(,\d{3})+$/;

/** The value of the option that stands for all limits of a rule. */
const EVERY_LIMIT = '';

/** What can be overridden for one key of a rule, or for all its keys. */
export interface OverrideChoices {
  readonly subject: Subject;
  readonly rule: RuleView | undefined;
  readonly overrides: readonly OverrideView[];
  readonly limits: readonly LimitUse[];
}

/** Stands in the field for the end that an override has. Left as it is, it keeps that end. */
function endText(override: OverrideView | null): string {
  return override?.endsAt ? `until ${formatInstant(override.endsAt)}` : '';
}

function hintFor(rule: RuleView | undefined, limit: string | null): string {
  const hints = [
    'Give a time such as 90m, 36h or 7d, or none to keep it until removed.',
    rule?.dynamic &&
      limit === null &&
      'This max replaces that of every limit, whatever its window.',
    rule?.burst && `The bucket refills at the new rate, and still holds ${rule.burst}.`,
    rule?.shadow && 'This is a shadow rule, so no max makes it refuse a call.',
  ];
  return hints.filter(Boolean).join(' ');
}

/** Starts from an existing override, or else from a quota, which is what support staff raise. */
function likeliestLimit({ overrides, limits }: OverrideChoices): string | null {
  return (overrides[0] ?? limits.find(({ calendar }) => calendar) ?? limits[0])?.limit ?? null;
}

/** The form that sets, edits or removes an override. */
export class OverrideForm {
  private readonly select = byId<HTMLSelectElement>('override-limit');
  private readonly max = byId<HTMLInputElement>('override-max');
  private readonly lasts = byId<HTMLInputElement>('override-for');
  private choices!: OverrideChoices;
  /** The chosen one of the rule's `limits`, or null for all. It is undefined until one is chosen. */
  private limit: string | null | undefined;
  /** The override from which the fields were filled in. It is undefined until they are. */
  private filledFrom: OverrideView | null | undefined;

  constructor(submit: (change: Change) => void) {
    onSubmit('override', () => submit(this.read()));
    this.select.addEventListener('change', () => {
      this.start(this.select.value === EVERY_LIMIT ? null : this.select.value);
      this.draw(this.choices);
    });
    byId('remove-override').addEventListener('click', () => {
      const { current } = this;
      // The button is about to go, and would take the focus with it.
      byId('override').focus();
      if (current) submit(removeOverride(this.choices.subject, current));
    });
  }

  start(limit: string | null | undefined): void {
    this.limit = limit;
    this.filledFrom = undefined;
  }

  focus(): void {
    this.max.focus();
  }

  draw(choices: OverrideChoices): void {
    const { subject, rule } = (this.choices = choices);
    if (this.limit === undefined) this.limit = likeliestLimit(choices);
    const { current, limit } = this;
    if (this.filledFrom === undefined || this.isUntouched()) this.fill();
    this.drawLimits();
    render(
      'override-title',
      `Override ${subject.name} for ${subject.id ? 'this key' : 'all keys'}`,
    );
    render('override-hint', hintFor(rule, limit));
    byId('current-override').hidden = !current;
    if (!current) return render('override-summary');
    const left = current.endsAt === null ? '' : ` (${formatTimeLeft(current.endsAt)})`;
    const summary = `${formatLimit(rule, current.max, limit)}, ${formatEnd(current)}`;
    render('override-summary', `Now ${summary}${left}.`);
  }

  private get current(): OverrideView | null {
    return this.choices.overrides.find(({ limit }) => limit === this.limit) ?? null;
  }

  private drawLimits(): void {
    const { limits, overrides } = this.choices;
    const all = [...limits, ...overrides].map(({ limit }) => limit);
    const names = [...new Set([...all, this.limit])].flatMap((name) => name ?? []);
    const options = names.map((name) => h('option', { value: name, 'data-row': name }, name));
    render('override-limit', options, h('option', { value: EVERY_LIMIT }, 'Every limit'));
    // Setting the value would move the highlight of an open list.
    if (this.select.value !== (this.limit ?? EVERY_LIMIT)) {
      this.select.value = this.limit ?? EVERY_LIMIT;
    }
    this.select.parentElement!.hidden = names.length === 0;
  }

  private isUntouched(): boolean {
    const from = this.filledFrom ?? null;
    return this.max.value === String(from?.max ?? '') && this.lasts.value === endText(from);
  }

  private fill(): void {
    const override = (this.filledFrom = this.current);
    // Setting a field's value moves its caret, even if the value is the same.
    if (this.isUntouched()) return;
    this.max.value = String(override?.max ?? '');
    this.lasts.value = endText(override);
  }

  private read(): Change {
    const [typedMax, lasts] = [this.max.value.trim(), this.lasts.value.trim()];
    const max = GROUPED_DIGITS.test(typedMax) ? typedMax.replaceAll(',', '') : typedMax;
    const { filledFrom } = this;
    const keepsEnd = filledFrom && lasts === endText(filledFrom);
    const end = keepsEnd ? sameEnd(filledFrom) : { for: lasts || undefined };
    const change = setOverride(this.choices.subject, this.limit ?? null, max, end);
    // Once it is set, the fields show the new override, so that a second edit keeps its end too.
    return { ...change, onRefreshed: () => this.fill() };
  }
}
