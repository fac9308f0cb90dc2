-- Publishes how declared rules treat their keys. The revision changes only if a format does.
--
-- KEYS[1]  a hash with the field 'revision', and a field 'rule <name>' for each rule
-- ARGV     a new revision, then a field and its value for each rule
-- Reply    the fields that held another format before
local formats, replaced = KEYS[1], {}
for i = 2, #ARGV, 2 do
  local known = redis.call('HGET', formats, ARGV[i])
  if known ~= ARGV[i + 1] then
    redis.call('HSET', formats, 'revision', ARGV[1], ARGV[i], ARGV[i + 1])
    if known then replaced[#replaced + 1] = ARGV[i] end
  end
end
return replaced
