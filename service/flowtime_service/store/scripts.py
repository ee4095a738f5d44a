"""The Lua that makes each step on a pool atomic.

A script cannot roll back, so each checks first and writes last. Redis refuses it up front when
memory is full, unless it says `allow-oom`. Payloads stay opaque.
Every script takes the same keys, in the order of `KEY_NAMES`.
"""

from flowtime_service.store.lua import Script

KEY_NAMES = (
    "head",  # hash: the pool's epoch, and its last commit's number and id
    "stream",  # one entry a commit, with the id NUMBER-0
    "checkpoint",  # hash: the state after one commit
    "lease",  # who may append next, after a conflict
    "replies",  # hash: idempotency key -> first reply
    "reply_order",  # list, oldest first: ten digits of Unix time, then the key
    "long_replies",  # list, oldest first: ten digits of a long reply's size, then its key
    "long_idle_replies",  # the same, for requests that changed nothing
    "archive",  # hash: record:KEY, summary:KEY, and id:ID -> KEY, for ended workflows
    "by_number",  # sorted set of their keys, by order of submission
    "by_end",  # sorted set of "KEY ID", by the time they ended
    "models",  # hash: see `store.models`. It is named here so that it goes with the pool
)


def _script(body: str, flags: str = "") -> Script:
    return Script(f"local {', '.join(KEY_NAMES)} = unpack(KEYS)\n{body}", flags)


# ARGV: the epoch and commit that the caller saw, its lease token, the new commit (empty to append
# nothing), the number of idempotency keys, then for each the key, its reply (empty to store none),
# and 'long', 'idle' or nothing, for the list that counts the reply's bytes.
_COMPARE = """
local seen_epoch, seen_commit, token, commit = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local last_reply = 5 + 3 * tonumber(ARGV[5])
local repeats = {}
for i = 6, last_reply, 3 do
    local first = redis.call('HGET', replies, ARGV[i])
    if first then repeats[#repeats + 1] = {ARGV[i], first} end
end
if #repeats > 0 then return {'repeat', repeats} end

local at = redis.call('HMGET', head, 'epoch', 'commit', 'number', 'checkpoint')
if (at[1] or '') ~= seen_epoch or (at[2] or '') ~= seen_commit then return {'conflict'} end
local holder = redis.call('GET', lease)
if holder and holder ~= token and commit ~= '' then return {'conflict'} end

local function keep_replies(most)
    if last_reply == 5 then return end
    local now, kept = string.format('%010d', redis.call('TIME')[1]), 0
    for i = 6, last_reply, 3 do
        if ARGV[i + 1] ~= '' then
            redis.call('HSET', replies, ARGV[i], ARGV[i + 1])
            kept = redis.call('RPUSH', reply_order, now .. ARGV[i])
        end
    end
    for _ = most + 1, kept do
        redis.call('HDEL', replies, string.sub(redis.call('LPOP', reply_order), 11))
    end
end
"""

# Further ARGV: the most replies to keep, the most bytes of 'long' and of 'idle' ones, the stub
# for a long one that was dropped, the epoch, the events, then six values for each ended workflow.
# A workflow with an empty record was reopened, and is removed from the archive.
_APPEND = (
    _COMPARE
    + """
local most_replies, most_long, most_idle, stub, epoch, events =
    unpack(ARGV, last_reply + 1, last_reply + 6)

-- The oldest replies are dropped first. If the request changed something, a stub takes the reply's
-- place, so that a repeat is still not carried out.
local function count_bytes(list, field, most, key, size)
    local bytes = (redis.call('HGET', head, field) or 0) + size
    redis.call('RPUSH', list, string.format('%010d', size) .. key)
    while bytes > tonumber(most) do
        local oldest = redis.call('LPOP', list)
        if not oldest then bytes = 0 break end
        local old_size, old_key = tonumber(string.sub(oldest, 1, 10)), string.sub(oldest, 11)
        bytes = bytes - old_size
        if #(redis.call('HGET', replies, old_key) or '') == old_size then
            if list == long_replies then
                redis.call('HSET', replies, old_key, stub)
            else
                redis.call('HDEL', replies, old_key)
            end
        end
    end
    redis.call('HSET', head, field, string.format('%d', bytes))
end

if commit ~= '' then
    local number = string.format('%d', (at[3] or 0) + 1)
    if not at[1] then
        redis.call('UNLINK',
            stream, checkpoint, archive, by_number, by_end, long_replies, long_idle_replies)
        redis.call('PERSIST', replies)
        redis.call('PERSIST', reply_order)
    end
    redis.call('XADD', stream, number .. '-0',
        'parent', seen_commit, 'commit', commit, 'events', events)
    redis.call('HSET', head, 'epoch', epoch, 'commit', commit, 'number', number)
    -- Thousands of workflows may end in one commit, so each call stores some hundreds.
    local fields, numbers, ends = {}, {}, {}
    for i = last_reply + 7, #ARGV, 6 do
        local key, id, submitted, ended_at, summary, record = unpack(ARGV, i, i + 5)
        if record == '' then
            redis.call('HDEL', archive, 'record:' .. key, 'summary:' .. key, 'id:' .. id)
            redis.call('ZREM', by_number, key)
            redis.call('ZREM', by_end, key .. ' ' .. id)
        else
            local f, n = #fields, #numbers
            fields[f + 1], fields[f + 2] = 'record:' .. key, record
            fields[f + 3], fields[f + 4] = 'summary:' .. key, summary
            fields[f + 5], fields[f + 6] = 'id:' .. id, key
            numbers[n + 1], numbers[n + 2] = submitted, key
            ends[n + 1], ends[n + 2] = ended_at, key .. ' ' .. id
        end
        if #numbers == 1000 or (#numbers > 0 and i + 5 == #ARGV) then
            redis.call('HSET', archive, unpack(fields))
            redis.call('ZADD', by_number, unpack(numbers))
            redis.call('ZADD', by_end, unpack(ends))
            fields, numbers, ends = {}, {}, {}
        end
    end
end
keep_replies(tonumber(most_replies))
for i = 6, last_reply, 3 do
    if ARGV[i + 2] == 'long' then
        count_bytes(long_replies, 'long_bytes', most_long, ARGV[i], #ARGV[i + 1])
    elseif ARGV[i + 2] == 'idle' then
        count_bytes(long_idle_replies, 'long_idle_bytes', most_idle, ARGV[i], #ARGV[i + 1])
    end
end
if holder == token then redis.call('DEL', lease) end
return {'ok', tonumber(at[4] or 0)}
"""
)
APPEND_NEW_WORK = _script(_APPEND)
APPEND = _script(_APPEND, "allow-oom")  # running work must be able to end, to free its memory

