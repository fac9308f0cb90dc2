-- Gives the id of this server's data, and sets one if it has none.
--
-- KEYS[1]  a hash with the field 'id'
-- ARGV     a new id, and the milliseconds for which to keep the hash
-- Reply    the id

redis.call('HSETNX', KEYS[1], 'id', ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return redis.call('HGET', KEYS[1], 'id')
