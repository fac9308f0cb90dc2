-- Reads INFO. As a script, it passes proxies that do not know that command.
--
-- KEYS[1]  picks the shard, and is not touched
-- Reply    the text of the sections that the server is willing to tell

local sections = {}
for _, name in ipairs({ 'server', 'memory', 'cluster' }) do
  local text = redis.pcall('INFO', name)
  if type(text) == 'string' then sections[#sections + 1] = text end
end
return table.concat(sections, '\n')
