--[[
  A bucket that refills continuously. The twin is src/memory/token-bucket.ts.

  Amounts are in units times the window, which keeps them whole numbers: a unit costs `window`, and
  each millisecond refills `max`. A counter is a string of nine doubles:

    time      The time up to which the bucket has been refilled.
    debt      The amount that is missing from a full bucket.
    refilled  The amount that has flowed back since the bucket was last full.
    rate      The amount that flows back each millisecond.
    pending, max, blockedUntil, expiresAt and generation, as in every counter.
]]
--- @include "includes/constants"

local RECORD = '>ddddddddd'
local RECORD_SIZE = struct.size(RECORD)

-- `advance` works out `used`.
local function load(counter, key)
  local record = tryCall('GET', key)
  local time, debt, refilled, rate = 0, 0, 0, 0
  local pending, max, blockedUntil, expiresAt, generation = 0, 0, 0, 0, 0
  if record then
    -- An error reply is a table, whose length is 0.
    if #record ~= RECORD_SIZE then return record.err or WRONG_TYPE end
    time, debt, refilled, rate, pending, max, blockedUntil, expiresAt, generation =
      unpackRecord(RECORD, record)
  end
  counter.time, counter.debt, counter.refilled, counter.rate = time, debt, refilled, rate
  counter.pending, counter.max = pending, max
  counter.blockedUntil, counter.expiresAt, counter.generation = blockedUntil, expiresAt, generation
end

-- SETRANGE, unlike SET, leaves the key's expiry as it is.
local function write(counter)
  call('SETRANGE', counter.key, '0', pack(RECORD, counter.time, counter.debt,
    counter.refilled, counter.rate, counter.pending, counter.max, counter.blockedUntil,
    counter.expiresAt, counter.generation))
end

local function setDebt(counter, claim, debt)
  counter.debt, counter.used = debt, math.ceil(debt / claim.window)
  if debt == 0 then counter.pending = 0 end
end

local function advance(counter, claim, now)
  local elapsed, refill = now - counter.time, 0
  if elapsed > 0 then
    refill = elapsed * counter.rate
    if refill > counter.debt then refill = counter.debt end
    counter.time, counter.refilled = now, counter.refilled + refill
  elseif elapsed < -CLOCK_TOLERANCE_MS then
    -- The clock has stepped back, so the bucket and its block go on from the new time.
    counter.blockedUntil = math.max(0, counter.blockedUntil + elapsed)
    counter.time, counter.expiresAt, counter.changed = now, 0, true
  end
  setDebt(counter, claim, counter.debt - refill)
end

-- Past time has refilled at the old rate. A higher `max` sets the rate from now on. A lower one
-- waits for a call that fits, since at its rate the debt of a larger bucket could last for hours.
local function adopt(counter, claim)
  if claim.max == counter.rate or claim.max == 0 or counter.debt == 0 then return end
  if claim.max > counter.rate or counter.used + claim.need <= claim.capacity then
    counter.rate, counter.changed = claim.max, true
  end
end

-- The id of a charge is the amount that had flowed back before it.
local function charge(counter, claim, time, units, held)
  if counter.debt == 0 then
    counter.time, counter.refilled, counter.rate = time, 0, claim.max > 0 and claim.max or 1
  end
  counter.pending = counter.pending + held
  setDebt(counter, claim, counter.debt + units * claim.window)
  return counter.refilled
end

local function timeUntilFree(counter, claim, now, units)
  if counter.debt == 0 then return 0 end
  local amount = counter.debt - (counter.used - units) * claim.window
  return counter.time - now + math.ceil(amount / counter.rate)
end

local function keptUntil(counter)
  return counter.used > 0 and counter.time + math.ceil(counter.debt / counter.rate) or 0
end

algorithms.t = {
  load = load, write = write, advance = advance, adopt = adopt, charge = charge,
  timeUntilFree = timeUntilFree, keptUntil = keptUntil,
}
