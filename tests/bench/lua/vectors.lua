-- Sends sentences. Each answer must name one that is still unanswered, and give that sentence's vector.
-- The argument is a file with a line for each sentence: its text, a tab, and its unit vector.

local count = require("tally")
local sentences, requests, vectors, unanswered, sent = {}, {}, {}, {}, 0

local function numbers(text)
  local found = {}
  for number in text:gmatch("[^, ]+") do
    found[#found + 1] = tonumber(number)
  end
  return found
end

local function alike(got, wanted)
  local distance = 0
  for index = 1, #wanted do
    distance = distance + ((got[index] or math.huge) - wanted[index]) ^ 2
  end
  return #got == #wanted and distance < 1e-6
end

function init(arguments)
  for line in io.lines(arguments[#arguments]) do
    local sentence, vector = line:match("^(.-)\t(.*)$")
    sentences[#sentences + 1] = sentence
    requests[sentence] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, '["' .. sentence .. '"]')
    vectors[sentence], unanswered[sentence] = numbers(vector), 0
  end
end

function request()
  sent = sent + 1
  local sentence = sentences[sent % #sentences + 1]
  unanswered[sentence] = unanswered[sentence] + 1
  return requests[sentence]
end

function response(status, _, body)
  local sentence, vector = (body or ""):match('^%["([^"]*)", ?%[([^%]]*)%]%]$')
  local asked = (unanswered[sentence or ""] or 0) > 0
  if asked then
    unanswered[sentence] = unanswered[sentence] - 1
  end
  count(asked and alike(numbers(vector), vectors[sentence]), status, body)
end
