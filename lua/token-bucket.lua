-- One record. Amounts are in units times `window`, which keeps them whole: a unit costs `window`,
-- and every millisecond refills `max`. `debt` is what is missing from a full bucket, and
-- `refilled` is all that has flowed back since it was last full.
do
  local RECORD = '>ddddddddd'
  -- Amounts can outgrow what an integer reply carries exactly.
  local MAX_REPLY = 1e15

  local function load(key)
    local record = call('GET', key)
    local time, debt, refilled, rate, pending, max, blockedUntil, expiresAt, generation, stop =
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, nil
    if record then
      time, debt, refilled, rate, pending, max, blockedUntil, expiresAt, generation, stop =
        unpackRecord(RECORD, record)
      if stop ~= #record + 1 then error('not a rate-limit counter') end
    end
    return {
      key = key, time = time, debt = debt, refilled = refilled, rate = rate, used = 0.0,
      pending = pending, max = max, blockedUntil = blockedUntil, expiresAt = expiresAt,
      generation = generation, changed = false,
    }
  end

  -- SETRANGE keeps the expiry.
  local function save(c)
    call('SETRANGE', c.key, '0', pack(RECORD, c.time, c.debt, c.refilled, c.rate, c.pending, c.max,
      c.blockedUntil, c.expiresAt, c.generation))
  end

  local function setDebt(c, terms, debt)
    c.debt, c.used = debt, ceil(debt / terms.window) + 0.0
    if debt == 0 then c.pending = 0.0 end
  end

  -- Past time refills at the rate that was in force; a call with another `max` sets the next.
  local function refresh(c, terms, deciding)
    local refill = 0.0
    if now > c.time then
      refill = (now - c.time) * c.rate
      if refill > c.debt then refill = c.debt end
      c.time, c.refilled = now, c.refilled + refill
    end
    setDebt(c, terms, c.debt - refill)
    if deciding and c.used > 0 and terms.max > 0 and c.rate ~= terms.max then
      c.rate, c.changed = terms.max, true
    end
  end

  local function wait(c, terms, excess)
    local delay = c.time - now + ceil((c.debt - (c.used - excess) * terms.window) / c.rate)
    return delay < MAX_REPLY and delay or MAX_REPLY
  end

  local function reset(c, terms)
    return c.used > 0 and wait(c, terms, 1) or 0
  end

  local function charge(c, terms, units, held)
    if c.used == 0 then c.time, c.refilled, c.rate = now, 0.0, terms.max end
    c.pending = c.pending + held
    setDebt(c, terms, c.debt + units * terms.window)
    return c.refilled < MAX_REPLY and c.refilled or text(c.refilled)
  end

  local function amend(c, terms, refilledThen, charged, change, held)
    local unrefilled = math.max(0.0, charged * terms.window - (c.refilled - refilledThen))
    c.pending = math.max(0.0, c.pending - held)
    setDebt(c, terms, math.max(0.0, c.debt + math.max(change * terms.window, -unrefilled)))
    return true
  end

  local function drainedAt(c)
    return c.time + ceil(c.debt / c.rate)
  end

  algorithms.t = {
    load = load, refresh = refresh, wait = wait, reset = reset, charge = charge, amend = amend,
    drainedAt = drainedAt, save = save,
  }
end
