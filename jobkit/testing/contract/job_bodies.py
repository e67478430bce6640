"""What a job's body may do in a worker process. Each function returns a value for the test."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial


def run_subprocess() -> str:
    return subprocess.check_output(["echo", "output"], text=True).strip()


def signal_subprocess(signal_number: int) -> int:
    with subprocess.Popen(["sleep", "20"]) as process:
        process.send_signal(signal_number)
        return process.wait()


def map_in_process_pool(start_method: str) -> list[int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
        return list(pool.map(abs, [-1, -2]))


def terminate_forked_process() -> int | None:
    context = multiprocessing.get_context("fork")
    started = context.Event()

    def sleep_after_start() -> None:
        started.set()
        time.sleep(20)

    process = context.Process(target=sleep_after_start)
    process.start()
    started.wait()
    process.terminate()
    process.join()
    return process.exitcode


def map_in_thread_pool() -> list[int]:
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(abs, [-1, -2]))


def run_event_loop() -> int:
    async def wait_for_subprocess() -> int:
        process = await asyncio.create_subprocess_exec("sh", "-c", "exit 3")
        return await process.wait()

    return asyncio.run(wait_for_subprocess())


def write_to_stdout() -> int:
    return os.write(sys.stdout.fileno(), b"line\n") + sys.stdout.buffer.write(b"line\n")


def raise_error(error_class: type[BaseException]) -> None:
    raise error_class


#: By name, each body and its result: the return value, or the class of the job's error.
BODIES: dict[str, tuple[Callable[[], object], object]] = {
    "subprocess": (run_subprocess, "output"),
    "subprocess_sigterm": (partial(signal_subprocess, signal.SIGTERM), -signal.SIGTERM),
    "subprocess_sigint": (partial(signal_subprocess, signal.SIGINT), -signal.SIGINT),
    "fork_pool": (partial(map_in_process_pool, "fork"), [1, 2]),
    "forkserver_pool": (partial(map_in_process_pool, "forkserver"), [1, 2]),
    "spawn_pool": (partial(map_in_process_pool, "spawn"), [1, 2]),
    "fork_sigterm": (terminate_forked_process, -signal.SIGTERM),
    "thread_pool": (map_in_thread_pool, [1, 2]),
    "event_loop": (run_event_loop, 3),
    "stdout": (write_to_stdout, 10),
    "sys_exit": (lambda: sys.exit(3), "SystemExit"),
    "keyboard_interrupt": (partial(raise_error, KeyboardInterrupt), "KeyboardInterrupt"),
    "memory_error": (partial(raise_error, MemoryError), "MemoryError"),
}
