-- Goes before change.lua, and makes its changes one step with a record of the spellings that they
-- carry over. So they apply once, however often they are sent and wherever a process is killed.
--
-- KEYS     a hash with a field for each spelling that is carried over; then the keys of change.lua
-- ARGV     the number of fields that the client has seen in it, the milliseconds for which to keep
--          it, the number of spellings, the spellings; then the arguments of change.lua
-- Reply    0 if the hash has changed since the client read it, or else that of change.lua

if redis.call('HLEN', KEYS[1]) ~= tonumber(ARGV[1]) then return 0 end
local changeKeys, changeArgs = {}, {}
do
  local lastSpelling = 3 + tonumber(ARGV[3])
  for i = 4, lastSpelling do
    redis.call('HSET', KEYS[1], ARGV[i], '1')
  end
  if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
  for i = 2, #KEYS do
    changeKeys[i - 1] = KEYS[i]
  end
  for i = lastSpelling + 1, #ARGV do
    changeArgs[i - lastSpelling] = ARGV[i]
  end
end
local KEYS, ARGV = changeKeys, changeArgs
