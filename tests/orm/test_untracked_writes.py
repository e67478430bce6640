"""The database reports the writes that SQLAlchemy's events do not show."""

import pytest
from sqlalchemy import select, text
from sqlalchemy.orm import scoped_session, sessionmaker

from jobkit import JobKit
from tests.sample import Item, db, kit
from tests.sample.jobs.basic import EventJob
from tests.support.sqlite_modes import open_environment


def copy_row():
    cursor = db.session.connection().connection.cursor()
    with cursor.copy("COPY item (number) FROM STDIN") as copy:
        copy.write_row([1])


def call_writing_function():
    db.session.execute(text("SELECT lo_create(0)"))


def insert_through_driver():
    db.session.connection().connection.execute("INSERT INTO item (number) VALUES (1)")


@pytest.mark.parametrize(
    ("database", "write"),
    [
        ("postgresql", copy_row),
        ("postgresql", call_writing_function),
        ("legacy", insert_through_driver),
        ("BEGIN", insert_through_driver),
    ],
)
def test_job_rolls_back_with_the_write_before_or_after_it(make_environment, database, write):
    app = open_environment(make_environment, database).app

    @app.get("/")
    def view():
        EventJob.perform_later("before")
        write()
        db.session.rollback()
        return ""

    assert app.test_client().get("/").status_code == 200
    write()
    EventJob.perform_later("after")
    db.session.rollback()
    assert kit.query() == []


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_writes_of_a_tests_outer_transaction_do_not_count(make_environment, database):
    app = make_environment(database, TESTING=True).app
    with db.engine.connect() as connection:
        connection.exec_driver_sql("INSERT INTO item (number) VALUES (1)")
        session = scoped_session(sessionmaker(connection))
        test_kit = JobKit(app, session=session)
        session.scalars(select(Item)).all()
        assert test_kit.find(EventJob.perform_later().job_id)
        session.remove()
