-- What to do with a claim, for each verb: see `judge` in step.lua.

-- Only within `decideInPasses`: the calls that each claim would admit.
local verdicts

local function excessOf(terms, used)
  if terms.capacity == 0 or terms.need > terms.capacity then return NONE end
  return terms.need > 0 and math.max(0, used + terms.need - terms.capacity) or 0
end

-- `blockedUntil` stays set until the next charge, so retries cannot start a second block.
local function blockedAfterCharge(units, blockedUntil)
  return (units == 0 or blockedUntil > now) and blockedUntil or 0.0
end

local function blockedAfterRefusal(terms, excess, pending, blockedUntil)
  if terms.block > 0 and blockedUntil == 0 and excess > pending then return now + terms.block end
  return blockedUntil
end

-- Checks this claim, steps into the next, and so charges only once every claim has been checked.
-- Of several like calls, the first ones are admitted.
local function decide(k, terms, used, pending, blockedUntil)
  local passing, cost, calls, following = argument, terms.cost, argument, terms.following
  if blockedUntil > now then
    passing = 0
  elseif used + terms.need * calls >= terms.capacity then
    passing = excessOf(terms, used) ~= 0 and 0
      or calls > 1 and math.min(calls, math.floor((terms.capacity - used) / cost))
      or 1
  end
  if passing < admitted and not terms.shadow then admitted = passing end
  if following then following.step(k + 1, following) end
  if verdicts then
    verdicts[k] = passing
    return nil
  end

  local charged, excess = passing < admitted and passing or admitted, 0
  if charged < 0 then return 0, 0, 0, blockedUntil end
  local units, held = charged * cost, charged * terms.held
  if blockedUntil > 0 then blockedUntil = blockedAfterCharge(units, blockedUntil) end
  if passing == charged and passing < calls then
    excess = excessOf(terms, used + units)
    blockedUntil = blockedAfterRefusal(terms, excess, pending + held, blockedUntil)
  end
  return units, held, excess, blockedUntil
end

-- For a decision that names one counter twice, where a step would overwrite what a later one wrote.
local function decideInPasses(firstKey, firstTerms)
  local function pass(deciding, passJudge)
    local terms = firstTerms
    judge = passJudge
    for k = firstKey, firstKey + firstTerms.span - 1 do
      terms.deciding = deciding
      terms.step(k, terms)
      terms = terms.following
    end
  end

  judge, verdicts = decide, {}
  firstTerms.step(firstKey, firstTerms)
  if admitted == NONE then
    reject(firstKey, firstTerms)
  else
    marks = {}
    pass(true, function(k, terms, _, _, blockedUntil)
      local charged = math.min(admitted, verdicts[k])
      local units = charged * terms.cost
      return units, charged * terms.held, 0, blockedAfterCharge(units, blockedUntil)
    end)
    pass(false, function(k, terms, used, pending, blockedUntil)
      local excess = verdicts[k] == 0 and excessOf(terms, used) or 0
      return 0, 0, excess, blockedAfterRefusal(terms, excess, pending, blockedUntil)
    end)
  end
  verdicts, marks = nil, nil
end

-- The other verbs: see `Change` in src/core/store.ts.
local function apply(_, terms, used, _, blockedUntil, found)
  local units = 0
  if verb == 'block' then
    blockedUntil = now + argument
  elseif verb == 'amend' then
    if not found and receipt.change > 0 then units = receipt.change end
  elseif verb == 'renew' and (found or receipt.mark == NONE or receipt.mark + terms.window <= now) then
    units = terms.cost
  end
  return units, 0, excessOf(terms, used + units), blockedAfterCharge(units, blockedUntil)
end
