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

-- A counter in use keeps its end, even if the calendar has changed.
local function advance(counter, claim, now)
  local period, window = claim.period, claim.window
  local periodEnd = period and period.endsAt or now - now % window + window
  if counter.endsAt > now + window * FURTHEST_END and not (period and period.isExplicit) then
    counter.blockedUntil = math.max(0, counter.blockedUntil - (counter.endsAt - periodEnd))
    counter.endsAt, counter.expiresAt, counter.changed = periodEnd, 0, true
  end
  if counter.used == 0 or now >= counter.endsAt then
    counter.endsAt, counter.used, counter.pending = periodEnd, 0, 0
  end
end

-- A billing system may move the end of a period that it has named.
local function adopt(counter, claim)
  local period = claim.period
  if period and period.isExplicit and period.endsAt ~= counter.endsAt then
    counter.endsAt, counter.expiresAt, counter.changed = period.endsAt, 0, true
  end
end

local function charge(counter, _, _, units, held)
  counter.used, counter.pending = counter.used + units, counter.pending + held
  return 0
end

local function timeUntilFree(counter, claim, now)
  local period = claim.period
  return (period and period.isExplicit and period.endsAt or counter.endsAt) - now
end

local function drainedAt(counter)
  return counter.endsAt
end

algorithms.f = {
  load = load, write = write, advance = advance, adopt = adopt, charge = charge,
  timeUntilFree = timeUntilFree, drainedAt = drainedAt,
}
