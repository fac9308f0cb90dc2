--- @include "includes/constants"
--- @include "includes/report-all"

local NOT_A_COUNTER = 'not a counter'
local CANNOT_RUN = 'cannot run'

--[[
  Reads the counter of each claim into `claim.counter`, and writes nothing. Claims on one counter
  share its table. Returns nothing, or the reason why the operation must not run:

  NOT_A_COUNTER  One of its keys holds something else.
  CANNOT_RUN     The client must send it again. Either the calendar period that it sent does not
                 hold `now`, or a read failed. While a Cluster slot migrates, a read fails for a key
                 that an earlier operation of this script has deleted.
]]
local function loadAll(claims, firstKey, now)
  for i = 1, #claims do
    local claim, keyIndex = claims[i], firstKey + i - 1
    local period = claim.period
    if period and period.nextEndsAt and (now < period.startsAt or now >= period.endsAt) then
      return CANNOT_RUN
    end
    local counter, key = claim.counter, KEYS[keyIndex]
    counter.key, counter.keyIndex, counter.changed = key, keyIndex, false
    local readError = claim.algorithm.load(counter, key)
    if readError then
      if string.find(readError, WRONG_TYPE) then return NOT_A_COUNTER end
      -- An error would lose the reports of earlier operations, so only the first may raise one.
      if firstKey == 1 then error(readError) end
      return CANNOT_RUN
    end
  end
end

-- Reports an operation that `loadAll` turned down. Returns false if the script must stop instead.
local function skipOperation(reports, claims, failure)
  if failure ~= NOT_A_COUNTER then return false end
  for _ = 1, #claims do
    reports[#reports + 1] = pack(DETAILED_REPORT, DETAILS, -1, 0, 0, 0, 0, 0, NO_CHARGE, 0)
  end
  return true
end
