--[[
  A log of charges of bounded length. The twin is src/memory/sliding-window.ts.

  A counter is a sorted set with one member for each entry. The score is minus the entry's time,
  since Redis inserts fastest at the front of a small set. The newest member also carries the state
  of the whole counter, so an ordinary decision is one ZRANGE and one ZADD. A member has one of
  three layouts:

    ENTRY  time, units, held
    FULL   time, units, held, used, max, generation, oldest, expiresAt, pending, blockedUntil
    BRIEF  time, units, used, max, generation, time - oldest, expiresAt - time

  In a loaded counter, `time`, `units` and `held` are the newest entry, and `member` is its stored
  form, if it has one yet. `write` stores that entry. Older entries are changed in Redis at once.
]]
--- @include "includes/constants"

local ENTRY = '>I6I6I6'
local FULL = '>I6I6I6I6I6II6I6I6I6'
local BRIEF = '>I6HHHIII'
local BRIEF_SIZE = struct.size(BRIEF)

-- Redis keeps a set compact up to 128 members, and `replace` needs one of them for a moment.
local MAX_ENTRIES = 127
-- While a log has at most this many entries, a charge is logged at its own millisecond.
local EXACT_ENTRIES = 100
-- In a longer log, a charge goes to the end of its cell, on a grid of this many cells a window.
-- A window touches at most one cell more, so merging each cell's entries makes room in a full log.
local CELLS = 100

local function load(counter, key)
  local members = tryCall('ZRANGE', key, '0', '0')
  local member = members[1]
  local time, units, held, used, max, generation = 0, 0, 0, 0, 0, 0
  local oldest, expiresAt, pending, blockedUntil = 0, 0, 0, 0
  if not member then
    if members.err then return members.err end
  elseif #member == BRIEF_SIZE then
    time, units, used, max, generation, oldest, expiresAt = unpackRecord(BRIEF, member)
    oldest, expiresAt = time - oldest, time + expiresAt
  elseif #member == struct.size(FULL) then
    time, units, held, used, max, generation, oldest, expiresAt, pending, blockedUntil =
      unpackRecord(FULL, member)
  else
    return WRONG_TYPE
  end
  counter.member, counter.entryChanged = member or false, false
  counter.time, counter.units, counter.held, counter.oldest = time, units, held, oldest
  counter.used, counter.pending, counter.max, counter.generation = used, pending, max, generation
  counter.blockedUntil, counter.expiresAt = blockedUntil, expiresAt
end

-- Gives the time, units and held units of a member.
local function entryOf(member)
  if #member ~= BRIEF_SIZE then return unpackRecord(ENTRY, member) end
  local time, units = unpackRecord('>I6H', member)
  return time, units, 0
end

-- Printing a number is slow, and most members of a batch have this score.
local scoreOfNow = string.format(INTEGER, -now)

-- Stores a member in place of `old`, if given. It adds first, since an empty set loses its expiry.
local function replace(key, old, time, member)
  call('ZADD', key, time == now and scoreOfNow or string.format(INTEGER, -time), member)
  if old and old ~= member then call('ZREM', key, old) end
  return member
end

local function write(counter, now)
  -- A counter that holds only a block is dated, so that `advance` can see the clock step back.
  if counter.used == 0 then counter.time, counter.oldest = now, now end
  local time, used, max, oldest = counter.time, counter.used, counter.max, counter.oldest
  local expiresAt, pending, blockedUntil = counter.expiresAt, counter.pending, counter.blockedUntil
  local member
  if pending + blockedUntil == 0 and used + max < 2 ^ 16 and expiresAt - oldest < 2 ^ 32 then
    member = pack(BRIEF, time, counter.units, used, max, counter.generation, time - oldest,
      expiresAt - time)
  else
    member = pack(FULL, time, counter.units, counter.held, used, max, counter.generation,
      oldest, expiresAt, pending, blockedUntil)
  end
  counter.member = replace(counter.key, counter.member, time, member)
end

-- Walks the log from its oldest entry to the first that is later than `after` and brings the sum of
-- units to `sum`, or else to the newest. Returns that entry's time, and the number, units and held
-- units of the entries before it.
local function seek(counter, after, sum)
  local passed, units, held = 0, 0, 0
  local members = call('ZREVRANGE', counter.key, '0', '1')
  while true do
    for i = 1, #members do
      if members[i] == counter.member then return counter.time, passed, units, held end
      local time, entryUnits, entryHeld = entryOf(members[i])
      if time > after and units + entryUnits >= sum then return time, passed, units, held end
      passed, units, held = passed + 1, units + entryUnits, held + entryHeld
    end
    if #members == 0 then return counter.time, passed, units, held end
    members = call('ZREVRANGE', counter.key, passed, passed * 4)
  end
