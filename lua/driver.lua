-- Runs the operations of a batch in order, from the first that has no report yet.

local MAX_ENTRIES_READ = 1000

while true do
  judge, receipt = apply, nil
  local calls = 0
  if verb == 'decide' or verb == 'decide-twice' then
    judge, calls = decide, argument
  elseif verb == 'amend' or verb == 'renew' then
    local mark, generation, final = string.match(argument, '(%S+) (%S+) (%S+)')
    receipt = { mark = mark + 0.0, generation = generation + 0.0, change = final - terms.cost }
  end

  -- What only the full step needs is added here, which keeps the shortcut's tables small.
  local single, each = verb == 'decide' and calls == 1, terms
  while each do
    each.step, each.deciding, each.need, each.block =
      algorithms[each.kind], calls > 0, each.need or each.cost, each.block or 0
    -- The last claim of a single call has no other left to check, so up to here it needs no judge.
    local plain = single and not each.following and each.held == 0 and each.capacity > 0
    each.plainUpTo = plain and each.capacity - each.need or NONE
    each = each.following
  end

  local k, step = #reply + 1, verb == 'decide-twice' and decideInPasses or terms.step
  while k <= lastKey do
    if entriesRead >= MAX_ENTRIES_READ then return table.concat(reply) end
    if single and shortcut and not terms.members then
      if shortcut(k, lastKey, terms) then break end
      -- A try that gets nowhere has cost time, and the next keys are likely the same.
      single, k = #reply >= k, #reply + 1
    end
    admitted = calls
    if verb == 'reset' then call('DEL', KEYS[k]) end
    step(k, terms)
    k = k + terms.span
  end

  if lastKey == #KEYS then return table.concat(reply) end
  runAt = runAt + 1 + terms.span
  verb, argument, terms, lastKey = readRun(runAt)
end
