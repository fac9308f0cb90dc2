-- Adds to one tally of the operator page's statistics, or without counts reads it.
-- KEYS[2]  the tally, a sorted set
-- ARGV     its capacity, its life in milliseconds, then pairs of member and count
local key = KEYS[2]
if #ARGV <= 2 then return redis.call('ZRANGE', key, '0', '-1', 'WITHSCORES') end
for i = 3, #ARGV, 2 do
  redis.call('ZINCRBY', key, ARGV[i + 1], ARGV[i])
end
local excess = redis.call('ZCARD', key) - ARGV[1]
if excess > 0 then redis.call('ZREMRANGEBYRANK', key, '0', string.format('%.0f', excess - 1)) end
redis.call('PEXPIRE', key, ARGV[2])
return 1
