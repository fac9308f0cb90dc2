--- @include "includes/excess-of"
--- @include "includes/report"
--- @include "includes/save"

-- Saves and reports each claim of a decision. A claim that refused a call starts its rule's block,
-- unless the call would have fitted without the pending units.
local function reportAll(reports, claims, calls, admitted, now)
  for i = 1, #claims do
    local claim, excess = claims[i], 0
    if claim.passing < calls and claim.passing <= admitted then
      local counter = claim.counter
      excess = excessOf(counter, claim)
      if claim.blockMs > 0 and counter.blockedUntil == 0 and excess > counter.pending then
        counter.blockedUntil, counter.changed = now + claim.blockMs, true
      end
    end
    save(claim, now)
    report(reports, claim, now, admitted, excess)
  end
end
