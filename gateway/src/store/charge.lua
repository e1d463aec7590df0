-- Answers a batch of questions by the generic cell rate algorithm, on the store's clock.
--
-- A key's value is the time, in microseconds, at which its burst will be whole again. The key expires then.
-- Its "debt" is the time left until then, in nanoseconds.
--
-- For each question, ARGV has the number of its counts, and then for each count the nanoseconds that one request
-- costs, the burst, and the number of requests wanted. A negative number is a refund. KEYS has the counts' keys in
-- the same order. A question is granted at least one request from each of its counts, or none from any.
-- The reply has two numbers for each count: the requests granted, and the debt after that.

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local debts, changed, reply = {}, {}, {}
for index, whole_at in ipairs(redis.call('MGET', unpack(KEYS))) do
  debts[KEYS[index]] = math.max((tonumber(whole_at) or 0) - now, 0) * 1e3
end

local first_key, position = 0, 1
while position <= #ARGV do
  local size = tonumber(ARGV[position])
  local grants, is_refused = {}, false
  for count = 1, size do
    local at = position + 3 * count - 2
    local interval, burst, wanted = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
    local available = math.max(burst - math.ceil(debts[KEYS[first_key + count]] / interval), 0)
    grants[count] = math.min(wanted, available)
    is_refused = is_refused or grants[count] == 0
  end
  for count = 1, size do
    local key, interval = KEYS[first_key + count], ARGV[position + 3 * count - 2]
    if not is_refused then
      debts[key] = math.max(debts[key] + grants[count] * interval, 0)
      changed[key] = true
    end
    reply[#reply + 1] = is_refused and 0 or math.max(grants[count], 0)
    reply[#reply + 1] = debts[key]
  end
  first_key, position = first_key + size, position + 1 + 3 * size
end

for key in pairs(changed) do
  local lifetime = string.format('%d', debts[key] / 1e6 + 1)
  redis.call('SET', key, string.format('%d', now + debts[key] / 1e3 + 0.5), 'PX', lifetime)
end
return reply
