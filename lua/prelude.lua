-- What the algorithms share. A script is this file, the algorithms it needs, and the driver.
--
-- Times are milliseconds. Every number is a float, since ioredis-mock's integers have 32 bits.
-- An algorithm is a table of functions over a counter:
--   load(key)                                  the stored counter, or an empty one; writes nothing
--   refresh(counter, terms)                    brings it up to `now`
--   wait(counter, terms, excess)               time until `excess` of its units have left
--   reset(counter, terms)                      time until the next unit leaves
--   charge(counter, terms, units, held)        returns the mark that finds this charge again
--   amend(counter, terms, mark, charged, change, held)   false if the charge has already left
--   drainedAt(counter, terms)                  when the last unit leaves
--   save(counter)

local call, ceil = redis.call, math.ceil
local algorithms = {}

-- ioredis-mock has no `struct` and cannot carry binary strings: there, records are padded text.
local struct = struct
  or {
    pack = function(_, ...)
      return string.format(string.rep('%30.0f', select('#', ...)), ...)
    end,
    unpack = function(_, record)
      local fields = {}
      for field in string.gmatch(record, '%S+') do
        fields[#fields + 1] = field + 0.0
      end
      fields[#fields + 1] = #record + 1
      return unpack(fields)
    end,
  }
local pack, unpackRecord = struct.pack, struct.unpack

local now = ARGV[1]
if now == '' then
  local time = call('TIME')
  now = time[1] * 1000.0 + (time[2] - time[2] % 1000) / 1000
else
  now = now + 0.0
end

-- Log entries read so far. The driver stops early rather than hold Redis for long.
local entriesRead = 0

-- Redis formats a number argument slowly, and a batch passes the same one again and again.
local lastNumber, lastText
local function text(number)
  if number ~= lastNumber then
    lastNumber, lastText = number, string.format('%.0f', number)
  end
  return lastText
end
