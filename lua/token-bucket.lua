-- One record. Amounts are in units times `window`, which keeps them whole: a unit costs `window`,
-- and every millisecond refills `max`. `debt` is what is missing from a full bucket, and
-- `refilled` is all that has flowed back since it was last full.
do
  local RECORD = '>ddddddddd'
  local SIZE = struct.size(RECORD)

  function algorithms.t(k, terms)
    local key, window = KEYS[k], terms.window
    local record = try('GET', key)
    local time, debt, refilled, wasRate, pending, max, wasBlockedUntil, expiresAt, generation
    if not record then
      time, debt, refilled, wasRate, pending, max, wasBlockedUntil, expiresAt, generation =
        0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    elseif #record == SIZE then
      time, debt, refilled, wasRate, pending, max, wasBlockedUntil, expiresAt, generation =
        unpackRecord(RECORD, record)
    else
      return reject(k, terms)
    end

    if now > time then
      local refill = (now - time) * wasRate
      if refill > debt then refill = debt end
      time, debt, refilled = now, debt - refill, refilled + refill
    end
    local rate, used, mark = wasRate, ceil(debt / window), NONE
    if debt == 0 then pending = 0.0 end
    -- Past time refills at the rate that was in force; a decision with another `max` sets the next.
    if terms.max ~= rate and terms.deciding and terms.max > 0 and debt > 0 then rate = terms.max end

    local found = receipt and debt > 0 and receipt.generation == generation and receipt.mark ~= NONE
    if found then
      local unrefilled = math.max(0.0, terms.cost * window - (refilled - receipt.mark))
      debt = math.max(0.0, debt + math.max(receipt.change * window, -unrefilled))
      used = ceil(debt / window)
      pending = debt > 0 and math.max(0.0, pending - terms.held) or 0.0
    end

    local charge, chargeHeld, excess, blockedUntil = terms.cost, 0, 0, wasBlockedUntil
    if used > terms.plainUpTo or blockedUntil > 0 or admitted ~= 1 then
      charge, chargeHeld, excess, blockedUntil = judge(k, terms, used, pending, blockedUntil, found)
      if not charge then return end
    end

    if charge > 0 then
      max = terms.max
      if debt == 0 then time, refilled, rate, generation = now, 0.0, max, newGeneration(k) end
      mark, debt, pending = refilled, debt + charge * window, pending + chargeHeld
      used = ceil(debt / window)
    end

    if charge > 0 or found or rate ~= wasRate or blockedUntil ~= wasBlockedUntil then
      local expiry = expiryOf(terms, debt > 0 and time + ceil(debt / rate) or 0, blockedUntil, expiresAt)
      keep(key, expiresAt, expiry, expiry
        and pack(RECORD, time, debt, refilled, rate, pending, max, blockedUntil, expiry, generation))
    end

    local reset, wait = 0, excess
    if debt > 0 then
      reset = time - now + ceil((debt - (used - 1) * window) / rate)
      if excess > 0 then wait = time - now + ceil((debt - (used - excess) * window) / rate) end
    end
    report(k, terms.capacity - used, reset, wait, blockedUntil, mark, generation, max)
  end
end
