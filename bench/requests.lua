-- For wrk: cycles through the keys, and ends with a line of JSON.
local requests, position = {}, 0

function init(args)
  for i = 1, tonumber(args[1]) do
    if args[2] == 'graphql' then
      local body = '{"query":"query($k:String){handle(key:$k)}","variables":{"k":"user-' .. i .. '"}}'
      requests[i] = wrk.format('POST', '/graphql', { ['Content-Type'] = 'application/json' }, body)
    else
      requests[i] = wrk.format('GET', '/user-' .. i)
    end
  end
end

function request()
  position = position % #requests + 1
  return requests[position]
end

function done(summary, latency)
  io.write(string.format('\n{"calls":%d,"seconds":%f,"refused":%d,"p99Ms":%f}\n', summary.requests,
    summary.duration / 1e6, summary.errors.status, latency:percentile(99) / 1000))
end