end

-- Writes the log anew, `stepMs` earlier, and merges the entries of each cell into its latest one.
local function rewrite(counter, cellMs, stepMs)
  local members = call('ZREVRANGE', counter.key, '0', '-1')
  call('ZREMRANGEBYRANK', counter.key, '1', '-1')
  local units, held, oldest = 0, 0, nil
  for i = 1, #members - 1 do
    local time, entryUnits, entryHeld = entryOf(members[i])
    units, held = units + entryUnits, held + entryHeld
    if entryOf(members[i + 1]) > time + -time % cellMs then
      time = time - stepMs
      replace(counter.key, nil, time, pack(ENTRY, time, units, held))
      units, held, oldest = 0, 0, oldest or time
    end
  end
  local time = counter.time - stepMs
  units, held = counter.units + units, counter.held + held
  counter.member = replace(counter.key, counter.member, time, pack(ENTRY, time, units, held))
  counter.time, counter.units, counter.held, counter.oldest = time, units, held, oldest or time
end

local function advance(counter, claim, now)
  local cutoff, stepMs = now - claim.window, counter.time - now
  if stepMs > CLOCK_TOLERANCE_MS + claim.window / CELLS then
    -- The clock has stepped back, so the log and its block go on from the new time.
    rewrite(counter, 1, stepMs)
    counter.blockedUntil = math.max(0, counter.blockedUntil - stepMs)
    -- The entries have moved, so their receipts must find nothing.
    counter.generation = (counter.generation + 2 ^ 16) % 2 ^ 32
    counter.expiresAt, counter.changed = 0, true
  end
  if counter.oldest > cutoff or counter.used == 0 then return end
  if counter.time <= cutoff then
    if counter.oldest < counter.time then call('ZREMRANGEBYRANK', counter.key, '1', '-1') end
    counter.units, counter.held, counter.used, counter.pending = 0, 0, 0, 0
  else
    local oldest, expired, units, held = seek(counter, cutoff, 0)
    if expired > 0 then
      call('ZREMRANGEBYRANK', counter.key, string.format(INTEGER, -expired), '-1')
    end
    counter.oldest = oldest
    counter.used, counter.pending = counter.used - units, counter.pending - held
  end
  counter.changed = true
end

-- Makes way for an entry after the newest one. Returns the time at which to log it.
local function makeWay(counter, claim, time)
  -- `write` would store only the new entry, so a change to the one before it is stored here.
  -- With pending units that member is FULL, and three times as long as it now needs to be.
  if (counter.entryChanged or counter.pending > 0) and counter.units > 0 then
    local entry = pack(ENTRY, counter.time, counter.units, counter.held)
    counter.member = replace(counter.key, counter.member, counter.time, entry)
  end
  local entries, cellMs = call('ZCARD', counter.key), math.ceil(claim.window / CELLS)
  if entries >= MAX_ENTRIES and counter.units > 0 then rewrite(counter, cellMs, 0) end
  return entries <= EXACT_ENTRIES and time or time + -time % cellMs
end

-- The id of a charge is the time at which it is logged, which is never before the newest entry.
local function charge(counter, claim, time, units, held)
  local used = counter.used
  if claim.onGrid then time = time + -time % math.ceil(claim.window / CELLS) end
  if used == 0 then
    counter.oldest = time
  elseif time <= counter.time then
    time = counter.time
  else
    -- Every entry but the newest has a unit, so a log with few units is short without being counted.
    if used >= EXACT_ENTRIES or counter.entryChanged or counter.pending > 0 then
      time = makeWay(counter, claim, time)
    end
    -- A newest entry that was refunded in full is used again instead of kept.
    if counter.units > 0 then counter.member, counter.units, counter.held = false, 0, 0 end
  end
  counter.time, counter.units, counter.held = time, counter.units + units, counter.held + held
  counter.used, counter.pending = used + units, counter.pending + held
  counter.entryChanged = true
  return time
end

local function timeUntilFree(counter, claim, now, units)
  if counter.used == 0 then return 0 end
  local loggedAt = counter.oldest
  if units > 1 then
    loggedAt = units > counter.used - counter.units and counter.time or seek(counter, -1, units)
  end
  return loggedAt + claim.window - now
end

local function keptUntil(counter, claim)
  return counter.used > 0 and counter.time + claim.window or 0
end

algorithms.s = {
  load = load, write = write, advance = advance, charge = charge, timeUntilFree = timeUntilFree,
  keptUntil = keptUntil,
}
