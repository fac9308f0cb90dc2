-- Adds to the token bucket the functions that only change.lua calls.
--- @include "algorithms/token-bucket"

-- The next `advance` takes off what has refilled since.
function algorithms.t.stillCounts()
  return true
end

-- A refund returns only the part of its charge that has not refilled since.
function algorithms.t.amend(counter, claim, _, chargeId, difference)
  local unrefilled = math.max(0, claim.cost * claim.window - (counter.refilled - chargeId))
  local amount = math.max(difference * claim.window, -unrefilled)
  counter.pending = math.max(0, counter.pending - claim.held)
  setDebt(counter, claim, math.max(0, counter.debt + amount))
  return true
end