# Further ARGV: the seconds for which the deletion's own reply outlives the pool.
DROP = _script(
    _COMPARE
    + """
redis.call('UNLINK', unpack(KEYS))
keep_replies(1)
redis.call('EXPIRE', replies, ARGV[last_reply + 1])
redis.call('EXPIRE', reply_order, ARGV[last_reply + 1])
return {'ok', 0}
""",
    "allow-oom",
)

# ARGV: the epoch and the commit number that the reader is at, then the most entries to give, and
# the bytes after which to stop.
_READ = """
local at = redis.call('HMGET', head, 'epoch', 'number', 'commit')
local entries, bytes, after = {}, 0, ARGV[2] .. '-0'
if at[1] == ARGV[1] and at[2] ~= ARGV[2] then
    while #entries < tonumber(ARGV[3]) and bytes < tonumber(ARGV[4]) do
        local entry = redis.call('XRANGE', stream, '(' .. after, '+', 'COUNT', 1)[1]
        if not entry then break end
        entries[#entries + 1], after, bytes = entry, entry[1], bytes + #(entry[2][6] or '')
    end
end
return {at[1] or '', tonumber(at[2] or 0), at[3] or '', entries}
"""
READ = _script(_READ, "no-writes")

# Further ARGV: a lease token and its milliseconds. Gives nothing while another holds the lease.
LEASE_AND_READ = _script(
    """
local holder = redis.call('GET', lease)
if holder and holder ~= ARGV[5] then return false end
redis.call('SET', lease, ARGV[5], 'PX', ARGV[6])
"""
    + _READ,
    "allow-oom",
)

# ARGV: the epoch, number and id of a commit, and the state after it. The stream keeps what came
# since the checkpoint before, for readers that are a little behind.
CHECKPOINT = _script(
    """
local at = redis.call('HMGET', head, 'epoch', 'checkpoint')
local before = at[2] or '0'
if at[1] ~= ARGV[1] or tonumber(ARGV[2]) <= tonumber(before) then return 0 end
local entry = redis.call('XRANGE', stream, ARGV[2] .. '-0', ARGV[2] .. '-0')[1]
if not entry or entry[2][4] ~= ARGV[3] then return 0 end
redis.call('HSET', checkpoint,
    'epoch', ARGV[1], 'number', ARGV[2], 'commit', ARGV[3], 'state', ARGV[4])
redis.call('HSET', head, 'checkpoint', ARGV[2])
redis.call('XTRIM', stream, 'MINID', before .. '-1')
return 1
""",
    "allow-oom",
)

# ARGV: the epoch, the time before which ended workflows go, the seconds that a reply is kept, and
# the most of each to remove. Gives the larger of the two numbers removed.
PRUNE = _script(
    """
if redis.call('HGET', head, 'epoch') ~= ARGV[1] then return 0 end
local most = tonumber(ARGV[4])
local expired = redis.call('ZRANGE', by_end, '-inf', '(' .. ARGV[2], 'BYSCORE', 'LIMIT', 0, most)
for _, member in ipairs(expired) do
    local key, id = string.match(member, '(%S+) (%S+)')
    redis.call('HDEL', archive, 'record:' .. key, 'summary:' .. key)
    if redis.call('HGET', archive, 'id:' .. id) == key then
        redis.call('HDEL', archive, 'id:' .. id)
    end
    redis.call('ZREM', by_number, key)
    redis.call('ZREM', by_end, member)
end
local oldest_kept, removed = redis.call('TIME')[1] - ARGV[3], 0
while removed < most do
    local oldest = redis.call('LINDEX', reply_order, 0)
    if not oldest or tonumber(string.sub(oldest, 1, 10)) >= oldest_kept then break end
    redis.call('HDEL', replies, string.sub(redis.call('LPOP', reply_order), 11))
    removed = removed + 1
end
return math.max(#expired, removed)
""",
    "allow-oom",
)

# ARGV: workflows' ids.
RECORDS_BY_ID = _script(
    """
local records = {}
for at, id in ipairs(ARGV) do
  local key = redis.call('HGET', archive, 'id:' .. id)
  records[at] = key and redis.call('HGET', archive, 'record:' .. key)
end
return records
""",
    "no-writes",
)

# ARGV: the submission number to start after, and the most summaries to give.
SUMMARIES = _script(
    """
local after = '(' .. ARGV[1]
local found = redis.call('ZRANGE', by_number, after, '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2])
for i, key in ipairs(found) do found[i] = redis.call('HGET', archive, 'summary:' .. key) end
return found
""",
    "no-writes",
)
