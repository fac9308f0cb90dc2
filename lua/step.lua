-- What the algorithms share.
--
-- An algorithm is one function, `step(k, terms)`, that takes the counter `KEYS[k]` through these:
--   1. read it, and let go of the units that have left by `now`
--   2. if `receipt` is one of its charges, change that charge
--   3. ask `judge` what to do, unless the claim plainly fits (`plainUpTo`); nothing but a
--      receipt's change is written before that is known
--   4. charge, write and `report`
-- The counter lives in local variables throughout, since tables would double the cost of a step.

local call, try, ceil, KEYS = redis.call, redis.pcall, math.ceil, KEYS
local pack, unpackRecord = struct.pack, struct.unpack
local NONE = -1
local algorithms = {}

-- Set by the driver: judge(k, terms, used, pending, blockedUntil, found) returns the units to charge
-- (nil: stop here), the held part of them, the units that must leave before the claim fits (NONE:
-- it never will), and the new blockedUntil.
local judge, receipt

-- The calls that the current operation admits; NONE if a key is not a counter.
local admitted
-- While an operation takes several passes: the mark of each key's first report.
local marks
-- Log entries read so far. The driver stops early rather than hold Redis for long.
local entriesRead = 0

-- The time until which to keep a key; nil to delete it.
local function expiryOf(terms, drainedAt, blockedUntil, expiresAt)
  if blockedUntil > drainedAt then drainedAt = blockedUntil end
  if drainedAt <= now then return nil end
  if drainedAt <= expiresAt then return expiresAt end
  return math.min(drainedAt + ceil(terms.window * SLACK), now + 1e14)
end

-- Formatting a number is slow, and the new keys of a batch expire together.
local lastExpiry, lastLife
local function expire(key, expiry)
  if expiry ~= lastExpiry then
    lastExpiry, lastLife = expiry, string.format('%.0f', expiry - now + extraLife)
  end
  call('PEXPIRE', key, lastLife)
end

-- Writes a counter that is one record. SETRANGE leaves its expiry as it is.
local function keep(key, expiresAt, expiry, record)
  if not expiry then return call('DEL', key) end
  call('SETRANGE', key, '0', record)
  if expiry ~= expiresAt then expire(key, expiry) end
end

local function report(k, room, reset, wait, blockedUntil, mark, generation, max)
  if marks then
    mark = marks[k] or mark
    marks[k] = mark
  end
  -- A negative first number tells these from the shortcut's report, and from each other.
  if admitted == 1 and wait == 0 and blockedUntil == 0 and room >= 0 then
    reply[k] = pack('>dddd', -2 - room, reset, mark, generation)
  else
    reply[k] =
      pack('>ddddddddd', -1, room, reset, mark, generation, admitted, wait, blockedUntil - now, max)
  end
end

-- For a key that holds something else. The other claims of its operation are left alone.
local function reject(k, terms)
  admitted = NONE
  for unread = k, k + terms.span - 1 do
    report(unread, 0, 0, 0, 0, NONE, 0, 0)
  end
end
