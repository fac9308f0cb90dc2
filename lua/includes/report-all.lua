--- @include "includes/check-all"
--- @include "includes/save"

--[[
  The report on one key is a series of little-endian doubles, which src/redis/counters/reply.ts reads.

    used        The units that the counter holds.
    resetMs     The time until the next unit is free.
    chargeId    The id of the operation's charge, or -1 if it made none.
    generation  The counter's generation, which completes the receipt.

  The marker DETAILS and these go before them, unless `result` is 1 and the others are 0, as they
  are for a plain admission. Packing them would be a tenth of its cost.

    result      The calls that a decision admitted, or after a change the `max` of the last charge.
                It is -1 if a key of the operation is not a counter.
    pending     The part of `used` that may still be given back.
    waitMs      The time until the claim fits: 0 if it does, and -1 if it never will.
    blockedMs   The time until the key's block ends. It is 0 or less if there is none.
]]
local REPORT = '<dddd'
local DETAILED_REPORT = '<ddddddddd'
local DETAILS = -1

-- Adds the report on a saved counter. `excess` is what `excessOf` gave, or 0 for a claim that passed.
local function report(reports, claim, now, result, excess)
  local counter, timeUntilFree = claim.counter, claim.algorithm.timeUntilFree
  local resetMs = timeUntilFree(counter, claim, now, 1)
  local pending, blockedMs = counter.pending, counter.blockedUntil - now
  if result == 1 and pending == 0 and excess == 0 and blockedMs <= 0 then
    reports[#reports + 1] = pack(REPORT, counter.used, resetMs, claim.chargeId, counter.generation)
  else
    local waitMs = excess > 0 and timeUntilFree(counter, claim, now, excess) or excess
    reports[#reports + 1] = pack(DETAILED_REPORT, DETAILS, result, pending, waitMs, blockedMs,
      counter.used, resetMs, claim.chargeId, counter.generation)
  end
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
