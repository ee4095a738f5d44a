"""The Lua that makes each step on a pool atomic.

A script cannot roll back, so each checks first and writes last. Its `#!lua` line has Redis refuse
it up front when memory is full; those that free memory say `allow-oom`. Payloads stay opaque.
Every script takes the same keys, in the order of `KEY_NAMES`.
"""

from flowtime_service.store.link import Script

KEY_NAMES = (
    "head",  # hash: the pool's epoch, and its last commit's number and id
    "stream",  # one entry a commit, with the id NUMBER-0
    "checkpoint",  # hash: the state after one commit
    "lease",  # who may append next, after a conflict
    "replies",  # hash: idempotency key -> first reply
    "reply_order",  # list, oldest first: ten digits of Unix time, then the key
    "archive",  # hash: record:KEY, summary:KEY, and id:ID -> KEY, for ended workflows
    "by_number",  # sorted set of their keys, by order of submission
    "by_end",  # sorted set of "KEY ID", by the time they ended
    "models",  # hash: see `store.models`. It is named here so that it goes with the pool
)


def _script(body: str, flags: str = "") -> Script:
    shebang = f"#!lua flags={flags}" if flags else "#!lua"
    return Script(f"{shebang}\nlocal {', '.join(KEY_NAMES)} = unpack(KEYS)\n{body}")


# ARGV: the epoch and commit that the caller saw, its lease token, the new commit (empty to append
# nothing), the number of idempotency keys, then each key and its reply (empty to store none).
_COMPARE = """
local seen_epoch, seen_commit, token, commit = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local last_reply = 5 + 2 * tonumber(ARGV[5])
local repeats = {}
for i = 6, last_reply, 2 do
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
    for i = 6, last_reply, 2 do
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

# Further ARGV: the most replies to keep, the epoch, the events, then six values for each workflow
# that ended.
APPEND = _script(
    _COMPARE
    + """
if commit ~= '' then
    local number = string.format('%d', (at[3] or 0) + 1)
    if not at[1] then
        redis.call('UNLINK', stream, checkpoint, archive, by_number, by_end)
        redis.call('PERSIST', replies)
        redis.call('PERSIST', reply_order)
    end
    redis.call('XADD', stream, number .. '-0',
        'parent', seen_commit, 'commit', commit, 'events', ARGV[last_reply + 3])
    redis.call('HSET', head, 'epoch', ARGV[last_reply + 2], 'commit', commit, 'number', number)
    for i = last_reply + 4, #ARGV, 6 do
        local key, id, submitted, ended_at, summary, record = unpack(ARGV, i, i + 5)
        redis.call('HSET', archive,
            'record:' .. key, record, 'summary:' .. key, summary, 'id:' .. id, key)
        redis.call('ZADD', by_number, submitted, key)
        redis.call('ZADD', by_end, ended_at, key .. ' ' .. id)
    end
end
keep_replies(tonumber(ARGV[last_reply + 1]))
if holder == token then redis.call('DEL', lease) end
return {'ok', tonumber(at[4] or 0)}
"""
)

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

# ARGV: the epoch and the commit number that the reader is at, and the most entries to give.
_READ = """
local at = redis.call('HMGET', head, 'epoch', 'number', 'commit')
local entries = {}
if at[1] == ARGV[1] and at[2] ~= ARGV[2] then
    entries = redis.call('XRANGE', stream, '(' .. ARGV[2] .. '-0', '+', 'COUNT', ARGV[3])
end
return {at[1] or '', tonumber(at[2] or 0), at[3] or '', entries}
"""
READ = _script(_READ, "no-writes")

# Further ARGV: a lease token and its milliseconds. Gives nothing while another holds the lease.
LEASE_AND_READ = _script(
    """
local holder = redis.call('GET', lease)
if holder and holder ~= ARGV[4] then return false end
redis.call('SET', lease, ARGV[4], 'PX', ARGV[5])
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

# ARGV: a workflow's id.
RECORD_BY_ID = _script(
    """
local key = redis.call('HGET', archive, 'id:' .. ARGV[1])
return key and redis.call('HGET', archive, 'record:' .. key)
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
