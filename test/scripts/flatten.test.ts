import { flatten } from '../../scripts/lua/flatten.js';
import { describeWithRedis, useRedis } from '../support/redis.js';

const PRELUDE = `
  local log = {}
  local function note(value) log[#log + 1] = tostring(value) return value end
  local claims = {}
  local claim = { cost = 2, counter = { used = 5 } }
  claims[1] = claim
`;

const PROGRAMS = {
  'returns from within loops': `
    local function find(limit)
      for i = 1, 3 do
        local j = 0
        while j < 3 do
          j = j + 1
          if i * j > limit then return i, j end
        end
      end
      return 'none'
    end
    for limit = 0, 12, 4 do local i, j = find(limit) note(i) note(j) end`,
  'calls only what a condition reaches': `
    if note(false) and note(1) then note(2) elseif note(3) or note(4) then note(5) else note(6) end`,
  'reads an operand before a later call changes it': `
    local function spend(counter) counter.used = counter.used + 1 return 10 end
    note(claim.counter.used + spend(claim.counter))
    note(math.min(claim.counter.used, spend(claim.counter)))`,
  'keeps a name that the caller shadows': `
    local now = 1
    local function read() return now end
    for now = 7, 8 do note(read() + now) end`,
  'passes results on, and nil for those that are missing': `
    local function pair() return string.match('a b', '(.) (.)') end
    local function outer(skip) if not skip then return pair() end end
    for i = 1, 2 do local a, b = outer(i == 2) note(a) note(b) end`,
  'starts each claim without the fields of the last': `
    for i = 1, 2 do
      local claim = { cost = i }
      note(claim.shadow)
      claim.shadow = true
    end`,
  "finds an algorithm's functions, and misses those that it lacks": `
    local algorithms = {}
    local function charge(counter, claim) counter.used = counter.used + claim.cost end
    algorithms.x = { charge = charge }
    function algorithms.x.read(counter) return counter.used end
    claim.algorithm = algorithms['x']
    for i = 1, #claims do
      local adopt = claims[i].algorithm.adopt
      if adopt then adopt(claim.counter) end
      claim.algorithm.charge(claim.counter, claims[i])
      note(claim.algorithm.read(claim.counter))
    end`,
};

describeWithRedis('a flattened script', () => {
  const redis = useRedis();

  it.each(Object.entries(PROGRAMS))('%s', async (_, program) => {
    const source = `${PRELUDE}${program}\nreturn log`;
    const expected = await redis.admin.eval(source, 0);
    expect(expected).not.toEqual([]);
    expect(await redis.admin.eval(flatten(source), 0)).toEqual(expected);
    expect(flatten(source)).not.toMatch(/function|counter\./);
  });
});

it('stops the build at a statement that it cannot flatten', () => {
  expect(() => flatten('for i = 1, 2 do\nbreak end')).toThrow(
    'Line 2: cannot flatten a BreakStatement.',
  );
});
