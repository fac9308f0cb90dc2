--- @include "includes/constants"

-- The units that must leave before a claim fits: 0 if it fits, and NEVER if it never will.
local function excessOf(counter, claim)
  local need, capacity = claim.need, claim.capacity
  if capacity == 0 or need > capacity then return NEVER end
  local excess = counter.used + need - capacity
  return need > 0 and excess > 0 and excess or 0
end

-- Sets `claim.passing` to the number of the like `calls` that each claim would admit.
-- Returns the number that all claims but shadows admit.
local function checkAll(claims, calls, now)
  local admitted = calls
  for i = 1, #claims do
    local claim = claims[i]
    local counter, passing = claim.counter, calls
    claim.algorithm.advance(counter, claim, now)
    local spare = claim.capacity - counter.used - claim.need
    if counter.blockedUntil > now or spare <= 0 and excessOf(counter, claim) ~= 0 then
      passing = 0
    elseif calls > 1 then
      passing = math.min(calls, 1 + math.floor(spare / claim.cost))
    end
    claim.passing = passing
    if passing < admitted and not claim.shadow then admitted = passing end
  end
  return admitted
end
