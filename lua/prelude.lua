-- Reads a batch of operations. src/redis/scripts.ts joins this and the other files into a script.
--
-- KEYS     the counter of every claim, in order
-- ARGV[1]  the time, or '' for Redis's own
-- ARGV[2]  a random number, from which new counters take their generation
-- ARGV[3]  extra life for keys, under a clock that is not real time
-- then, for each run of like operations:
--          verb, operations, argument, claims in each, and the terms of those claims:
--          '<algorithm> <window> <max> <cost>', followed unless they are the usual ones by
--          ' <capacity> <need> <held> <block> <shadow>'
--
-- The reply is one string, with a report for each key. Operations missing from its end were not run.
-- Times are milliseconds. Every number is a float, since ioredis-mock's integers have 32 bits.

-- ioredis-mock has no `struct` and cannot carry binary strings: there, records are padded text.
local struct = struct
  or {
    isText = true,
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

local nowText = ARGV[1]
if nowText == '' then
  local time = redis.call('TIME')
  nowText = time[1] .. string.sub('00000' .. time[2], -6, -4)
end
local now = nowText + 0.0

local reply = {}

-- The run that starts at ARGV[at]: the terms of its first claim, which lead to those `following`,
-- its number of keys, and where the next run starts.
local function readRun(at)
  local ARGV = ARGV
  local claims, terms = ARGV[at + 3] + 0, nil
  for i = at + 3 + claims, at + 4, -1 do
    local kind, window, max, cost, unusual = string.match(ARGV[i], '^(.) (%d+) (%d+) (%d+)(.*)')
    max, cost = max + 0.0, cost + 0.0
    terms = {
      kind = kind, window = window + 0.0, max = max, cost = cost, capacity = max, held = 0,
      span = terms and terms.span + 1 or 1, following = terms,
    }
    if unusual ~= '' then
      local capacity, need, held, block, shadow = string.match(unusual, '(%d+) (%d+) (%d+) (%d+) (.)')
      terms.capacity, terms.need, terms.held, terms.block, terms.shadow =
        capacity + 0.0, need + 0.0, held + 0.0, block + 0.0, shadow == '1'
    end
  end
  return terms, ARGV[at + 1] * claims, at + 4 + claims
end

local runAt = 4
local terms, lastKey, nextRunAt = readRun(runAt)

-- shortcut(first, last, terms) admits single calls on these keys for as long as that is simple.
-- It returns true if it reached the end.
local shortcut
