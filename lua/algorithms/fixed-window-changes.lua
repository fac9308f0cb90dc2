-- Adds to the fixed window the functions that only change.lua calls.
--- @include "algorithms/fixed-window"
--- @include "includes/amend-count"

function algorithms.f.stillCounts(_, claim, now, time)
  return time >= (claim.period and claim.period.startsAt or now - now % claim.window)
end

function algorithms.f.amend(counter, claim, _, _, difference)
  return amendCount(counter, claim, difference)
end
