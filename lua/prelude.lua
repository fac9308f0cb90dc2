-- Reads what src/redis/request.ts writes. src/redis/scripts.ts joins the files into a script.
--
-- KEYS     the counter of every claim, in order
-- ARGV[1]  a random number, from which new counters take their generation. Unless Redis's own time
--          is to be used, ' <time> <extra life for keys>' follows.
-- then, for each run of like operations, '<verb> <keys> <claims in each> <argument>', or '' for single
--          decisions up to the end; and the terms of those claims:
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

local seed, nowText, extraLife = tonumber(ARGV[1]), nil, 0
if seed then
  local time = redis.call('TIME')
  nowText = time[1] .. string.sub('00000' .. time[2], -6, -4)
else
  seed, nowText, extraLife = string.match(ARGV[1], '(%d+) (%S+) (%d+)')
end
local now = nowText + 0.0

-- A generation lasts while a counter holds units, so a receipt from another one finds nothing.
local function newGeneration(k)
  return seed + 0.0 + k
end

-- A key lives this share of a window longer than it needs, so that most decisions need not renew it.
local SLACK = 0.25

local reply = {}

-- The run that starts at ARGV[at]: its verb and argument, the terms of its first claim, which lead
-- to those `following`, and its last key.
local function readRun(at)
  local ARGV, match = ARGV, string.match
  local verb, keys, claims, argument, terms = 'decide', #KEYS - #reply, #ARGV - at, 1, nil
  if ARGV[at] ~= '' then
    verb, keys, claims, argument = match(ARGV[at], '(%S+) (%d+) (%d+) (.*)')
    claims, argument = tonumber(claims), tonumber(argument) or argument
  end
  for i = at + claims, at + 1, -1 do
    local kind, window, max, cost, unusual = match(ARGV[i], '^(.) (%d+) (%d+) (%d+)(.*)')
    max, cost = max + 0.0, cost + 0.0
    terms = {
      kind = kind, window = window + 0.0, max = max, cost = cost, capacity = max, held = 0,
      span = terms and terms.span + 1 or 1, following = terms,
    }
    if unusual ~= '' then
      local capacity, need, held, block, shadow = match(unusual, '(%d+) (%d+) (%d+) (%d+) (.)')
      terms.capacity, terms.need, terms.held, terms.block, terms.shadow =
        capacity + 0.0, need + 0.0, held + 0.0, block + 0.0, shadow == '1'
    end
  end
  return verb, argument, terms, #reply + keys
end

local runAt = 2
-- The argument of a decision is its number of like calls.
local verb, argument, terms, lastKey = readRun(runAt)

-- shortcut(first, last, terms) admits single calls on these keys for as long as that is simple.
-- It returns true if it reached the end.
local shortcut
