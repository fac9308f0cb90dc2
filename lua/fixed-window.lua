-- One record: the units used in the window that ends at `endsAt`. Windows are aligned to the epoch.
do
  local RECORD = '>ddddddd'
  local SIZE = struct.size(RECORD)

  function algorithms.f(k, terms)
    local key = KEYS[k]
    local record = try('GET', key)
    local endsAt, used, pending, max, wasBlockedUntil, expiresAt, generation
    if not record then
      used, max, wasBlockedUntil, expiresAt, generation = 0.0, 0.0, 0.0, 0.0, 0.0
    elseif #record == SIZE then
      endsAt, used, pending, max, wasBlockedUntil, expiresAt, generation = unpackRecord(RECORD, record)
    else
      return reject(k, terms)
    end

    if used == 0 or now >= endsAt then
      endsAt, used, pending = now - now % terms.window + terms.window, 0.0, 0.0
    end

    local found = receipt and used > 0 and receipt.generation == generation and receipt.mark ~= NONE
    if found then
      used, pending = math.max(0.0, used + receipt.change), math.max(0.0, pending - terms.held)
    end

    local charge, chargeHeld, excess, blockedUntil = terms.cost, 0, 0, wasBlockedUntil
    if used > terms.plainUpTo or blockedUntil > 0 or admitted ~= 1 then
      charge, chargeHeld, excess, blockedUntil = judge(k, terms, used, pending, blockedUntil, found)
      if not charge then return end
    end

    if charge > 0 then
      if used == 0 then generation = newGeneration(k) end
      used, pending, max = used + charge, pending + chargeHeld, terms.max
    end

    if charge > 0 or found or blockedUntil ~= wasBlockedUntil then
      local expiry = expiryOf(terms, used > 0 and endsAt or 0, blockedUntil, expiresAt)
      keep(key, expiresAt, expiry, expiry
        and pack(RECORD, endsAt, used, pending, max, blockedUntil, expiry, generation))
    end

    report(k, terms.capacity - used, endsAt - now, excess > 0 and endsAt - now or excess, blockedUntil,
      charge > 0 and 0 or NONE, generation, max)
  end
end
