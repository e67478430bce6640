"""Jobs that block in a database or a subprocess. Workers import this module at first use."""

import multiprocessing
import os
import subprocess
import time

import psutil
from sqlalchemy import text

from jobkit import Job, before_enqueue
from tests.sample import Account, db, get_instance_directory, record_event, wait_at_barrier
from tests.sample.jobs.faulty import hang
from tests.sample.jobs.flow_control import TickJob

SLOW_STATEMENTS = {
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n",
    "postgresql": "SELECT pg_sleep(600)",
    "mysql": "SELECT SLEEP(600)",
    "mariadb": "SELECT SLEEP(600)",
}


class SlowStatementJob(Job):
    def perform(self):
        db.session.connection()
        record_event("start", "statement")
        db.session.execute(text(SLOW_STATEMENTS[db.engine.dialect.name]))


class CreditJob(Job):
    """Updates account 1, and then optionally hangs with its row locked."""

    def perform(self, amount, hang_mode=None):
        db.session.get_one(Account, 1).balance = Account.balance + amount
        db.session.flush()
        record_event("locked", amount)
        hang(hang_mode)
        db.session.commit()


class ShellJob(Job):
    """Waits for a shell that writes its pid to a file and runs until the barrier is released."""

    def perform(self, key, launcher="subprocess"):
        path = get_instance_directory() / key
        command = f"echo $$ > {path}.pid; until [ -e {path}.released ]; do sleep 0.02; done"
        if launcher == "subprocess":
            subprocess.run(command, shell=True, check=True)
        elif launcher == "system":
            assert os.system(command) == 0
        else:
            context = multiprocessing.get_context("fork")
            process = context.Process(target=os.execlp, args=("sh", "sh", "-c", command))
            process.start()
            process.join()


class ConnectionSleepJob(Job):
    timeout = 1.2

    def perform(self, seconds):
        db.session.connection()
        time.sleep(seconds)


class LoopBlockingJob(Job):
    async def perform(self):
        record_event("start")
        wait_at_barrier("barrier")


class BlockingCallbackJob(TickJob):
    @before_enqueue
    def block(self):
        db.session.get(Account, 1)
        record_event("blocked")
        wait_at_barrier("callback")
        db.session.get(Account, 2)


class OrphaningJob(Job):
    def perform(self):
        record_event("orphan", int(subprocess.getoutput("sleep 0.1 >&- 2>&- & echo $!")))


class BarrierCreditJob(Job):
    """Locks account 1, and updates it after the barrier."""

    transactional = True

    def perform(self):
        account = db.session.get_one(Account, 1, with_for_update=True)
        record_event("locked")
        wait_at_barrier("barrier")
        account.balance += 1


class SupervisorKillingJob(Job):
    """Kills the supervisor and so every worker, as a container's memory limit would."""

    def perform(self):
        record_event("start", "poison")
        time.sleep(0.2)  # Lets the other claimed jobs start.
        (supervisor,) = (
            p for p in psutil.Process().parents() if p.ppid() == int(os.environ["TEST_PID"])
        )
        supervisor.kill()
        hang("sleep")
