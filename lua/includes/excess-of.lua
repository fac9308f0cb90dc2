--- @include "includes/constants"

-- The units that must leave before a claim fits: 0 if it fits, and NEVER if it never will.
local function excessOf(counter, claim)
  local need, capacity = claim.need, claim.capacity
  if capacity == 0 or need > capacity then return NEVER end
  local excess = counter.used + need - capacity
  return need > 0 and excess > 0 and excess or 0
end
