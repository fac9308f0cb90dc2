--- @include "includes/constants"

-- Charges units that were spent at `time`, of which `held` are pending. Returns the charge's id, or
-- NO_CHARGE if there are no units.
local function charge(claim, now, units, held, time)
  if units == 0 then return NO_CHARGE end
  local counter = claim.counter
  -- A generation lasts while a counter holds units, so a receipt from another one finds nothing.
  if counter.used == 0 then counter.generation = seed + 0.0 + counter.keyIndex end
  -- An ended block stays on record until this charge, so that retries cannot start a second one.
  if counter.blockedUntil <= now then counter.blockedUntil = 0 end
  counter.max, counter.changed = claim.max, true
  return claim.algorithm.charge(counter, claim, time, units, held)
end

-- Charges each claim for the admitted calls, and sets `claim.chargeId`.
-- A shadow claim that does not fit leaves itself out.
local function chargeAll(claims, admitted, now)
  for i = 1, #claims do
    local claim = claims[i]
    local adopt = claim.algorithm.adopt
    local calls = claim.passing < admitted and claim.passing or admitted
    if adopt then adopt(claim.counter, claim) end
    claim.chargeId = charge(claim, now, calls * claim.cost, calls * claim.held, now)
  end
end
