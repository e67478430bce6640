"""A bulk enqueue follows the transaction boundaries that its iterable crosses."""

from copy import copy

import pytest
from sqlalchemy import exc, select

from jobkit import EnqueueError, perform_all_later
from jobkit.arguments import read_call
from tests.sample import Item, db, kit
from tests.sample.jobs.basic import EventJob


def get_stored_keys():
    return [read_call(record.arguments).args[0] for record in kit.query()]


def test_only_rows_of_released_savepoints_have_jobs(database_environment):
    def generate_jobs():
        for number in range(1500):
            savepoint = db.session.begin_nested()
            db.session.add(Item(number=number))
            yield EventJob(number)
            savepoint.commit() if number % 10 else savepoint.rollback()

    perform_all_later(generate_jobs())
    db.session.commit()
    numbers = db.session.scalars(select(Item.number).order_by(Item.number)).all()
    assert len(numbers) == 1350
    assert get_stored_keys() == numbers


def test_rollback_after_an_error_in_the_iterable_drops_its_jobs(environment):
    def generate_jobs():
        for number in (1, 2, None):
            db.session.add(Item(number=number))
            db.session.flush()
            yield EventJob(number)

    with pytest.raises(exc.IntegrityError):
        perform_all_later(generate_jobs())
    db.session.rollback()
    assert get_stored_keys() == []


def test_copy_of_a_job_does_not_lose_the_others(database_environment):
    jobs = [EventJob(number) for number in range(100)]
    perform_all_later([*jobs, copy(jobs[0])])
    assert get_stored_keys() == list(range(100))


def test_members_of_a_failed_batch_are_not_reported_as_enqueued(environment):
    members = [EventJob(), EventJob()]
    with db.engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE jobkit_batches")
    with pytest.raises(EnqueueError):
        kit.batch(members)
    assert not any(member.successfully_enqueued for member in members)


def test_commit_of_the_outer_transaction_stores_the_jobs_of_open_savepoints(make_environment):
    environment = make_environment(JOBKIT_DATABASE_URI="sqlite:///queue.sqlite3")
    deliveries = []
    environment.app_state.adapter.deliver = lambda *arguments: deliveries.append(arguments)
    with db.session.begin():
        db.session.begin_nested()
        db.session.begin_nested()
        perform_all_later([EventJob()])
    assert len(deliveries) == 1
