-- The `amend` of the algorithms that keep one count for a period.
local function amendCount(counter, claim, difference)
  counter.used = math.max(0, counter.used + difference)
  counter.pending = math.max(0, counter.pending - claim.held)
  return true
end
