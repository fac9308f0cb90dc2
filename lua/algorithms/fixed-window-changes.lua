-- Adds to the fixed window the functions that only change.lua calls.
--- @include "algorithms/fixed-window"

function algorithms.f.stillCounts(_, claim, now, time)
  return time >= (claim.period and claim.period.startsAt or now - now % claim.window)
end

function algorithms.f.amend(counter, claim, _, _, difference)
  counter.used = math.max(0, counter.used + difference)
  counter.pending = math.max(0, counter.pending - claim.held)
  return true
end
