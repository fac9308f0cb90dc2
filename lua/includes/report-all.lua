--- @include "includes/check-all"
--- @include "includes/save"

--[[
  The report on one key is eight little-endian doubles. src/redis/counters/reply.ts reads them.

    result      The calls that a decision admitted, or after a change the `max` of the last charge.
                It is -1 if a key of the operation is not a counter.
    used        The units that the counter holds.
    pending     The part of `used` that may still be given back.
    resetMs     The time until the next unit is free.
    waitMs      The time until the claim fits: 0 if it does, and -1 if it never will.
    blockedMs   The time until the key's block ends. It is 0 or less if there is none.
    chargeId    The id of the operation's charge, or -1 if it made none.
    generation  The counter's generation, which completes the receipt.
]]
local REPORT = '<dddddddd'

-- Adds the report on a saved counter. `excess` is from `excessOf`, or 0 for a claim that passed.
local function report(reports, claim, now, result, excess)
  local counter, timeUntilFree = claim.counter, claim.algorithm.timeUntilFree
  local resetMs = timeUntilFree(counter, claim, now, 1)
  local waitMs = excess > 0 and timeUntilFree(counter, claim, now, excess) or excess
  reports[#reports + 1] = pack(REPORT, result, counter.used, counter.pending, resetMs, waitMs,
    counter.blockedUntil - now, claim.chargeId, counter.generation)
end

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
