-- Adds to the billing period the functions that only change.lua calls.
--- @include "algorithms/billing-period"
--- @include "includes/amend-count"

function algorithms.p.stillCounts(counter, _, _, time)
  return time >= counter.startsAt
end

function algorithms.p.amend(counter, claim, _, _, difference)
  return amendCount(counter, claim, difference)
end

function algorithms.p.reset(claim, key)
  tryCall('DEL', oldKeyOf(claim, key))
end
