-- A sorted set with one member for each instant at which units were admitted, scored by that time.
-- Every member starts with its own entry (time, units, held). The newest also carries the state of
-- the whole counter, so an ordinary decision is one ZRANGE and one ZADD.
do
  local ENTRY = '>I6I6I6'
  local MEMBER = '>I6I6I6I6I6I6I6I6I6I4'
  local EXACT_UP_TO = 1000

  local function load(key)
    local member = call('ZRANGE', key, '-1', '-1')[1]
    local time, units, held, oldest, used, pending, max, blockedUntil, expiresAt, generation, stop =
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, nil
    if member then
      time, units, held, oldest, used, pending, max, blockedUntil, expiresAt, generation, stop =
        unpackRecord(MEMBER, member)
      if stop ~= #member + 1 then error('not a rate-limit counter') end
    end
    return {
      key = key, member = member or false, time = time, units = units, held = held, oldest = oldest,
      used = used, pending = pending, max = max, blockedUntil = blockedUntil, expiresAt = expiresAt,
      generation = generation, changed = false, newestChanged = false,
    }
  end

  -- Adds before it removes: a set that is empty for a moment loses its expiry.
  local function replace(key, old, time, new)
    if new ~= old then
      call('ZADD', key, text(time), new)
      if old then call('ZREM', key, old) end
    end
  end

  local function save(c)
    replace(c.key, c.member, c.time, pack(MEMBER, c.time, c.units, c.held, c.oldest, c.used,
      c.pending, c.max, c.blockedUntil, c.expiresAt, c.generation))
  end

  -- Finds the first entry later than `after` at which the running sum reaches `sum`.
  -- Returns its time, then the number, units and held units of the entries before it.
  local function seek(c, after, sum)
    local passed, units, held, page = 0, 0.0, 0.0, 2
    while true do
      local members = call('ZRANGE', c.key, passed, passed + page - 1)
      entriesRead = entriesRead + #members
      for i = 1, page do
        local member = members[i]
        if not member or member == c.member then return c.time, passed, units, held end
        local time, entryUnits, entryHeld = unpackRecord(ENTRY, member)
        if time > after and units + entryUnits >= sum then return time, passed, units, held end
        passed, units, held = passed + 1, units + entryUnits, held + entryHeld
      end
      if page < 128 then page = page * 4 end
    end
  end

  local function refresh(c, terms)
    local cutoff = now - terms.window
    if c.used == 0 or c.oldest > cutoff then return end
    c.changed = true
    if c.time <= cutoff then
      entriesRead = entriesRead + math.min(c.used, EXACT_UP_TO) / 4
      call('DEL', c.key)
      c.member, c.units, c.held, c.used, c.pending, c.expiresAt = false, 0.0, 0.0, 0.0, 0.0, 0.0
    else
      local oldest, passed, units, held = seek(c, cutoff, 0)
      if passed > 0 then call('ZREMRANGEBYRANK', c.key, '0', passed - 1) end
      c.oldest, c.used, c.pending = oldest, c.used - units, c.pending - held
    end
  end

  local function wait(c, terms, excess)
    local time = c.oldest
    if excess > c.used - c.units then
      time = c.time
    elseif excess > 1 then
      time = seek(c, -1, excess)
    end
    return time + terms.window - now
  end

  local function reset(c, terms)
    return c.used > 0 and c.oldest + terms.window - now or 0
  end

  local function charge(c, terms, units, held)
    local time = now
    if terms.max > EXACT_UP_TO then
      local grid = ceil(terms.window / 1000)
      time = time + -time % grid
    end
    if c.used == 0 then
      c.time, c.oldest = time, time
    elseif time > c.time then
      -- A newest entry that was refunded in full is reused instead of kept.
      if c.units > 0 then
        if c.newestChanged then save(c) end
        c.member, c.units, c.held = false, 0.0, 0.0
      end
      c.time = time
    end
    c.units, c.held, c.newestChanged = c.units + units, c.held + held, true
    c.used, c.pending = c.used + units, c.pending + held
    return c.time
  end

  local function amend(c, _, time, _, change, held)
    if time == c.time then
      if c.units == 0 or c.units + change < 0 then return false end
      c.units, c.held, c.newestChanged = c.units + change, c.held - held, true
    else
      local member = call('ZRANGEBYSCORE', c.key, text(time), text(time))[1]
      if not member or member == c.member then return false end
      local _, units, entryHeld = unpackRecord(ENTRY, member)
      if units + change > 0 then
        replace(c.key, member, time, pack(ENTRY, time, units + change, entryHeld - held))
      else
        call('ZREM', c.key, member)
        if not c.member then c.expiresAt = 0.0 end
        if time == c.oldest then c.oldest = seek(c, -1, 0) end
      end
    end
    c.used, c.pending = c.used + change, c.pending - held
    return true
  end

  local function drainedAt(c, terms)
    return c.time + terms.window
  end

  algorithms.s = {
    load = load, refresh = refresh, wait = wait, reset = reset, charge = charge, amend = amend,
    drainedAt = drainedAt, save = save,
  }
end
