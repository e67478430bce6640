"""Jobs with steps, and transactional ones."""

import time

from sqlalchemy import insert, update

from jobkit import Job, retry_on
from tests.sample import Account, Item, db, record_event, wait_at_barrier
from tests.sample.jobs.basic import EventJob


class ImportJob(Job):
    def perform(self, rows, chunk=100, pause=0.0):
        self.step(self.prepare)

        @self.step(start=0)
        def load(step):
            record_event("resumed" if step.resumed else "started", step.cursor)
            for start_index in range(step.cursor, rows, chunk):
                numbers = range(start_index, min(start_index + chunk, rows))
                db.session.execute(insert(Item), [{"number": number} for number in numbers])
                self.report_progress(numbers.stop, rows)
                step.set(numbers.stop)
                record_event("saved", numbers.stop)
                time.sleep(pause)

    def prepare(self):
        record_event("prepared")


@retry_on(ConnectionError, wait=0)
class FailingStepJob(Job):
    """Fails once, between adding an item and its checkpoint."""

    def perform(self, save):
        @self.step(start=0)
        def count(step):
            for number in range(step.cursor, 6):
                if save:
                    db.session.add(Item(number=number))
                    db.session.flush()
                if number == 4 and self.executions == 1:
                    raise ConnectionError
                record_event("counted", number)
                step.advance()


class TransferJob(Job):
    transactional = True

    def perform(self, source, target, amount, barrier=None):
        if barrier:
            record_event("start", barrier)
            wait_at_barrier(barrier)
        for account, change in sorted([(source, -amount), (target, amount)]):
            statement = update(Account).where(Account.id == account)
            db.session.execute(statement.values(balance=Account.balance + change))
        record_event("ran")


class TransactionalJob(Job):
    transactional = True
    keep_result = True

    def perform(self, then):
        db.session.add(Item(number=1))
        EventJob.perform_later("follow-up")
        if then == "raise":
            raise ValueError("no")
        if then == "savepoint":
            savepoint = db.session.begin_nested()
            db.session.add(Item(number=2))
            savepoint.rollback()
        elif then != "return":
            getattr(db.session, then)()
        return "done"
