--- @include "includes/charge"

-- Charges each claim for the admitted calls, and sets `claim.chargeId`.
-- A shadow claim that does not fit leaves itself out.
local function chargeAll(claims, admitted, now)
  for i = 1, #claims do
    local claim = claims[i]
    local adopt, calls = claim.algorithm.adopt, claim.passing < admitted and claim.passing or admitted
    if adopt then adopt(claim.counter, claim) end
    claim.chargeId = charge(claim, now, calls * claim.cost, calls * claim.held, now)
  end
end
