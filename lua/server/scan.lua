-- Runs SCAN behind a proxy that does not know that command.
--
-- KEYS[1]  picks the shard, and is not touched
-- ARGV     the arguments of SCAN
-- Reply    that of SCAN

return redis.call('SCAN', unpack(ARGV))
