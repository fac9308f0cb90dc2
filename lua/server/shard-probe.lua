-- Writes or deletes scratch keys, which shows whether they live on one shard.
--
-- KEYS     the scratch keys
-- ARGV[1]  'write' or 'delete'
-- Reply    the number of keys deleted

if ARGV[1] == 'delete' then return redis.call('DEL', unpack(KEYS)) end
for _, key in ipairs(KEYS) do
  redis.call('SETRANGE', key, '0', 'x')
  redis.call('PEXPIRE', key, '60000')
end
return 0
