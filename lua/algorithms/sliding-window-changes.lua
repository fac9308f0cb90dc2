-- Adds to the sliding window the functions that only change.lua calls.
--- @include "algorithms/sliding-window"

function algorithms.s.stillCounts(_, claim, now, time)
  return time + claim.window > now
end

-- A charge is in the first entry from its own time on, since `rewrite` may move it in its cell.
local function memberOf(counter, claim, chargeId)
  if chargeId == counter.time then return counter.member end
  local cellEnd = chargeId + -chargeId % math.ceil(claim.window / CELLS)
  local from, to = string.format(INTEGER, -chargeId), string.format(INTEGER, -cellEnd)
  return call('ZREVRANGEBYSCORE', counter.key, from, to, 'LIMIT', '0', '1')[1]
end

function algorithms.s.amend(counter, claim, now, chargeId, difference)
  local member = chargeId + claim.window > now and memberOf(counter, claim, chargeId)
  if not member then return false end
  local time, units, held = entryOf(member)
  if units == 0 or units + difference < 0 then return false end
  units, held = units + difference, held - claim.held
  if member == counter.member then
    counter.units, counter.held, counter.entryChanged = units, held, true
  elseif units > 0 then
    replace(counter.key, member, time, pack(ENTRY, time, units, held))
  else
    call('ZREM', counter.key, member)
    if time == counter.oldest then counter.oldest = seek(counter, -1, 0) end
  end
  counter.used, counter.pending = counter.used + difference, counter.pending - claim.held
  return true
end
