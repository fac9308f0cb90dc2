--- @include "includes/override-keys"

-- Removes up to `count` overrides and as many blocks that have ended. This is not logged as a
-- change, because every instance knows when its entries end.
local function purge(now, count)
  for _, field in ipairs(redis.call('ZRANGEBYSCORE', ENDS, '0', digits(now), 'LIMIT', 0, count)) do
    -- A writer that keeps no index may have given the override a new end.
    if hasEnded(endOf(redis.call('HGET', OVERRIDES, field)), now) then
      redis.call('HDEL', OVERRIDES, field)
    end
    redis.call('ZREM', ENDS, field)
  end
  for _, field in ipairs(redis.call('ZRANGEBYSCORE', BLOCKS, '0', digits(now), 'LIMIT', 0, count)) do
    redis.call('ZREM', BLOCKS, field)
  end
end
