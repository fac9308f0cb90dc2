--- @include "includes/charge-all"
--- @include "includes/check-all"
--- @include "includes/constants"
--- @include "includes/report-all"
--- @include "includes/save"

-- Reads a verb and its numbers. `amount` is the first of them: a time or the final units.
local function readChange(text)
  local verb, amount, chargeId, generation = string.match(text, '^(%a+) ?(%S*) ?(%S*) ?(%S*)')
  local change = { verb = verb }
  if amount ~= '' then change.amount = amount + 0.0 end
  if chargeId ~= '' then change.chargeId, change.generation = chargeId + 0.0, generation + 0.0 end
  return change
end

-- Sets the receipt's charge to its final units. Returns false if the counter no longer holds it.
local function amend(claim, change, now)
  local counter = claim.counter
  local found = counter.used > 0
    and counter.generation == change.generation
    and change.chargeId ~= NO_CHARGE
    and claim.algorithm.amend(counter, claim, now, change.chargeId, change.amount - claim.cost)
  if found then counter.changed = true end
  return found
end

-- Records the claim's cost as spent `ageMs` ago. Returns the charge's id.
local function chargeLate(claim, ageMs, now)
  local counter, algorithm, time = claim.counter, claim.algorithm, now - ageMs
  if algorithm.adopt then algorithm.adopt(counter, claim) end
  if not algorithm.stillCounts(counter, claim, now, time) then return NO_CHARGE end
  local chargeId = charge(claim, now, claim.cost, claim.held, time)
  algorithm.advance(counter, claim, now)
  return chargeId
end

-- Moves a lease to `now`, unless its counter was reset. Returns the new charge's id.
local function renew(claim, change, now)
  local leasedAt = change.chargeId
  -- A lease from far ahead of `now` was taken before the clock stepped back.
  local lapsed = leasedAt == NO_CHARGE
    or leasedAt + claim.window <= now
    or leasedAt > now + CLOCK_TOLERANCE_MS
  if amend(claim, change, now) or lapsed then return charge(claim, now, claim.cost, 0, now) end
  return NO_CHARGE
end

-- Makes any change but a reset to a loaded counter, then saves and reports it.
local function applyChange(reports, claim, change, now)
  local counter, verb = claim.counter, change.verb
  claim.algorithm.advance(counter, claim, now)
  claim.chargeId = NO_CHARGE
  if verb == 'block' then
    counter.blockedUntil, counter.changed = now + change.amount, true
  elseif verb == 'charge' then
    claim.chargeId = chargeLate(claim, change.amount, now)
  elseif verb == 'renew' then
    claim.chargeId = renew(claim, change, now)
  elseif verb == 'amend' and not amend(claim, change, now) and change.amount > claim.cost then
    claim.chargeId = charge(claim, now, change.amount - claim.cost, 0, now)
  end
  -- A look under another period must not move the counter there.
  if not (claim.period and (verb == 'peek' or verb == 'recall')) then save(claim, now) end
  report(reports, claim, now, counter.max, excessOf(counter, claim))
end

-- Deletes a key, whatever it holds, and reports an empty counter.
local function reset(reports, claim, key)
  call('DEL', key)
  if claim.algorithm.reset then claim.algorithm.reset(claim, key) end
  reports[#reports + 1] = pack(REPORT, 0, 0, NO_CHARGE, 0)
end
