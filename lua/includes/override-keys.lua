-- The keys and the first argument of every script in lua/overrides/.
--
-- A field is '<key> <rule name>'. An end is in epoch milliseconds, and 0 means for good.
-- An entry is '<override or block> <max> <end> <field>', with '-' as the end of a removal.

-- This hash maps a field to '<max> <end>', and 'revision' to a text that every write changes.
local OVERRIDES = KEYS[1]
-- This hash maps a revision to '<next revision> <entry>', and 'oldest' to the first revision.
-- A writer that keeps no log, such as version 0.1, leaves a gap, which makes readers load all.
local CHANGES = KEYS[2]
-- These sorted sets score fields by their end: those of timed overrides, and those of blocks.
local ENDS, BLOCKS = KEYS[3], KEYS[4]

-- Lua would write a large number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

-- ARGV[1] is the time in epoch milliseconds, or '' for Redis's own.
local function readNow()
  if ARGV[1] ~= '' then return ARGV[1] + 0.0 end
  local time = redis.call('TIME')
  return time[1] * 1000.0 + math.floor(time[2] / 1000)
end

local function readRevision()
  return redis.call('HGET', OVERRIDES, 'revision') or ''
end

-- Gives the end in a value of OVERRIDES, or nil if the value is not an override.
local function endOf(value)
  local ending = string.match(value or '', '^%d+ (%d+)$')
  return ending and ending + 0.0
end

local function hasEnded(ending, now)
  return ending ~= nil and ending > 0 and ending <= now
end
