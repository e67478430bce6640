"""Jobs for the tests of the CLI, the dashboard and the query layer."""

from jobkit import (
    Abort,
    Event,
    Job,
    Workflow,
    before_enqueue,
    fair_share,
    limits_concurrency,
    rate_limit,
    retry_on,
)
from tests.sample import get_instance_directory, record_event, wait_at_barrier


class RecoverableJob(Job):
    """Fails until the test releases the barrier `recovered`."""

    def perform(self, number=0):
        if not (get_instance_directory() / "recovered.released").exists():
            raise ConnectionError("The gateway is down")


@retry_on(LookupError, wait=0, attempts=2)
class TwiceFailingJob(Job):
    def perform(self, order, options=None):
        raise LookupError(f"attempt {self.executions} at {order} with {options} {self.metadata}")


class SecretResultJob(Job):
    keep_result = True

    def perform(self, login):
        return {"session_token": "marker-in-result", "echo": f"used {login['password']}"}


class ProgressBarrierJob(Job):
    def perform(self):
        self.report_progress(3, 10)
        record_event("start")
        wait_at_barrier("barrier")


@limits_concurrency(to=1)
class LimitOneJob(Job):
    def perform(self):
        record_event("ran")


@rate_limit(1, per=3600)
class HourlyJob(Job):
    def perform(self):
        record_event("ran")


class AbortedEnqueueJob(Job):
    @before_enqueue
    def abort_enqueue(self):
        raise Abort

    def perform(self):
        record_event("ran")


@retry_on(ConnectionError, wait=3600, attempts=5)
class SlowRetryJob(Job):
    def perform(self, order=None):
        record_event("ran")
        raise ConnectionError(f"The gateway rejected {order}")


@fair_share(lambda tenant: tenant)
class TenantJob(Job):
    def perform(self, tenant):
        record_event("ran", tenant)


SHIPPED = Event("shipped", str)


def charge_card(amount):
    return f"charge-{amount}"


def confirm_stock():
    RecoverableJob().perform()


class PriceJob(Job):
    def perform(self, number):
        if number < 0:
            raise ValueError("No such item")
        return number * 10


class ShippingWorkflow(Workflow):
    def perform(self, item_count=3):
        total = sum(self.run_jobs(map(PriceJob, range(item_count))))
        self.run_step(charge_card, total)
        tracking_code = self.wait_for_event(SHIPPED, timeout=86400)
        self.sleep_for(3600)
        self.run_step(confirm_stock)
        return [tracking_code, self.run_job(PriceJob(9))]


class CompensatedWorkflow(Workflow):
    def perform(self):
        self.add_compensation(PriceJob(1))
        self.run_job(PriceJob(-1))


class ListeningWorkflow(Workflow):
    def perform(self):
        self.run_step(record_event, "received", self.wait_for_event(SHIPPED, timeout=None))
        self.continue_as_new()
