-- The commonest decision: one more entry in a sliding window that is new, or has room and nothing to
-- expire. The new member is also its report.
-- Redis builds a script's functions anew on every call, so a batch of these ends before the rest.

-- The newest member of such a window: time, units, used, max, generation, and from that time the
-- distances back to the oldest entry and on to the key's expiry. Lua's cost grows with every byte.
local BRIEF = '>I6HHHIII'
local BRIEF_SIZE, EXACT_UP_TO = struct.size(BRIEF), 1000
local nowScore = '-' .. nowText

function shortcut(first, last, terms)
  local window, max, cost, following = terms.window, terms.max, terms.cost, terms.following
  local fitsBrief = max <= EXACT_UP_TO and window <= 2 ^ 30 and terms.held == 0
  if terms.kind ~= 's' or not fitsBrief or cost == 0 or struct.isText then return false end
  local KEYS, call, try, pack, unpackRecord = KEYS, redis.call, redis.pcall, struct.pack, struct.unpack
  local lifeText
  for k = first, last, terms.span do
    local key = KEYS[k]
    local members = try('ZRANGE', key, '0', '0')
    local newest, simple, used, generation, age, life = members[1], false, cost, nil, 0, 0
    if not newest then
      simple, generation = not members.err, newGeneration(k)
    elseif #newest == BRIEF_SIZE then
      local time, units, _
      time, units, used, _, generation, age, life = unpackRecord(BRIEF, newest)
      local gap = now - time
      simple, used, age, life = gap > 0 and units > 0, used + cost, age + gap, life - gap
    end
    if not (simple and used <= max and age < window
      and (not following or shortcut(k + 1, k + 1, following)))
    then
      -- The full step takes over, and need not read again.
      terms.members = members
      return false
    end

    local renewing = life < window
    if renewing then life = window + math.ceil(window * SLACK) end
    local added = pack(BRIEF, now, cost, used, max, generation, age, life)
    call('ZADD', key, nowScore, added)
    if renewing then
      lifeText = lifeText or string.format('%d', life + extraLife)
      call('PEXPIRE', key, lifeText)
    end
    reply[k] = added
  end
  return true
end

if verb == 'decide' and argument == 1 and shortcut(1, lastKey, terms) and lastKey == #KEYS then
  return table.concat(reply)
end
