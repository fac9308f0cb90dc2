-- Stores the keys that the operator page has shown under their ids, or without arguments reads one.
-- KEYS[2..]  one for each id
-- ARGV       their life in milliseconds, then the stored key of each id
if #ARGV == 0 then return redis.call('GET', KEYS[2]) end
for i = 2, #KEYS do
  redis.call('SET', KEYS[i], ARGV[i], 'PX', ARGV[1])
end
return 1
