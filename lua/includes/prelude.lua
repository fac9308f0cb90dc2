-- Sets the values that the other files read. None of them changes afterwards.

-- ioredis-mock has no `struct` and cannot carry binary strings, so its records are padded text.
-- Its integers have 32 bits, so every number that the scripts read is made a float with `+ 0.0`.
-- `INTEGER` is the format that prints a whole number.
local INTEGER = struct and '%d' or '%.0f'
local struct = struct
  or {
    size = function(format)
      return 30 * select(2, string.gsub(format, '%a', ''))
    end,
    pack = function(_, ...)
      return string.format(string.rep('%30.0f', select('#', ...)), ...)
    end,
    unpack = function(_, record)
      local fields = {}
      for field in string.gmatch(record, '%S+') do
        fields[#fields + 1] = field + 0.0
      end
      return unpack(fields)
    end,
  }
local call, tryCall, pack, unpackRecord = redis.call, redis.pcall, struct.pack, struct.unpack

-- ARGV[1] is '<seed>', a random number from which new counters take their generation.
-- A client with a clock of its own sends '<seed> <now> <extra life for keys, in ms>'.
local seed, now, extraLifeMs = ARGV[1], 0, 0
if string.find(seed, ' ', 1, true) then
  seed, now, extraLifeMs = string.match(seed, '(%d+) (%S+) (%d+)')
  now = now + 0.0
else
  local time = call('TIME')
  local fraction = time[2] / 1000
  now = time[1] * 1000 + (fraction - fraction % 1)
end
