-- Defines `now` in epoch milliseconds, `seed` and `extraLifeMs`.
--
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
