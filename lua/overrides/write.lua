-- Sets or removes one override or manual block, and logs the change.
--
-- KEYS     see includes/override-keys.lua
-- ARGV     the time, 'override' or 'block', the field, max, the life, the new revision, and the
--          most blocks to keep. The life is in milliseconds, 0 for good, 'remove', or
--          'remove-if-there' for a block whose removal is logged only if it exists.
-- Reply    1

--- @include "includes/purge-overrides"

local MAX_CHANGES = 10000
local DAY_MS = 86400000
local PURGED_PER_WRITE = 10

local function logChange(entry, revision)
  local previous = readRevision()
  -- A full Redis refuses only a script's first write, so this must be one that needs memory.
  redis.call('HSET', CHANGES, previous, revision .. ' ' .. entry)
  redis.call('HSETNX', CHANGES, 'oldest', previous)
  redis.call('PEXPIRE', CHANGES, DAY_MS)
  redis.call('HSET', OVERRIDES, 'revision', revision)
end

local function trimLog()
  if redis.call('HLEN', CHANGES) <= MAX_CHANGES then return end
  local oldest = redis.call('HGET', CHANGES, 'oldest')
  local change = redis.call('HGET', CHANGES, oldest)
  -- Beyond a gap, the order of the changes is not known.
  if not change then return redis.call('UNLINK', CHANGES) end
  redis.call('HDEL', CHANGES, oldest)
  redis.call('HSET', CHANGES, 'oldest', string.match(change, '^%S+'))
end

local function storeOverride(field, max, ending)
  if ending then
    redis.call('HSET', OVERRIDES, field, max .. ' ' .. ending)
  else
    redis.call('HDEL', OVERRIDES, field)
  end
  if ending and ending ~= '0' then
    redis.call('ZADD', ENDS, ending, field)
  else
    redis.call('ZREM', ENDS, field)
  end
end

local function storeBlock(field, ending, now, maxBlocks)
  if not ending then return redis.call('ZREM', BLOCKS, field) end
  redis.call('ZADD', BLOCKS, ending, field)
  if redis.call('ZCARD', BLOCKS) > maxBlocks then redis.call('ZREMRANGEBYRANK', BLOCKS, 0, 0) end
  local lastEnd = redis.call('ZREVRANGE', BLOCKS, 0, 0, 'WITHSCORES')[2]
  -- The extra day keeps the key while a test's clock stands still.
  redis.call('PEXPIRE', BLOCKS, digits(lastEnd - now + DAY_MS))
end

local kind, field, max, life, revision = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
if life == 'remove-if-there' and not redis.call('ZSCORE', BLOCKS, field) then return 1 end

local now, lifeMs = readNow(), tonumber(life)
local ending = lifeMs and digits(lifeMs > 0 and now + lifeMs or 0)
logChange(table.concat({ kind, max, ending or '-', field }, ' '), revision)
trimLog()
if kind == 'block' then
  storeBlock(field, ending, now, tonumber(ARGV[7]))
else
  storeOverride(field, max, ending)
end
purge(now, PURGED_PER_WRITE)
return 1
