-- Sends numbered 100-byte JSON bodies. Each answer must be a 200 that repeats a body still unanswered.
-- wrk does not say which connection an answer came on, so two that changed places would pass.

local head, sent, unanswered = nil, 0, {}
right, wrong, first_wrong = 0, 0, ""

local function numbered(number)
  return string.format('["%096d"]', number)
end

function init()
  head = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, numbered(0)):sub(1, -101)
end

function request()
  sent = sent + 1
  local body = numbered(sent)
  unanswered[body] = true
  return head .. body
end

function response(status, _, body)
  if status == 200 and unanswered[body] then
    unanswered[body] = nil
    right = right + 1
  else
    wrong = wrong + 1
    if wrong == 1 then
      first_wrong = "The first wrong one: " .. status .. " " .. (body or ""):sub(1, 1000)
    end
  end
end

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
