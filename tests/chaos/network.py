"""Network faults between the workers and their database."""

import time

from sqlalchemy import text

from jobkit import perform_all_later
from tests.chaos.fault_injector import FaultInjector
from tests.chaos.fault_proxy import FaultProxy
from tests.chaos.scenarios import Transfers
from tests.sample import Account, db, kit
from tests.sample.jobs.basic import EventJob
from tests.sample.jobs.faulty import ShortJob
from tests.support.waiting import wait_until

MAX_RESUME_SECONDS = 15


class Network(Transfers):
    """Transactional transfers, which use the app's connections, among as many plain jobs."""

    databases = ("postgresql", "mariadb")
    config = {}  # noqa: RUF012  # The default alive threshold.

    def get_fault_counts(self, scale):
        faults = ("discard open", "discard all", "reset", "read-only")
        return dict.fromkeys(faults, max(round(2 * scale), 1))

    def run(self, server, scale):
        faults = [fault for fault, n in self.get_fault_counts(scale).items() for _ in range(n)]
        self.random.shuffle(faults)
        transfers, resume_times = self.build_transfers(), []
        with FaultProxy(server.port) as self.proxy:
            environment = self.environment
            # Only the workers go through the proxy.
            environment.config["SQLALCHEMY_DATABASE_URI"] = self.proxy.build_url(environment.url)
            injector = FaultInjector(environment, server, self.seed)
            injector.wait_for_boot()
            for index, fault in enumerate(faults):
                numbers = range(index, self.size, len(faults))
                event_count = len(environment.get_events()) + len(numbers) // 5
                perform_all_later(job for n in numbers for job in (transfers[n], ShortJob(n)))
                environment.wait_for_event("ran", times=event_count)
                self.inject_fault(fault, duration=self.random.uniform(1, 1 + 8 * scale))
                injector.fault_counts[fault] += 1
                resume_times.append(self.measure_resume_time(fault))
                self.wait_until_drained()
            assert not injector.count_exited_supervisors(), environment.read_logs()
            for worker in environment.workers:
                worker.stop()
        self.check_each_job_ended_once(2 * self.size + len(faults))
        assert dict(db.session.query(Account.id, Account.balance).all()) == self.expected
        assert set(environment.get_event_keys("ran")) >= set(range(self.size))
        summary = f"none lost, every balance exact, resumed within {max(resume_times):.1f} s"
        return summary, injector

    def inject_fault(self, fault, duration):
        """Return when the fault has ended. A connection that it broke stays broken."""
        match fault:
            case "discard open":
                self.proxy.break_connections()
            case "discard all":
                self.proxy.breaks_new_connections = True
                self.proxy.break_connections()
                time.sleep(duration)
                self.proxy.breaks_new_connections = False
            case "reset":
                self.proxy.reset_connections()
            case "read-only":
                self.simulate_failover(duration)

    def simulate_failover(self, duration):
        """The connections that are opened during the fault stay read-only after it."""
        if db.engine.dialect.name == "postgresql":
            setting = f"ALTER DATABASE {db.engine.url.database} SET default_transaction_read_only"
        else:
            setting = "SET GLOBAL tx_read_only"
        with db.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            connection.execute(text(f"{setting} = true"))
            self.proxy.reset_connections()
            time.sleep(duration)
            connection.execute(text(f"{setting} = false"))

    def measure_resume_time(self, fault):
        ended_at, probe = time.monotonic(), EventJob.set(priority=-1).perform_later("probe")
        wait_until(
            lambda: kit.find(probe.job_id).state == "finished",
            MAX_RESUME_SECONDS,
            lambda: f"No job finished after {fault!r}\n{self.environment.read_logs()}",
            interval=0.05,
        )
        return time.monotonic() - ended_at
