-- Changes one field of the overrides hash, and with it the revision that instances watch.
-- KEYS[1]  the hash
-- ARGV     field, value ('' removes it), new revision, and optionally the value it must still have
local key, field, value = KEYS[1], ARGV[1], ARGV[2]
if ARGV[4] and redis.call('HGET', key, field) ~= ARGV[4] then return 0 end
redis.call('HSET', key, 'revision', ARGV[3])
if value == '' then
  redis.call('HDEL', key, field)
else
  redis.call('HSET', key, field, value)
end
return 1
