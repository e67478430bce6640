"""How an idle worker waits for a job on Redis.

A blocking pop loses its job if the worker or Redis crashes before the worker has recorded it. So
a script pops and records in one step. A script cannot block, so between two calls the worker waits
for a token on a wake-up list. A job without a token starts when that wait times out.
"""

_MAX_TOKEN_COUNT = 64

#: Defines a Lua function that wakes up to `count` workers.
WAKE_WORKERS_LUA = f"""
local function wake_workers(key, count)
    for _ = 1, math.min(count, {_MAX_TOKEN_COUNT} - redis.call("LLEN", key)) do
        redis.call("LPUSH", key, "")
    end
end
"""


def get_wakeup_key(queue_key: str) -> str:
    return f"jobkit:wakeup:{queue_key}"
