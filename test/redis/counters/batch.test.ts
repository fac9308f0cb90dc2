import * as fc from 'fast-check';
import { parseCalendar } from '../../../src/core/model/calendar.js';
import { seeded } from '../../stores/scenario.js';
import { batchOf, claimOf } from './fixture.js';

const NOW = Date.UTC(2030, 0, 1);
const ADMITTED = [1, 1000, NOW, 7];
const alice = claimOf('alice', 's', 1000, { max: 5 });
const bob = claimOf('bob', 's', 1000, { max: 5 });
const bytesOf = (...numbers: number[]) => Buffer.from(new Float64Array(numbers).buffer);

describe('reading a reply', () => {
  const batch = batchOf([{ claims: [alice] }, { claims: [alice, bob] }]);

  it('gives the operations that did not run as a batch of their own', () => {
    expect(batch.read(bytesOf(NOW, ...ADMITTED))).toMatchObject({
      storeTime: NOW,
      results: [[[{ remaining: 4, resetMs: 1000, chargeId: NOW, storeTime: NOW }]]],
      rest: { operations: [batch.operations[1]] },
    });
  });

  it.each<[string, unknown]>([
    ['nothing', null],
    ['a number', 1],
    ['a list', [bytesOf(NOW, ...ADMITTED)]],
    ['a word', 'OK'],
    ['no bytes', Buffer.alloc(0)],
    ['text in bytes', Buffer.from('x'.repeat(72))],
    ['only the time', bytesOf(NOW)],
    ['a torn number', bytesOf(NOW, ...ADMITTED).subarray(1)],
    ['half an operation', bytesOf(NOW, ...ADMITTED, ...ADMITTED)],
    ['a report too many', bytesOf(NOW, ...ADMITTED, ...ADMITTED, ...ADMITTED, ...ADMITTED)],
    ['more admissions than calls', bytesOf(NOW, -1, 2, 0, 0, 0, ...ADMITTED)],
    ['a number that is none', bytesOf(NOW, 1, NaN, ...ADMITTED.slice(2))],
  ])('takes %s for a failure', (_, data) => {
    expect(batch.read(data)).toBeInstanceOf(Error);
  });

  it('takes any noise for a failure', () => {
    const bytes = fc.uint8Array({ maxLength: 300, size: 'max' }).map((each) => Buffer.from(each));
    const noise = fc.oneof(fc.anything(), bytes);
    fc.assert(
      fc.property(noise, (data) => batch.read(data) instanceof Error),
      seeded(500),
    );
  });

  it('gives up on a server that keeps missing the period', () => {
    const quota = claimOf('alice', 'f', parseCalendar('day', undefined, undefined), { max: 5 });
    let reply: any = { rest: batchOf([{ claims: [quota] }]) };
    for (let tries = 0; tries < 4; tries++) reply = reply.rest.read(bytesOf(NOW));
    expect(reply).toBeInstanceOf(Error);
  });
});

it('makes a batch wait only if it follows one with another script', () => {
  const take = batchOf([{ claims: [alice] }]);
  take.follow(batchOf([{ claims: [alice] }]));
  expect(take.mustWait).toBe(false);
  take.follow(batchOf([{ claims: [alice], change: { verb: 'reset' } }]));
  expect(take.mustWait).toBe(true);
});
