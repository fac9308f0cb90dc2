-- Writes a claim's counter if it has changed, or deletes it if it holds neither units nor a block.
local function save(claim, now)
  local counter, algorithm = claim.counter, claim.algorithm
  if not counter.changed then return end
  counter.changed = false
  local neededUntil = counter.used > 0 and algorithm.drainedAt(counter, claim) or 0
  if counter.blockedUntil > neededUntil then neededUntil = counter.blockedUntil end
  if neededUntil <= now then
    counter.expiresAt = 0
    redis.call('DEL', counter.key)
  elseif neededUntil <= counter.expiresAt then
    algorithm.write(counter, now)
  else
    -- A key lives a little longer than it must, so that most charges need not renew its expiry.
    local slack = claim.period and 1000 or math.ceil(claim.window / 4)
    local life = neededUntil + slack - now
    -- A bucket can be so deep in debt that its end would not fit into an expiry.
    if life > 1e14 then life = 1e14 end
    counter.expiresAt = now + life
    algorithm.write(counter, now)
    redis.call('PEXPIRE', counter.key, string.format(INTEGER, life + extraLifeMs))
  end
end
