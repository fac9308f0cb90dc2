-- Runs a batch of operations in order. Each counter is read once and written once.
--
-- KEYS     the counter of every claim, in order
-- ARGV[1]  the time, or '' for Redis's own
-- ARGV[2]  a random number, from which new counters take their generation
-- ARGV[3]  extra life for keys, under a clock that is not real time
-- then, for each run of like operations:
--          verb, operations, argument, claims in each, and the terms of those claims
--
-- The reply holds, for each operation, the number of calls admitted and then `room, reset, wait,
-- blocked, mark, generation` for each claim; or one error text if a key is not a counter.
-- Operations missing from its end were not run.

local MAX_ENTRIES_READ = 1000
local NEVER = -1

local generation, extraLife = ARGV[2] + 0.0, ARGV[3] + 0.0
local counters, opened, openedTerms, openedCount = {}, {}, {}, 0
local reply, size = {}, 0

local function parseTerms(encoded)
  local algorithm, window, max, capacity, cost, need, held, block, shadow =
    string.match(encoded, '(.) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.)')
  return {
    algorithm = algorithms[algorithm], window = window + 0.0, max = max + 0.0,
    capacity = capacity + 0.0, cost = cost + 0.0, need = need + 0.0, held = held + 0.0,
    block = block + 0.0, shadow = shadow == '1',
  }
end

-- Returns nil and the reason if the key holds something else.
local function open(key, terms, deciding)
  local c = counters[key]
  if not c then
    local ok
    ok, c = pcall(terms.algorithm.load, key)
    if not ok then return nil, type(c) == 'table' and c.err or tostring(c) end
    openedCount = openedCount + 1
    counters[key], opened[openedCount], openedTerms[openedCount] = c, c, terms
  end
  terms.algorithm.refresh(c, terms, deciding)
  return c
end

local function fits(c, terms)
  return terms.capacity > 0 and (terms.need == 0 or c.used + terms.need <= terms.capacity)
end

-- A generation lasts while a counter holds units. A refund from another generation finds nothing.
local function charge(c, terms, units, held)
  if units == 0 then return NEVER end
  if c.used == 0 then
    generation = generation + 1
    c.generation = generation
  end
  if c.blockedUntil <= now then c.blockedUntil = 0.0 end
  c.max, c.changed = terms.max, true
  return terms.algorithm.charge(c, terms, units, held)
end

-- `blockedUntil` stays set until the next charge, so retries cannot start a second block.
local function startBlock(c, terms)
  if terms.block > 0 and c.blockedUntil == 0 and terms.need > 0 and terms.need <= terms.capacity
    and c.used - c.pending + terms.need > terms.capacity then
    c.blockedUntil, c.changed = now + terms.block, true
  end
end

local function report(c, terms, refused, mark)
  local algorithm, wait = terms.algorithm, 0
  if refused and not fits(c, terms) then
    if terms.capacity == 0 or terms.need > terms.capacity then
      wait = NEVER
    else
      wait = algorithm.wait(c, terms, c.used + terms.need - terms.capacity)
    end
  end
  reply[size + 1] = terms.capacity - c.used
  reply[size + 2] = algorithm.reset(c, terms)
  reply[size + 3] = wait
  reply[size + 4] = c.blockedUntil > now and c.blockedUntil - now or 0
  reply[size + 5] = mark
  reply[size + 6] = c.generation
  size = size + 6
end

local function answer(value)
  size = size + 1
  reply[size] = value
end

