-- Fails unless Redis takes writes and permits every command of the other scripts.
-- KEYS[1] is a scratch key.
local call, key = redis.call, KEYS[1]
-- A full Redis refuses only the first write of a script, and only one that needs memory.
call('SETRANGE', key, '0', 'x')
call('PEXPIRE', key, '1000')
call('GET', key)
call('DEL', key)
call('ZADD', key, '0', 'x')
call('ZRANGE', key, '0', '0')
call('ZREVRANGE', key, '0', '0')
call('ZRANGEBYSCORE', key, '0', '0')
call('ZREMRANGEBYRANK', key, '1', '1')
call('ZREM', key, 'x')
call('HSET', key, 'x', 'x')
call('HGET', key, 'x')
call('HDEL', key, 'x')
call('DEL', key)
call('TIME')
return 1
