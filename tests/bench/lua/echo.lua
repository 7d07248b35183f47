-- Sends numbered 100-byte JSON bodies. Each answer must be a 200 that repeats a body still unanswered.
-- wrk does not say which connection an answer came on, so two that changed places would pass.

local count = require("tally")
local head, sent, unanswered = nil, 0, {}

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
  count(unanswered[body or ""], status, body)
  unanswered[body or ""] = nil
end
