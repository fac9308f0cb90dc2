-- Names the library functions that most files use, and `INTEGER`, the format of a whole number.
--
-- ioredis-mock has no `struct` and cannot carry binary strings, so its records are padded text.
-- Its integers have 32 bits, so every number that the scripts read is made a float with `+ 0.0`.
local INTEGER = struct and '%d' or '%.0f'
local struct = struct
  or {
    size = function(format)
      return 30 * select(2, string.gsub(format, '%a', ''))
    end,
    pack = function(_, ...)
      return string.format(string.rep('%30.0f', select('#', ...)), ...)
    end,
    unpack = function(_, record)
      local fields = {}
      for field in string.gmatch(record, '%S+') do
        fields[#fields + 1] = field + 0.0
      end
      return unpack(fields)
    end,
  }
local call, pack, unpackRecord = redis.call, struct.pack, struct.unpack
