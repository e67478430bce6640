"""An enqueue commits or rolls back with the app's transaction, on every adapter."""

from jobkit import perform_all_later
from jobkit.testing.contract import jobs
from jobkit.testing.contract.app import Ticket, get_session
from jobkit.testing.contract.environment import ContractEnvironment


def _insert_ticket(seats: int = 0) -> Ticket:
    get_session().add(ticket := Ticket(seats=seats))
    get_session().flush()
    return ticket


class TransactionTests:
    def test_job_waits_for_commit(self, env: ContractEnvironment) -> None:
        ticket = _insert_ticket(seats=1)
        jobs.ReadTicketJob.perform_later(ticket)
        ticket.seats = 2
        get_session().commit()
        assert env.wait_for_events() == [2]

    def test_rollback_drops_single_and_bulk_jobs(self, env: ContractEnvironment) -> None:
        _insert_ticket()
        jobs.RecordEventJob.perform_later("single")
        perform_all_later([jobs.RecordEventJob("bulk")])
        get_session().rollback()
        env.wait_for_earlier_jobs()
        assert env.get_events() == []

    def test_savepoint_rollback_drops_only_its_job(self, env: ContractEnvironment) -> None:
        _insert_ticket()
        with get_session().begin_nested():
            jobs.RecordEventJob.perform_later("kept")
        savepoint = get_session().begin_nested()
        jobs.RecordEventJob.perform_later("dropped")
        savepoint.rollback()
        assert env.get_events() == []
        get_session().commit()
        env.wait_for_events()
        env.wait_for_earlier_jobs()
        assert env.get_events() == ["kept"]

    def test_immediate_job_survives_rollback(self, env: ContractEnvironment) -> None:
        _insert_ticket()
        jobs.RecordEventJob.set(immediately=True).perform_later("sent")
        get_session().rollback()
        assert env.wait_for_events() == ["sent"]
