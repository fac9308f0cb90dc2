-- A sorted set with one member for each instant at which units were admitted. Its score is minus
-- that time, since Redis inserts fastest at the front of a small set.
-- Every member holds its own entry (time, units, held). The newest also carries the state of the
-- whole counter, so an ordinary decision is one ZRANGE and one ZADD.
do
  -- ENTRY: time, units, held. FULL: those, used, max, generation, oldest, expiresAt, pending and
  -- blockedUntil. BRIEF (see sliding-shortcut.lua) takes its place wherever it can.
  local ENTRY, FULL = '>I6I6I6', '>I6I6I6I6I6II6I6I6I6'
  local scoredTime, score = now, nowScore

  -- Adds before it removes: a set that is empty for a moment loses its expiry.
  local function replace(key, old, time, new)
    if time ~= scoredTime then scoredTime, score = time, string.format('-%.0f', time) end
    call('ZADD', key, score, new)
    if old and old ~= new then call('ZREM', key, old) end
  end

  local function entryOf(member)
    if #member ~= BRIEF_SIZE then return unpackRecord(ENTRY, member) end
    local time, units = unpackRecord('>I6H', member)
    return time, units, 0.0
  end

  -- From the `passed` oldest entries on, finds the first that is later than `after` and brings the
  -- running sum to `sum`. Returns its time (nil for `newest`), and the number, units and held units
  -- of the entries before it.
  local function seek(key, newest, passed, after, sum)
    local units, held, page = 0.0, 0.0, 2
    while true do
      local members = call('ZREVRANGE', key, passed, passed + page - 1)
      entriesRead = entriesRead + #members
      for i = 1, page do
        local member = members[i]
        if not member or member == newest then return nil, passed, units, held end
        local time, entryUnits, entryHeld = entryOf(member)
        if time > after and units + entryUnits >= sum then return time, passed, units, held end
        passed, units, held = passed + 1, units + entryUnits, held + entryHeld
      end
      if page < 128 then page = page * 4 end
    end
  end

  -- Changes the receipt's entry, which is not the newest. Returns its units; nil if it is not there.
  local function amendOlder(key, newest, held)
    local markScore = string.format('-%.0f', receipt.mark)
    local member = call('ZRANGEBYSCORE', key, markScore, markScore)[1]
    if not member or member == newest then return nil end
    local time, units, entryHeld = entryOf(member)
    units = units + receipt.change
    if units > 0 then
      replace(key, member, time, pack(ENTRY, time, units, entryHeld - held))
    else
      call('ZREM', key, member)
    end
    return units
  end

  function algorithms.s(k, terms)
    local key, window = KEYS[k], terms.window
    local members = terms.members or try('ZRANGE', key, '0', '0')
    terms.members = false
    local newest = members[1]
    local held, pending, wasBlockedUntil = 0.0, 0.0, 0.0
    local time, units, used, max, generation, oldest, expiresAt
    if newest and #newest == BRIEF_SIZE then
      time, units, used, max, generation, oldest, expiresAt = unpackRecord(BRIEF, newest)
      oldest, expiresAt = time - oldest, time + expiresAt
    elseif newest and #newest == struct.size(FULL) then
      time, units, held, used, max, generation, oldest, expiresAt, pending, wasBlockedUntil =
        unpackRecord(FULL, newest)
    elseif newest or members.err then
      return reject(k, terms)
    else
      time, units, used, max, generation, oldest, expiresAt = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    end

    -- `expired` counts the oldest members to remove; NONE stands for all but the newest.
    local expired, found, mark = 0, false, NONE
    if oldest <= now - window and used > 0 then
      if time <= now - window then
        entriesRead = entriesRead + math.min(used, 1000) / 4
        expired, units, held, used, pending = NONE, 0.0, 0.0, 0.0, 0.0
      else
        local goneUnits, goneHeld
        oldest, expired, goneUnits, goneHeld = seek(key, newest, 0, now - window, 0)
        oldest, used, pending = oldest or time, used - goneUnits, pending - goneHeld
      end
    end

    if receipt and used > 0 and receipt.generation == generation and receipt.mark >= oldest then
      if receipt.mark ~= time then
        found = amendOlder(key, newest, terms.held)
        if found and found <= 0 then oldest = seek(key, newest, expired, NONE, 0) or time end
      elseif units > 0 and units + receipt.change >= 0 then
        found, units, held = true, units + receipt.change, held - terms.held
      end
      if found then used, pending = used + receipt.change, pending - terms.held end
    end

    local charge, chargeHeld, excess, blockedUntil = terms.cost, 0, 0, wasBlockedUntil
    if used > terms.plainUpTo or blockedUntil > 0 or admitted ~= 1 then
      charge, chargeHeld, excess, blockedUntil = judge(k, terms, used, pending, blockedUntil, found)
      if not charge then return end
    end

    if charge > 0 then
      mark, max = now, terms.max
      if max > EXACT_UP_TO then mark = now + -now % ceil(window / 1000) end
      if used == 0 then
        oldest, generation = mark, newGeneration(k)
      elseif mark <= time then
        mark = time
      -- A newest entry that was refunded in full is reused instead of kept.
      elseif units > 0 then
        if found then replace(key, newest, time, pack(ENTRY, time, units, held)) end
        newest, units, held = nil, 0.0, 0.0
      end
      time, units, held = mark, units + charge, held + chargeHeld
      used, pending = used + charge, pending + chargeHeld
    end

    if charge > 0 or found or expired ~= 0 or blockedUntil ~= wasBlockedUntil then
      local expiry = expiresAt
      if time + window > expiry or used == 0 or blockedUntil > 0 then
        expiry = expiryOf(terms, used > 0 and time + window or 0, blockedUntil, expiry)
      end
      if expiry then
        local member = pending + blockedUntil == 0 and used + max < 65536 and expiry - oldest < 2 ^ 32
          and pack(BRIEF, time, units, used, max, generation, time - oldest, expiry - time)
          or pack(FULL, time, units, held, used, max, generation, oldest, expiry, pending, blockedUntil)
        replace(key, newest, time, member)
        newest = member
        if expired ~= 0 then call('ZREMRANGEBYRANK', key, expired == NONE and '1' or -expired, '-1') end
        if expiry ~= expiresAt then expire(key, expiry) end
      else
        call('DEL', key)
      end
    end

    local wait = excess
    if excess > 0 then
      local freedAt = oldest
      if excess > used - units then
        freedAt = time
      elseif excess > 1 then
        freedAt = seek(key, newest, 0, NONE, excess) or time
      end
      wait = freedAt + window - now
    end
    report(k, terms.capacity - used, used > 0 and oldest + window - now or 0, wait, blockedUntil,
      mark, generation, max)
  end
end
