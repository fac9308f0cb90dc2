-- One record: the units used in the window that ends at `endsAt`. Windows are aligned to the epoch.
do
  local RECORD = '>ddddddd'

  local function load(key)
    local record = call('GET', key)
    local endsAt, used, pending, max, blockedUntil, expiresAt, generation, stop =
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, nil
    if record then
      endsAt, used, pending, max, blockedUntil, expiresAt, generation, stop =
        unpackRecord(RECORD, record)
      if stop ~= #record + 1 then error('not a rate-limit counter') end
    end
    return {
      key = key, endsAt = endsAt, used = used, pending = pending, max = max,
      blockedUntil = blockedUntil, expiresAt = expiresAt, generation = generation, changed = false,
    }
  end

  -- SETRANGE keeps the expiry.
  local function save(c)
    call('SETRANGE', c.key, '0', pack(RECORD, c.endsAt, c.used, c.pending, c.max, c.blockedUntil,
      c.expiresAt, c.generation))
  end

  local function refresh(c, terms)
    if c.used == 0 or now >= c.endsAt then
      c.endsAt, c.used, c.pending = now - now % terms.window + terms.window, 0.0, 0.0
    end
  end

  local function timeLeft(c)
    return c.endsAt - now
  end

  local function charge(c, _, units, held)
    c.used, c.pending = c.used + units, c.pending + held
    return 0
  end

  local function amend(c, _, _, _, change, held)
    c.used, c.pending = math.max(0.0, c.used + change), math.max(0.0, c.pending - held)
    return true
  end

  local function drainedAt(c)
    return c.endsAt
  end

  algorithms.f = {
    load = load, refresh = refresh, wait = timeLeft, reset = timeLeft, charge = charge,
    amend = amend, drainedAt = drainedAt, save = save,
  }
end
