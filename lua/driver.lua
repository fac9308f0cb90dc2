-- Runs a batch of operations in order.
--
-- KEYS     the counter of every claim, in order
-- ARGV[1]  the time, or '' for Redis's own
-- ARGV[2]  a random number, from which new counters take their generation
-- ARGV[3]  extra life for keys, under a clock that is not real time
-- then, for each run of like operations:
--          verb, operations, argument, claims in each, and the terms of those claims
--
-- The reply is one string, with a `report` for each key. Operations missing from its end were not run.

local MAX_ENTRIES_READ = 1000

-- The current operation: its verb and argument, its first key, and the terms of each key.
local verb, argument, firstKey, termsList
-- Only within `decideInPasses`: the calls that each claim would admit.
local verdicts

-- What a counter's generation and `blockedUntil` become when it is charged. A generation lasts
-- while a counter holds units, so a receipt from another one finds nothing.
local lastGeneration = ARGV[2]
local function renewed(used, blockedUntil, generation)
  if used == 0 then
    generation = lastGeneration + 1.0
    lastGeneration = generation
  end
  return blockedUntil > now and blockedUntil or 0.0, generation
end

local function excessOf(terms, used)
  if terms.capacity == 0 or terms.need > terms.capacity then return NONE end
  return terms.need > 0 and math.max(0, used + terms.need - terms.capacity) or 0
end

-- `blockedUntil` stays set until the next charge, so retries cannot start a second block.
local function blockedAfterRefusal(terms, excess, pending, blockedUntil)
  if terms.block > 0 and blockedUntil == 0 and excess > pending then return now + terms.block end
  return blockedUntil
end

-- Checks this claim, steps into the next, and so charges only once every claim has been checked.
-- The argument is a number of like calls, of which the first ones are admitted.
local function decide(k, terms, used, pending, blockedUntil, generation)
  local passing, cost, calls = argument, terms.cost, argument
  if blockedUntil > now then
    passing = 0
  elseif used + terms.need * calls >= terms.capacity then
    passing = excessOf(terms, used) ~= 0 and 0
      or calls > 1 and math.min(calls, math.floor((terms.capacity - used) / cost))
      or 1
  end
  if passing < admitted and not terms.shadow then admitted = passing end
  if k < lastKey then
    local following = termsList[k - firstKey + 2]
    following.step(k + 1, following)
  end
  if verdicts then
    verdicts[k] = passing
    return nil
  end

  local charged, excess = passing < admitted and passing or admitted, 0
  if charged < 0 then return 0, 0, 0, blockedUntil, generation end
  local units, held = charged * cost, charged * terms.held
  if units > 0 and (used == 0 or blockedUntil > 0) then
    blockedUntil, generation = renewed(used, blockedUntil, generation)
  end
  if passing == charged and passing < calls then
    excess = excessOf(terms, used + units)
    blockedUntil = blockedAfterRefusal(terms, excess, pending + held, blockedUntil)
  end
  return units, held, excess, blockedUntil, generation
end

local function chargeAdmitted(k, terms, used, _, blockedUntil, generation)
  local charged = math.min(admitted, verdicts[k])
  if charged * terms.cost > 0 then
    blockedUntil, generation = renewed(used, blockedUntil, generation)
  end
  return charged * terms.cost, charged * terms.held, 0, blockedUntil, generation
end

local function explainRefused(k, terms, used, pending, blockedUntil, generation)
  local excess = verdicts[k] == 0 and excessOf(terms, used) or 0
  return 0, 0, excess, blockedAfterRefusal(terms, excess, pending, blockedUntil), generation
end

-- For a decision that names one counter twice, where a step would overwrite what a later one wrote.
local function decideInPasses()
  judge, verdicts = decide, {}
  termsList[1].step(firstKey, termsList[1])
  if admitted == NONE then
    reject(firstKey)
  else
    marks = {}
    for _, pass in ipairs({ chargeAdmitted, explainRefused }) do
      judge = pass
      for i, terms in ipairs(termsList) do
        terms.deciding = pass == chargeAdmitted
        terms.step(firstKey + i - 1, terms)
      end
    end
  end
  verdicts, marks = nil, nil
end

-- The other verbs: see `Change` in src/core/store.ts.
local function apply(_, terms, used, _, blockedUntil, generation, found)
  local units = 0
  if verb == 'block' then
    blockedUntil = now + argument
  elseif verb == 'amend' then
    if not found and receipt.change > 0 then units = receipt.change end
  elseif verb == 'renew' and (found or receipt.mark == NONE or receipt.mark + terms.window <= now) then
    units = terms.cost
  end
  if units > 0 then blockedUntil, generation = renewed(used, blockedUntil, generation) end
  return units, 0, excessOf(terms, used + units), blockedUntil, generation
end

local nextKey, nextArg = 1, 4
while ARGV[nextArg] do
  local count = ARGV[nextArg + 3] + 0
  verb, argument, termsList, judge, receipt = ARGV[nextArg], ARGV[nextArg + 2], {}, apply, nil
  if verb == 'decide' or verb == 'decide-twice' then judge, argument = decide, argument + 0.0 end
  for i = 1, count do
    local kind, window, max, capacity, cost, need, held, block, shadow =
      string.match(ARGV[nextArg + 3 + i], '(.) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.)')
    termsList[i] = {
      step = algorithms[kind], window = window + 0.0, max = max + 0.0, capacity = capacity + 0.0,
      cost = cost + 0.0, need = need + 0.0, held = held + 0.0, block = block + 0.0,
      shadow = shadow == '1', deciding = judge == decide, plainUpTo = NONE,
    }
  end
  -- The last claim of a single call has no other left to check, so up to here it needs no judge.
  local last = termsList[count]
  if verb == 'decide' and argument == 1 and last.held == 0 then
    last.plainUpTo = last.capacity - last.need
  end
  local terms = termsList[1]
  local step, calls = terms.step, terms.deciding and argument or 0
  if verb == 'amend' or verb == 'renew' then
    local mark, generation, final = string.match(argument, '(%S+) (%S+) (%S+)')
    receipt = { mark = mark + 0.0, generation = generation + 0.0, change = final - terms.cost }
  end

  local lastOfRun = nextKey + (ARGV[nextArg + 1] - 1) * count
  for k = nextKey, lastOfRun, count do
    if entriesRead >= MAX_ENTRIES_READ then return table.concat(reply) end
    admitted, firstKey, lastKey = calls, k, k + count - 1
    if verb == 'decide-twice' then
      decideInPasses()
    else
      if verb == 'reset' then call('DEL', KEYS[k]) end
      step(k, terms)
    end
  end
  nextKey, nextArg = lastOfRun + count, nextArg + 4 + count
end

return table.concat(reply)
