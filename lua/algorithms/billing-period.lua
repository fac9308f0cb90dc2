--[[
  Counts the units of a period whose start and end come with each call. The twin is
  src/memory/billing-period.ts, which explains the fields.

  A counter is a string of 13 doubles: givenStart, startsAt, endsAt, usedInGiven, usedInRepeats,
  chargedAt, imported, and then used, pending, max, blockedUntil, expiresAt and generation.
]]
--- @include "includes/constants"

local RECORD = '>ddddddddddddd'
local RECORD_SIZE = struct.size(RECORD)
local FIXED_WINDOW = '>ddddddd'
local SAME_START_MS = 1000
local LEAST_KEPT_MS = 2592000000

local function load(counter, key)
  local record = tryCall('GET', key)
  local givenStart, startsAt, endsAt, usedInGiven, usedInRepeats, chargedAt = 0, 0, 0, 0, 0, 0
  local imported, used, pending, max, blockedUntil, expiresAt, generation = 0, 0, 0, 0, 0, 0, 0
  if record then
    -- An error reply is a table, whose length is 0.
    if #record ~= RECORD_SIZE then return record.err or WRONG_TYPE end
    givenStart, startsAt, endsAt, usedInGiven, usedInRepeats, chargedAt, imported, used, pending,
      max, blockedUntil, expiresAt, generation = unpackRecord(RECORD, record)
  end
  counter.givenStart, counter.startsAt, counter.endsAt = givenStart, startsAt, endsAt
  counter.usedInGiven, counter.usedInRepeats = usedInGiven, usedInRepeats
  counter.chargedAt, counter.imported = chargedAt, imported
  counter.used, counter.pending, counter.max = used, pending, max
  counter.blockedUntil, counter.expiresAt, counter.generation = blockedUntil, expiresAt, generation
end

-- SETRANGE, unlike SET, leaves the key's expiry as it is.
local function write(counter)
  call('SETRANGE', counter.key, '0', pack(RECORD, counter.givenStart, counter.startsAt,
    counter.endsAt, counter.usedInGiven, counter.usedInRepeats, counter.chargedAt, counter.imported,
    counter.used, counter.pending, counter.max, counter.blockedUntil, counter.expiresAt,
    counter.generation))
end

local function keptUntil(counter)
  if counter.generation == 0 then return 0 end
  return counter.endsAt + math.max(counter.endsAt - counter.startsAt, LEAST_KEPT_MS)
end

local function begin(counter, givenStart)
  counter.givenStart, counter.usedInGiven, counter.usedInRepeats = givenStart, 0, 0
  counter.imported = 0
end

local function enterGiven(counter, given, toleranceMs)
  local start, startsAt, endsAt = given.startsAt, counter.startsAt, given.endsAt
  if start < counter.givenStart + toleranceMs then
    counter.used = counter.used + counter.usedInGiven + counter.usedInRepeats
    counter.usedInGiven, counter.usedInRepeats = 0, 0
    if start <= counter.givenStart - toleranceMs then endsAt = math.max(endsAt, counter.endsAt) end
  else
    local renewsRepeat = startsAt > counter.givenStart
      and counter.chargedAt >= start
      and 2 * start < startsAt + counter.endsAt
    if not renewsRepeat then
      counter.used, counter.pending = 0, 0
    elseif start <= startsAt - toleranceMs then
      counter.used = counter.used + counter.usedInRepeats
    end
    begin(counter, start)
  end
  counter.startsAt, counter.endsAt = counter.givenStart, endsAt
end

local function enterRepeat(counter, claim, now, toleranceMs)
  local givenStart = claim.period.startsAt
  local start = now - (now - givenStart) % claim.window
  if math.abs(givenStart - counter.givenStart) >= toleranceMs then
    begin(counter, math.min(givenStart, start))
  elseif counter.startsAt == counter.givenStart then
    counter.usedInGiven = counter.used
  else
    counter.usedInRepeats = counter.usedInRepeats + counter.used
  end
  counter.startsAt, counter.endsAt, counter.used, counter.pending = start, start + claim.window, 0, 0
end

-- Release 0.2.0 kept a fixed window for each start. That key has the same hash tag as this one.
local function oldKeyOf(claim, key)
  local name, suffix = string.match(key, '^(.*):p(.*)$')
  return name .. ':fp' .. string.format(INTEGER, claim.period.startsAt) .. suffix
end

-- Adds what release 0.2.0 has counted in this period. Its instances may still be adding to that.
local function import(counter, claim, now)
  local record = tryCall('GET', oldKeyOf(claim, counter.key))
  if not record or #record ~= struct.size(FIXED_WINDOW) then return end
  local endsAt, used, _, max, blockedUntil, _, generation = unpackRecord(FIXED_WINDOW, record)
  if counter.generation == 0 then
    counter.generation, counter.max = math.max(1, generation), max
    counter.blockedUntil, counter.changed = math.max(counter.blockedUntil, blockedUntil), true
  end
  if endsAt > counter.startsAt and used > counter.imported then
    counter.used, counter.imported = counter.used + used - counter.imported, used
    counter.chargedAt, counter.changed = now, true
  end
end

local function advance(counter, claim, now)
  local given, toleranceMs = claim.period, math.min(SAME_START_MS, claim.window / 2)
  local startsAt, endsAt = counter.startsAt, counter.endsAt
  if now >= keptUntil(counter) then
    begin(counter, -SAME_START_MS)
    counter.startsAt, counter.endsAt, counter.used, counter.pending = -SAME_START_MS, 0, 0, 0
  end
  if now >= given.startsAt and now < given.endsAt then
    enterGiven(counter, given, toleranceMs)
  elseif now >= counter.endsAt then
    enterRepeat(counter, claim, now, toleranceMs)
  end
  local hasMoved = counter.startsAt ~= startsAt or counter.endsAt ~= endsAt
  if hasMoved and counter.generation > 0 then counter.changed = true end
  if given.startsAt == counter.givenStart then import(counter, claim, now) end
end

local function charge(counter, _, time, units, held)
  counter.used, counter.pending = counter.used + units, counter.pending + held
  counter.chargedAt = math.max(counter.chargedAt, time)
  return 0
end

local function timeUntilFree(counter, _, now)
  return counter.endsAt - now
end

algorithms.p = {
  load = load, write = write, advance = advance, charge = charge, timeUntilFree = timeUntilFree,
  keptUntil = keptUntil,
}
