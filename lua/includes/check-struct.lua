-- Raises an error unless this server packs and prints numbers as the counters need.
-- Garnet, for one, writes four bytes for `I6`. ioredis-mock has no `struct`, and stores text.
local function checkStruct()
  if not struct then return end
  local format, time = '>I6HId', 0x010203040506
  local packed = struct.pack(format, time, 0x0708, 0x090a0b0c, -2.5)
  local expected = '\1\2\3\4\5\6\7\8\9\10\11\12\192\4\0\0\0\0\0\0'
  local works = packed == expected
    and struct.unpack(format, packed) == time
    and struct.pack('<d', -2.5) == '\0\0\0\0\0\0\4\192'
    and string.format('%d', time) == '1108152157446'
  if not works then error('unsupported struct: this server does not pack numbers as Redis does') end
end
