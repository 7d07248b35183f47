-- Counts right and wrong answers, and prints the totals for wrk.py. It returns the function that counts.

right, wrong, first_wrong = 0, 0, ""

local only_thread

function setup(thread)
  only_thread = thread
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    'RESULT {"right": %d, "wrong": %d, "broken": %d, "seconds": %f, "p50_ms": %f}',
    only_thread:get("right"),
    only_thread:get("wrong"),
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6,
    latency:percentile(50) / 1e3
  ))
  print(only_thread:get("first_wrong"))
end

return function(is_right, status, body)
  if status == 200 and is_right then
    right = right + 1
  else
    wrong = wrong + 1
    if wrong == 1 then
      first_wrong = "The first wrong one: " .. status .. " " .. (body or ""):sub(1, 1000)
    end
  end
end
