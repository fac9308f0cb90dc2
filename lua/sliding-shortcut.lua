-- The commonest decision: one more entry in a sliding window that has room and nothing to expire.
-- The new member is also its report.
-- Redis builds a script's functions anew on every call, so a batch of these ends before the rest.

-- The newest member of such a window: time, units, used, max, generation, and from that time the
-- distances back to the oldest entry and on to the key's expiry. Lua's cost grows with every byte.
local BRIEF = '>I6HHHIII'
local BRIEF_SIZE, EXACT_UP_TO = struct.size(BRIEF), 1000
local nowScore = '-' .. nowText

function shortcut(first, last, terms)
  local window, max, cost, following = terms.window, terms.max, terms.cost, terms.following
  if terms.kind ~= 's' or max > EXACT_UP_TO or cost == 0 or terms.held > 0 or struct.isText then
    return false
  end
  local KEYS, call, try, pack, unpackRecord = KEYS, redis.call, redis.pcall, struct.pack, struct.unpack
  for k = first, last, terms.span do
    local key = KEYS[k]
    local members = try('ZRANGE', key, '0', '0')
    local newest, added = members[1], nil
    if newest and #newest == BRIEF_SIZE then
      local time, units, used, _, generation, age, life = unpackRecord(BRIEF, newest)
      local gap = now - time
      used, age, life = used + cost, age + gap, life - gap
      if gap > 0 and units > 0 and used <= max and age < window and life >= window
        and (not following or shortcut(k + 1, k + 1, following))
      then
        added = pack(BRIEF, now, cost, used, max, generation, age, life)
        call('ZADD', key, nowScore, added)
        reply[k] = added
      end
    end
    if not added then
      -- The full step takes over, and need not read again.
      terms.members = members
      return false
    end
  end
  return true
end

local single = ARGV[runAt] == 'decide' and ARGV[runAt + 2] == '1'
if single and shortcut(1, lastKey, terms) and not ARGV[nextRunAt] then return table.concat(reply) end
