-- Reads a page of the overrides or the manual blocks that are in force.
--
-- KEYS     see includes/override-keys.lua
-- ARGV     the time, 'override' or 'block', and the cursor of the scan
-- Reply    the time, the next cursor, and then the entries

--- @include "includes/override-keys"

local FIELDS_PER_PAGE = 500

-- It also tidies up after writers that keep no index. A read-only Redis may refuse that.
local function overrideEntry(field, value, now)
  local ending = field ~= 'revision' and endOf(value) or nil
  if hasEnded(ending, now) then
    redis.pcall('HDEL', OVERRIDES, field)
  elseif ending then
    if ending > 0 then redis.pcall('ZADD', ENDS, digits(ending), field) end
    return 'override ' .. value .. ' ' .. field
  end
end

local function blockEntry(field, score, now)
  local ending = score + 0.0
  if ending > now then return 'block 0 ' .. digits(ending) .. ' ' .. field end
end

local now, command, key, entryOf = readNow(), 'HSCAN', OVERRIDES, overrideEntry
if ARGV[2] == 'block' then command, key, entryOf = 'ZSCAN', BLOCKS, blockEntry end

local page = redis.call(command, key, ARGV[3], 'COUNT', FIELDS_PER_PAGE)
local entries, found = {}, page[2]
-- On ioredis-mock, a nested list starts at 0 and has no length.
local i = found[0] and 0 or 1
while found[i] do
  entries[#entries + 1] = entryOf(found[i], found[i + 1], now)
  i = i + 2
end
return { digits(now), page[1], unpack(entries) }
