-- Reads a counter as release 0.1.0 stored it, so that it can be carried over. The counter itself
-- stays, since instances of that release may still run, and it expires.
--
-- KEYS     the counter, and a marker. Release 0.2.0 puts the id of a process there when it carries
--          the counter over, and leaves the counter alone if it finds another text.
-- ARGV     the counter's kind: 's', 't' or 'f'
-- Reply    nothing if the counter is gone or unreadable. Otherwise its life, its max and the end of
--          its block, followed, unless release 0.2.0 took it, by pairs of a time and an amount:
--            's'  each entry's time and units, the oldest first
--            't'  the time of the last change, and the debt then, in units times the window
--            'f'  the end of the window, and its units
local counter, marker, kind = KEYS[1], KEYS[2], ARGV[1]
local TAKEN = 'taken'

-- The newest member of a log has one of the first two forms, and holds the state of the counter.
local BRIEF, FULL, ENTRY = '>I6HHHIII', '>I6I6I6I6I6II6I6I6I6', '>I6I6I6'
local BUCKET, FIXED = '>ddddddddd', '>ddddddd'

local function readLog()
  local members = redis.pcall('ZREVRANGE', counter, '0', '-1')
  local newest, numbers = members[#members], nil
  if newest and #newest == struct.size(BRIEF) then
    local _, _, _, max = struct.unpack(BRIEF, newest)
    numbers = { max, 0 }
  elseif newest and #newest == struct.size(FULL) then
    local _, _, _, _, max, _, _, _, _, blockedUntil = struct.unpack(FULL, newest)
    numbers = { max, blockedUntil }
  else
    return {}
  end
  for _, member in ipairs(members) do
    local time, units = struct.unpack(#member == struct.size(BRIEF) and BRIEF or ENTRY, member)
    table.insert(numbers, time)
    table.insert(numbers, units)
  end
  return numbers
end

local function readRecord()
  local record = redis.pcall('GET', counter)
  if type(record) ~= 'string' then return {} end
  if kind == 't' and #record == struct.size(BUCKET) then
    local time, debt, _, rate, _, _, blockedUntil = struct.unpack(BUCKET, record)
    return { rate, blockedUntil, time, debt }
  elseif kind == 'f' and #record == struct.size(FIXED) then
    local endsAt, used, _, max, blockedUntil = struct.unpack(FIXED, record)
    return { max, blockedUntil, endsAt, used }
  end
  return {}
end

local lifeMs = redis.call('PTTL', counter)
if lifeMs <= 0 then return {} end

local reply = kind == 's' and readLog() or readRecord()
if #reply == 0 then return reply end
if (redis.call('GET', marker) or TAKEN) == TAKEN then
  redis.call('SET', marker, TAKEN, 'PX', string.format('%.0f', lifeMs))
else
  reply = { reply[1], reply[2] }
end
table.insert(reply, 1, lifeMs)
for i, number in ipairs(reply) do
  reply[i] = string.format('%.0f', number)
end
return reply
