import type { KeyRequest, RuleView } from '../api.js';
import { byId, type Content, h, onSubmit, render, textsOf } from './dom.js';
import { MessageArea } from './messages.js';

const ALL_RULES = '';

function field(label: string, name: string, placeholder?: string): Element {
  const input = h('input', { name, placeholder, spellcheck: 'false', autocapitalize: 'off' });
  return h('label', {}, label, input);
}

/** Gives one input for each part of the key that a caller brings, and one for the address. */
function fieldsFor(rule: RuleView | undefined): Content {
  if (!rule) return field('Key or address', 'key', 'API key, email, phone, id or IP');
  const parts = rule.key ?? [{ kind: 'value', label: '' }];
  if (parts.every(({ kind }) => kind === 'fixed')) return [];
  const values = parts.filter(({ kind }) => kind !== 'address');
  return [
    values.map(({ kind, label }) =>
      kind === 'fixed'
        ? h('input', { type: 'hidden', name: 'key', value: label })
        : field(label ? `Key (${label})` : 'Key', 'key'),
    ),
    field(values.length < parts.length ? 'Address' : 'Or address', 'ip', '203.0.113.7'),
  ];
}

/** The form in which an operator types a key. */
export class LookupForm {
  private readonly messages = new MessageArea('lookup');
  private readonly select = byId<HTMLSelectElement>('lookup-rule');
  private rules: readonly RuleView[] = [];

  /** `open` resolves to false if a later look-up has taken its place. */
  constructor(private readonly open: (query: KeyRequest) => Promise<boolean>) {
    this.select.addEventListener('change', () => this.clear());
    onSubmit('lookup', (data) => this.submit(data));
    this.clear();
  }

  showRules(rules: readonly RuleView[]): void {
    const chosen = this.select.value;
    this.rules = rules;
    const options = rules.map(({ name }) => h('option', { value: name, 'data-row': name }, name));
    render('lookup-rule', h('option', { value: ALL_RULES }, 'All rules'), options);
    if (this.select.value === chosen) return;
    this.select.value = rules.some(({ name }) => name === chosen) ? chosen : ALL_RULES;
    if (this.select.value !== chosen) this.clear();
  }

  private clear(): void {
    this.messages.clear();
    render('lookup-parts', fieldsFor(this.rules.find(({ name }) => name === this.select.value)));
    for (const input of this.inputs()) input.value = '';
  }

  private inputs(): HTMLInputElement[] {
    return [...byId('lookup-parts').querySelectorAll<HTMLInputElement>('label input')];
  }

  /** Names the first field that must be filled in and is not. An address stands in for any value. */
  private missingField(): string | undefined {
    const inputs = this.inputs();
    const empty = inputs.filter(({ value }) => value.trim() === '');
    const labels = empty.map((input) => input.parentElement!.textContent);
    const address = inputs.find(({ name }) => name === 'ip');
    if (address && !empty.includes(address)) {
      return labels.length > 0 && inputs.length > 2 ? labels[0] : undefined;
    }
    return labels.find((label) => label !== 'Or address');
  }

  private async submit(data: FormData): Promise<void> {
    const missing = this.missingField();
    if (missing) return this.messages.reject(`Fill in “${missing}”.`);
    const [values, [ip]] = [textsOf(data, 'key'), textsOf(data, 'ip')];
    const key = values.length > 1 ? values : values[0];
    const { value: name } = this.select;
    this.messages.clear();
    try {
      const query = { ...(name && { name }), ...(key && { key }), ...(ip && { ip }) };
      if (await this.open(query)) this.clear();
    } catch (error) {
      this.messages.fail(error, { key: 'Key', ip: 'Address' });
    }
  }
}