-- Checks every claim, then charges every claim. `calls` above 1 stands for that many like calls,
-- of which the first ones are admitted.
local claimed, refusing, marks = {}, {}, {}
local function decide(firstKey, termsList, count, calls)
  local admitted = calls
  for i = 1, count do
    local terms = termsList[i]
    local c, problem = open(KEYS[firstKey + i - 1], terms, true)
    if not c then return answer(problem) end
    local passing = calls
    if c.blockedUntil > now or not fits(c, terms) then
      passing = 0
    elseif calls > 1 and c.used + calls * terms.cost > terms.capacity then
      passing = math.floor((terms.capacity - c.used) / terms.cost)
    end
    claimed[i], refusing[i] = c, passing < calls
    if passing < admitted and not terms.shadow then admitted = passing end
  end
  answer(admitted)
  for i = 1, count do
    local terms = termsList[i]
    if admitted > 0 and not (terms.shadow and refusing[i]) then
      marks[i] = charge(claimed[i], terms, admitted * terms.cost, admitted * terms.held)
    else
      marks[i] = NEVER
    end
  end
  -- Only now, since two claims may share a counter.
  for i = 1, count do
    if refusing[i] then startBlock(claimed[i], termsList[i]) end
    report(claimed[i], termsList[i], refusing[i], marks[i])
  end
end

local function amend(c, terms, mark, chargeGeneration, charged, change)
  if mark == NEVER or c.used == 0 or c.generation ~= chargeGeneration then return false end
  c.changed = true
  return terms.algorithm.amend(c, terms, mark, charged, change, terms.held)
end

-- The verbs other than `decide`: see `Change` in src/core/store.ts.
local function apply(key, terms, verb, argument)
  if verb == 'reset' then
    call('DEL', key)
    if counters[key] then counters[key].changed, counters[key] = false, nil end
  end
  local c, problem = open(key, terms, false)
  if not c then return answer(problem) end
  local newMark = NEVER
  if verb == 'block' then
    c.blockedUntil, c.changed = now + argument, true
  elseif verb == 'amend' or verb == 'renew' then
    local mark, chargeGeneration, final = string.match(argument, '(%S+) (%S+) (%S+)')
    mark, final = mark + 0.0, final + 0.0
    local change = final - terms.cost
    local found = amend(c, terms, mark, chargeGeneration + 0.0, terms.cost, change)
    if verb == 'amend' then
      if not found and change > 0 then charge(c, terms, change, 0.0) end
    elseif found or mark == NEVER or mark + terms.window <= now then
      newMark = charge(c, terms, terms.cost, 0.0)
    end
  end
  answer(verb == 'recall' and c.used > 0 and c.max or 0)
  report(c, terms, true, newMark)
end

local nextKey, nextArg, lastArg = 1, 4, #ARGV
while nextArg <= lastArg do
  local verb, operations, argument, count =
    ARGV[nextArg], ARGV[nextArg + 1] + 0, ARGV[nextArg + 2], ARGV[nextArg + 3] + 0
  local termsList = {}
  for i = 1, count do
    termsList[i] = parseTerms(ARGV[nextArg + 3 + i])
  end
  local calls = verb == 'decide' and argument + 0.0
  for _ = 1, operations do
    if entriesRead >= MAX_ENTRIES_READ then break end
    if calls then
      decide(nextKey, termsList, count, calls)
    else
      apply(KEYS[nextKey], termsList[1], verb, argument)
    end
    nextKey = nextKey + count
  end
  nextArg = nextArg + 4 + count
end

-- A key gets a quarter of a window more than it needs, so most decisions need not renew its expiry.
for i = 1, openedCount do
  local c, terms = opened[i], openedTerms[i]
  if c.changed then
    local neededUntil = c.used > 0 and terms.algorithm.drainedAt(c, terms) or 0
    if c.blockedUntil > neededUntil then neededUntil = c.blockedUntil end
    if neededUntil <= now then
      call('DEL', c.key)
    elseif neededUntil <= c.expiresAt then
      terms.algorithm.save(c)
    else
      local life = math.min(neededUntil - now + ceil(terms.window / 4), 1e14)
      c.expiresAt = now + life
      terms.algorithm.save(c)
      call('PEXPIRE', c.key, string.format('%.0f', life + extraLife))
    end
  end
end

-- ioredis-mock takes a table for a list only if a constructor made it.
return { unpack(reply) }
