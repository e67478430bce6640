"""Job ids: UUIDv7, at a tenth of the cost of `str(uuid.uuid7())`."""

import os
import time

_MAX_AGE = 0.05
_MAX_POOL_SIZE = 256

_pool: list[str] = []  # In descending order.
_generated_at, _pool_size, _pid = 0.0, 1, 0


def generate_id() -> str:
    """Ids ascend with time, so inserts append to the index. Each has 48 random bits."""
    global _pool, _generated_at, _pool_size, _pid
    now = time.time()
    # A fork must not reuse its parent's pool, and uWSGI forks without Python's hooks.
    if is_recent := 0 <= now - _generated_at < _MAX_AGE and _pid == os.getpid():
        try:
            return _pool.pop()
        except IndexError:
            pass
    count = min(2 * _pool_size, _MAX_POOL_SIZE) if is_recent else 1
    # 48 bits of milliseconds, and 12 of their fraction.
    clock, random_hex = f"{int(now * 4_096_000):015x}", os.urandom(2).hex()
    prefix = f"{clock[:8]}-{clock[8:12]}-7{clock[12:]}-8{random_hex[:3]}-"
    suffixes = sorted(os.urandom(6 * count).hex(" ", 6).split(), reverse=True)
    ids = [prefix + tail for tail in suffixes]
    first = ids.pop()
    _pool, _generated_at, _pool_size, _pid = ids, now, count, os.getpid()
    return first
