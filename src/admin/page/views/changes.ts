// The tables of the blocks and overrides that are in force.
import type { BlockRow, Expiry, Inventory, OverrideRow, RuleView } from '../../api.js';
import { type Content, h } from '../dom.js';
import type { Placed } from '../steady-list.js';
import { badge, emptyNote, rowButton, table } from './elements.js';
import {
  describeSubject,
  formatInstant,
  formatLimit,
  formatNumber,
  formatTimeLeft,
} from './format.js';

function ruleCell(name: string, rule: RuleView | undefined): Content {
  return [h('b', {}, name), !rule && badge('unknown rule', 'warning')];
}

function endCell({ endsAt }: Expiry): Content {
  if (endsAt === null) return h('span', { class: 'muted' }, 'When removed');
  return [formatInstant(endsAt), h('small', {}, formatTimeLeft(endsAt))];
}

function restNote(shown: number, count: number, things: string): Content {
  const share = `${formatNumber(shown)} of ${formatNumber(count)} ${things}`;
  return count > shown && emptyNote(`${share}. Look up a key to see its own.`);
}

export function blocksTable(placed: readonly Placed<BlockRow>[], inventory: Inventory): Content {
  if (placed.length === 0) return emptyNote('No key is blocked by hand.');
  const rows = placed.map(({ id, gone, row }) => {
    const rule = inventory.rules.find(({ name }) => name === row.name);
    const subject = describeSubject(row);
    const buttons = [
      rule && rowButton('open', row, `Open ${subject}`, 'Open'),
      rowButton('lift', row, `Lift the block of ${subject}`, 'Lift'),
    ];
    const cells = [ruleCell(row.name, rule), h('code', {}, row.key), endCell(row), buttons];
    return { id, gone, cells };
  });
  return [
    table(['Rule', 'Key', 'Ends'], rows),
    restNote(inventory.blocks.length, inventory.blockCount, 'blocks'),
  ];
}

export function overridesTable(
  placed: readonly Placed<OverrideRow>[],
  inventory: Inventory,
): Content {
  if (placed.length === 0) return emptyNote('None. Every rule runs as it was declared.');
  const rows = placed.map(({ id, gone, row }) => {
    const rule = inventory.rules.find(({ name }) => name === row.name);
    const subject = describeSubject(row);
    const cells = [
      ruleCell(row.name, rule),
      row.key === null ? 'All keys' : h('code', {}, row.key),
      formatLimit(rule, row.max, row.limit),
      endCell(row),
      [
        rule && rowButton('open', row, `Edit ${subject}`, 'Edit'),
        rowButton('remove', row, `Remove ${subject}`, 'Remove'),
      ],
    ];
    return { id, gone, cells };
  });
  return [
    table(['Rule', 'Key', 'Limit', 'Ends'], rows),
    restNote(inventory.overrides.length, inventory.overrideCount, 'overrides'),
  ];
}
