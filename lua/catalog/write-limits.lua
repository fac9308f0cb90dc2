-- Stores one list of limits as the newest in a key's index.
--
-- KEYS[1]  the index: a hash whose values are '<sequence number> <list>'
-- ARGV     the list's id, the list, the milliseconds for which to keep it, the most lists to keep
local index, id, list, lifeMs, mostLists = KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

local fields = redis.call('HGETALL', index)
local newest, oldest, oldestId, others = 0, nil, nil, 0
for i = 1, #fields, 2 do
  local sequence = tonumber(string.match(fields[i + 1], '^%d+')) or 0
  newest = math.max(newest, sequence)
  if fields[i] ~= id then
    others = others + 1
    if not oldest or sequence < oldest then oldest, oldestId = sequence, fields[i] end
  end
end

redis.call('HSET', index, id, string.format('%.0f ', newest + 1.0) .. list)
if others >= mostLists then redis.call('HDEL', index, oldestId) end
if redis.call('PTTL', index) < tonumber(lifeMs) then redis.call('PEXPIRE', index, lifeMs) end
return 1
