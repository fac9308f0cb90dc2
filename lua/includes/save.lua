-- A key lives a little longer than it must, so that most charges need not renew its expiry.
local SLACK_IN_WINDOWS = 0.25
local CALENDAR_SLACK_MS = 1000
-- A bucket can be so deep in debt that its end would not fit into an expiry.
local MAX_LIFE_MS = 1e14

-- Writes a claim's counter if it has changed, or deletes it if nothing in it matters any more.
local function save(claim, now)
  local counter, algorithm = claim.counter, claim.algorithm
  if not counter.changed then return end
  counter.changed = false
  local neededUntil = algorithm.keptUntil(counter, claim)
  if counter.blockedUntil > neededUntil then neededUntil = counter.blockedUntil end
  if neededUntil <= now then
    counter.expiresAt = 0
    call('DEL', counter.key)
  elseif neededUntil <= counter.expiresAt then
    algorithm.write(counter, now)
  else
    local slack = claim.period and CALENDAR_SLACK_MS or math.ceil(claim.window * SLACK_IN_WINDOWS)
    local life = math.min(neededUntil + slack - now, MAX_LIFE_MS)
    counter.expiresAt = now + life
    algorithm.write(counter, now)
    call('PEXPIRE', counter.key, string.format(INTEGER, life + extraLifeMs))
  end
end
