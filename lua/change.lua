--[[
  Runs a batch that holds changes to single counters. The decisions between them run here too, since
  only one script can keep them in order. `Change` in src/core/model/store.ts explains each verb.

  KEYS     The counter of every claim of every operation, in order.
  ARGV[1]  The seed and the time: see includes/prelude.lua.
  ARGV[2…] Runs of operations: see includes/read-run.lua. One of these goes before each run:
             'decide', 'peek', 'recall' or 'reset'
             'block <ms>'
             'charge <age in ms>'
             'amend <final units> <charge id> <generation>', or the same with 'renew'

  Reply    The time, then one report for each key: see includes/report-all.lua. The script stops
           early when it cannot load a counter, and the client sends the remaining operations again.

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
--- @include "includes/apply-change"

local reports = { pack('<d', now) }
local nextArg = 2
while ARGV[nextArg] do
  local change = readChange(ARGV[nextArg])
  local operations, calls, claims = readRun(nextArg + 1, #reports)
  for _ = 1, operations do
    local failure = loadAll(claims, #reports, now)
    if change.verb == 'reset' and (not failure or failure == NOT_A_COUNTER) then
      reset(reports, claims[1], KEYS[#reports])
    elseif failure then
      if not skipOperation(reports, claims, failure) then return table.concat(reports) end
    elseif change.verb == 'decide' then
      local admitted = checkAll(claims, calls, now)
      chargeAll(claims, admitted, now)
      reportAll(reports, claims, calls, admitted, now)
    else
      applyChange(reports, claims[1], change, now)
    end
  end
  nextArg = nextArg + 2 + #claims
end
return table.concat(reports)
