--[[
  Counts the units of one period. The twin is src/memory/fixed-window.ts.

  A counter is a string of seven doubles: endsAt, used, pending, max, blockedUntil, expiresAt and
  generation. The client sends a calendar's period. Other periods are aligned to the epoch.
]]
--- @include "includes/constants"

local RECORD = '>ddddddd'
local RECORD_SIZE = struct.size(RECORD)
-- An end that is more windows away than this was stored before the clock stepped back.
local FURTHEST_END = 1.1
-- A calendar's period can be half a period longer, when it has taken in a leftover.
local FURTHEST_CALENDAR_END = 1.6

local function load(counter, key)
  local record = tryCall('GET', key)
  local endsAt, used, pending, max, blockedUntil, expiresAt, generation = 0, 0, 0, 0, 0, 0, 0
  if record then
    -- An error reply is a table, whose length is 0.
    if #record ~= RECORD_SIZE then return record.err or WRONG_TYPE end
    endsAt, used, pending, max, blockedUntil, expiresAt, generation = unpackRecord(RECORD, record)
  end
  counter.endsAt, counter.used, counter.pending, counter.max = endsAt, used, pending, max
  counter.blockedUntil, counter.expiresAt, counter.generation = blockedUntil, expiresAt, generation
end

-- SETRANGE, unlike SET, leaves the key's expiry as it is.
local function write(counter)
  call('SETRANGE', counter.key, '0', pack(RECORD, counter.endsAt, counter.used,
    counter.pending, counter.max, counter.blockedUntil, counter.expiresAt, counter.generation))
end

-- A calendar's counter keeps its end, even if it is empty or the calendar has changed. What a
-- changed calendar leaves of a period after that end joins the next period, if it is under half.
local function advance(counter, claim, now)
  local period, window = claim.period, claim.window
  local periodEnd = period and period.endsAt or now - now % window + window
  if counter.endsAt > now + window * (period and FURTHEST_CALENDAR_END or FURTHEST_END) then
    counter.blockedUntil = math.max(0, counter.blockedUntil - (counter.endsAt - periodEnd))
    counter.endsAt, counter.expiresAt, counter.changed = periodEnd, 0, true
  end
  if period and counter.generation > 0 then
    if now < counter.endsAt then return end
    if 2 * (periodEnd - counter.endsAt) < periodEnd - period.startsAt then
      periodEnd = period.nextEndsAt
    end
    counter.changed = true
  elseif counter.used > 0 and now < counter.endsAt then
    return
  end
  counter.endsAt, counter.used, counter.pending = periodEnd, 0, 0
end

local function charge(counter, _, _, units, held)
  counter.used, counter.pending = counter.used + units, counter.pending + held
  return 0
end

local function timeUntilFree(counter, _, now)
  return counter.endsAt - now
end

local function keptUntil(counter, claim)
  if claim.period and counter.generation > 0 then return counter.endsAt + claim.window / 2 end
  return counter.used > 0 and counter.endsAt or 0
end

algorithms.f = {
  load = load, write = write, advance = advance, charge = charge, timeUntilFree = timeUntilFree,
  keptUntil = keptUntil,
}
