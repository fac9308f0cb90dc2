--[[
  Decides a batch of calls, in order. A decision charges all of its claims or none.

  KEYS     The counter of every claim of every decision, in order.
  ARGV[1]  The seed and the time: see includes/prelude.lua.
  ARGV[2…] Runs of decisions that differ only in their keys: see includes/read-run.lua.

  Reply    The time, then one report for each key: see includes/report-all.lua. The script stops
           early when it cannot load a counter, and the client sends the remaining decisions again.

  The client puts the algorithms that the batch uses in the place of `@algorithms`.
]]
--- @include "includes/prelude"
local algorithms = {}
--- @algorithms
--- @include "includes/read-run"
--- @include "includes/load-all"
--- @include "includes/check-all"
--- @include "includes/charge-all"
--- @include "includes/report-all"

local reports = { pack('<d', now) }
local nextArg = 2
while ARGV[nextArg] do
  local decisions, calls, claims = readRun(nextArg, #reports)
  for _ = 1, decisions do
    local failure = loadAll(claims, #reports, now)
    if not failure then
      local admitted = checkAll(claims, calls, now)
      chargeAll(claims, admitted, now)
      reportAll(reports, claims, calls, admitted, now)
    elseif not skipOperation(reports, claims, failure) then
      return table.concat(reports)
    end
  end
  nextArg = nextArg + 1 + #claims
end
return table.concat(reports)
