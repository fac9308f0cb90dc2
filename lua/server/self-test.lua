-- Fails unless Redis takes writes, packs numbers as we expect, and permits every command that the
-- other scripts use.
--
-- KEYS[1]  a scratch key
-- Reply    1

--- @include "includes/check-struct"

local call, key = redis.call, KEYS[1]
checkStruct()

-- A full Redis refuses only the first write of a script, and only one that needs memory.
-- SET also replaces what a test that failed halfway has left.
call('SET', key, 'x')
call('SETRANGE', key, '0', 'x')
call('PEXPIRE', key, '1000')
call('PTTL', key)
call('GET', key)
call('DEL', key)

call('ZADD', key, '0', 'x')
call('ZCARD', key)
call('ZSCORE', key, 'x')
call('ZSCAN', key, '0')
call('ZRANGE', key, '0', '0')
call('ZREVRANGE', key, '0', '0')
call('ZRANGEBYSCORE', key, '0', '0')
call('ZREVRANGEBYSCORE', key, '0', '0')
call('ZREMRANGEBYRANK', key, '1', '1')
call('ZREM', key, 'x')
call('DEL', key)

call('HSET', key, 'x', 'x')
call('HSETNX', key, 'x', 'x')
call('HGET', key, 'x')
call('HGETALL', key)
call('HLEN', key)
call('HSCAN', key, '0')
call('HDEL', key, 'x')
call('UNLINK', key)

call('TIME')
return 1
