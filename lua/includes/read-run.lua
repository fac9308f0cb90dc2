--[[
  Reads the run that starts at ARGV[position] and KEYS[firstKey]. A run is a series of operations
  that differ only in their keys. Returns their number, the like calls that each of them stands for,
  and their claims.

  A run starts with '<operations> <claims in each> <calls>'. The last run may start with '' instead,
  which stands for single calls on all remaining keys. One argument for each claim follows:

    '<algorithm> <window> <max> <cost>'
    and, unless they have the defaults below,
    ' <capacity> <need> <held> <blockMs> <shadow> <onGrid> <sameAs>'
    and, for a calendar window,
    ' <start of the period> <end of the period> <end of the next period>'
    or, for a billing period, which need not hold the time of the script,
    ' <start as given> <end as given>'

  `Quota` in src/core/model/rule.ts explains these fields. A flag is 0 or 1. `sameAs` is the
  position of an earlier claim of the operation that has the same counter, or 0.
]]
local function readRun(position, firstKey)
  local operations, count, calls = nil, #ARGV - position, 1
  if ARGV[position] ~= '' then
    operations, count, calls = string.match(ARGV[position], '(%d+) (%d+) (%d+)')
  end
  local claims = {}
  for i = 1, count do
    local kind, window, max, cost, rest =
      string.match(ARGV[position + i], '^(.) (%d+) (%d+) (%d+)(.*)')
    max, cost = max + 0.0, cost + 0.0
    local claim = {
      algorithm = algorithms[kind], window = window + 0.0, max = max, cost = cost,
      capacity = max, need = cost, held = 0, blockMs = 0,
      -- Each operation of the run loads its key into this table. An algorithm adds its own fields.
      counter = {
        key = '', keyIndex = 0, changed = false, used = 0, pending = 0, max = 0, blockedUntil = 0,
        expiresAt = 0, generation = 0,
      },
    }
    if rest ~= '' then
      local capacity, need, held, blockMs, shadow, onGrid, sameAs, period =
        string.match(rest, '^ (%d+) (%d+) (%d+) (%d+) (.) (.) (%d+)(.*)')
      claim.capacity, claim.need, claim.held = capacity + 0.0, need + 0.0, held + 0.0
      claim.blockMs, claim.shadow, claim.onGrid = blockMs + 0.0, shadow == '1', onGrid == '1'
      if sameAs ~= '0' then claim.counter = claims[tonumber(sameAs)].counter end
      if period ~= '' then
        local startsAt, endsAt, nextEndsAt = string.match(period, '(%S+) (%S+) ?(%S*)')
        claim.period = { startsAt = startsAt + 0.0, endsAt = endsAt + 0.0 }
        if nextEndsAt ~= '' then claim.period.nextEndsAt = nextEndsAt + 0.0 end
      end
    end
    claims[i] = claim
  end
  return operations or (#KEYS - firstKey + 1) / count, calls + 0, claims
end
