"""Each feature as a workload: what to enqueue, what else is in the store, and which worker."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import batched

from benchmarks.app import jobs
from benchmarks.app.base import Order, db
from benchmarks.app.jobs import PlainJob, kit
from benchmarks.backends.jobkit import CLI, WORKER_COMMAND
from benchmarks.environment import DIRECTORY, SCALE_DOWN
from benchmarks.timeline import MUST_NOT_RUN, UNTIMED
from jobkit import Job, perform_all_later

BATCH_SIZE = 100


@dataclass(frozen=True)
class Workload:
    build: Callable[[int], Job] = PlainJob
    send: Callable[[Iterable[Job]], object] = perform_all_later
    worker: Sequence[str] = tuple(WORKER_COMMAND)


def build_plain() -> Workload:
    return Workload()


def build_records() -> Workload:
    orders = [Order(total=total) for total in range(100)]
    db.session.add_all(orders)
    db.session.commit()
    return Workload(lambda slot: jobs.LargePayloadJob(slot, orders[slot % len(orders)]))


def build_large() -> Workload:
    # 200 lines of about 50 bytes: the serialiser has to walk them, unlike one long string.
    lines = [{"sku": f"SKU-{n * 7919:08}", "quantity": n, "price": n / 4} for n in range(200)]
    return Workload(lambda slot: jobs.LargePayloadJob(slot, lines))


def build_callbacks() -> Workload:
    return Workload(jobs.CallbacksJob)


def build_retries() -> Workload:
    return Workload(jobs.FlakyJob)


def build_queues() -> Workload:
    paused, *active = [f"{tier}_{n}" for tier in ("urgent", "routine") for n in range(25)]
    kit.pause(paused)
    perform_all_later(PlainJob.set(queue=paused).build(MUST_NOT_RUN) for _ in range(1000))
    return Workload(
        lambda slot: PlainJob.set(queue=active[slot % len(active)]).build(slot),
        worker=[*WORKER_COMMAND, "--queues", "urgent*,routine*"],
    )


def build_limited() -> Workload:
    return Workload(jobs.LimitedJob)


def build_unique() -> Workload:
    return Workload(jobs.UniqueJob)


def build_few_tenants() -> Workload:
    return Workload(lambda slot: jobs.TenantJob(slot, slot % 10))


def build_many_tenants() -> Workload:
    return Workload(lambda slot: jobs.TenantJob(slot, slot))


def build_batches() -> Workload:
    def send_in_batches(members: Iterable[Job]) -> None:
        for group in batched(members, BATCH_SIZE, strict=False):
            kit.batch(group, on_finish=PlainJob(UNTIMED))

    return Workload(send=send_in_batches)


def build_transactional() -> Workload:
    return Workload(jobs.TransactionalJob)


def build_checkpoints() -> Workload:
    return Workload(lambda slot: jobs.SteppedJob(slot, saves=False))


def build_saving_checkpoints() -> Workload:
    return Workload(lambda slot: jobs.SteppedJob(slot, saves=True))


def build_logged() -> Workload:
    logging.basicConfig(filename=DIRECTORY / "producer.log", level=logging.INFO)
    return Workload(worker=[*CLI, "work"])


def build_blocked() -> Workload:
    # A ready job holds its slot, so one on an unserved queue blocks the rest and takes no thread.
    jobs.LimitOneJob.set(queue="held").perform_later(MUST_NOT_RUN, 0)
    perform_all_later(jobs.LimitOneJob(MUST_NOT_RUN, 0) for _ in range(100_000 // SCALE_DOWN))
    return Workload(worker=(*WORKER_COMMAND, "--queues", "default"))


def build_future() -> Workload:
    future_job = PlainJob.set(wait=timedelta(days=1))
    perform_all_later(future_job.build(MUST_NOT_RUN) for _ in range(1_000_000 // SCALE_DOWN))
    return Workload()
