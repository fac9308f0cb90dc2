import type { BlockRow, Inventory, OverrideRow, RefusedKey, RuleView, Traffic } from '../api.js';
import { request, type RequestError } from './client.js';
import { now } from './clock.js';
import { byId, render } from './dom.js';
import { MessageArea } from './messages.js';
import { SteadyList } from './steady-list.js';
import { blocksTable, overridesTable } from './views/changes.js';
import { describeFailure, describeStore, type Health } from './views/health.js';
import { rulesTable } from './views/rules.js';
import { chart, refusedKeys, totals } from './views/traffic.js';

/** Shows the traffic, the rules and the changes in force, from the latest answers of the app. */
export class Dashboard {
  inventory: Inventory | undefined;
  private traffic: Traffic | undefined;
  private updatedAt: number | undefined;
  private requested = 0;
  private shown = 0;
  private readonly refused = new SteadyList<RefusedKey>('refused', (row) => row.id + row.shadow);
  private readonly rules = new SteadyList<RuleView>('rules', ({ name }) => name);
  private readonly blocks = new SteadyList<BlockRow>('blocks', ({ id }) => id);
  private readonly overrides = new SteadyList<OverrideRow>('overrides', ({ name, id, limit }) =>
    JSON.stringify([name, id, limit]),
  );

  constructor() {
    byId('filter').addEventListener('input', () => this.draw());
  }

  ruleNamed(name: string): RuleView | undefined {
    return this.inventory?.rules.find((rule) => rule.name === name);
  }

  /** Never rejects: a failure is shown as the page's health. */
  async refresh(): Promise<void> {
    const [turn, startedAt] = [++this.requested, performance.now()];
    try {
      const answers = await Promise.all([
        request('rules', undefined),
        request('statistics', undefined),
      ]);
      if (turn < this.shown) return;
      [this.inventory, this.traffic] = answers;
      this.updatedAt = now();
      showHealth(describeStore(this.traffic.store));
      MessageArea.clearOutdated(startedAt, this.traffic.store.healthy);
    } catch (error) {
      if (turn < this.shown) return;
      showHealth(describeFailure(error as RequestError, this.updatedAt));
    }
    this.shown = turn;
    this.draw();
  }

  private draw(): void {
    const { inventory, traffic } = this;
    if (!inventory || !traffic) return;
    const { store, scope, steps, stepMs } = traffic;
    const filter = byId<HTMLInputElement>('filter').value.trim().toLowerCase();
    render('prefix', store.kind === 'redis' && store.prefix);
    render('scope', `${scope === 'fleet' ? 'All instances' : 'This instance'}, last 5 minutes`);
    render('totals', totals(steps));
    render('chart', chart(steps, stepMs));
    render('refused', refusedKeys(this.refused.arrange(traffic.keys)));
    render(
      'rules',
      rulesTable(this.rules.arrange(inventory.rules), inventory, traffic.rules, filter),
    );
    this.drawCountdowns();
  }

  drawCountdowns(): void {
    const { inventory } = this;
    if (!inventory) return;
    render('blocks', blocksTable(this.blocks.arrange(inventory.blocks), inventory));
    render('overrides', overridesTable(this.overrides.arrange(inventory.overrides), inventory));
  }
}

function showHealth({ tone, label, explanation, stale }: Health): void {
  byId('health').className = `health ${tone}`;
  document.body.classList.toggle('stale', stale === true);
  render('health', label);
  render('banner', explanation);
}
