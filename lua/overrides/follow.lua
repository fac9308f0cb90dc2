-- Reads a page of the changes after a revision, and purges entries that have ended.
--
-- KEYS     see includes/override-keys.lua
-- ARGV     the time, and the revision that the reader has
-- Reply    the time; 'latest', 'more', or 'lost' if the log has a gap; the revision reached; the
--          next end of a stored entry, or ''; and then the entries, oldest first

--- @include "includes/purge-overrides"

local CHANGES_PER_PAGE = 500
local PURGED_PER_PAGE = 500

local function follow(revision, entries)
  local latest = readRevision()
  while revision ~= latest do
    if #entries == CHANGES_PER_PAGE then return 'more', revision end
    local change = redis.call('HGET', CHANGES, revision)
    if not change then return 'lost', revision end
    revision, entries[#entries + 1] = string.match(change, '^(%S+) (.*)$')
  end
  return 'latest', revision
end

local function nextEnd()
  local override = redis.call('ZRANGE', ENDS, 0, 0, 'WITHSCORES')[2]
  local block = redis.call('ZRANGE', BLOCKS, 0, 0, 'WITHSCORES')[2]
  if not (override or block) then return '' end
  return digits(math.min((override or block) + 0.0, (block or override) + 0.0))
end

local now, entries = readNow(), {}
local status, revision = follow(ARGV[2], entries)
-- A read-only Redis refuses the purge, and can still be followed.
pcall(purge, now, PURGED_PER_PAGE)
return { digits(now), status, revision, nextEnd(), unpack(entries) }
