"""The `job_queue` fixture: contexts, sessions, and its own set-up."""

import subprocess
import sys
import unittest

import pytest
from flask import Flask, g, has_request_context, url_for
from sqlalchemy.orm import scoped_session, sessionmaker

from jobkit import ConfigurationError, Job, JobKit, SerializationError, UncommittedJobs
from jobkit.testing import JobQueue
from tests.support.notes_app import (
    EditJob,
    Note,
    RecordValueJob,
    db,
    provide_app,
    recorded_values,
)

app = pytest.fixture(provide_app, name="app")


class TestAsInProduction:
    def test_each_request_has_its_own_context(self, app, job_queue):
        client = app.test_client()
        assert [client.post("/notes/commit").text for _ in range(2)] == ["1", "1"]
        assert "seen" not in g

    def test_callers_session_sees_writes_of_job(self, app, job_queue):
        app.test_client().post("/notes/commit")
        note = db.session.get(Note, 1)
        job_queue.assert_enqueued(EditJob, args=(note, "edited"), queue="edits", times=1)

        job_queue.perform_enqueued()

        assert note.text == "edited"

    def test_view_without_commit_fails_the_test(self, app, job_queue):
        with pytest.raises(UncommittedJobs, match="EditJob"):
            app.test_client().post("/notes/forget")
        job_queue.assert_not_enqueued()

    def test_job_has_no_access_to_test_request_context(self, app, job_queue):
        class LinkJob(Job):
            def perform(self):
                recorded_values.append(has_request_context())
                url_for("add_note", end_action="commit", _external=True)

        with app.test_request_context():
            LinkJob.perform_later()
            with pytest.raises(RuntimeError, match="SERVER_NAME"):
                job_queue.perform_enqueued()
        assert recorded_values == [False]

    def test_plain_session_survives_requests_and_jobs(self, app):
        with app.app_context():
            session = scoped_session(sessionmaker(db.engine))
        plain = Flask(__name__)
        JobKit(plain, session=session)
        plain.teardown_appcontext(lambda _: session.remove())
        plain.add_url_rule("/", "edit", lambda: EditJob(session.get(Note, 1), "x").enqueue().job_id)

        with JobQueue(plain) as job_queue:
            session.add(note := Note())
            session.commit()
            plain.test_client().get("/")
            job_queue.travel(1)
            assert note.text == "x"

    def test_arguments_are_serialized(self, job_queue):
        with pytest.raises(SerializationError):
            RecordValueJob.perform_later(object())

    def test_class_with_own_adapter_is_captured(self, job_queue):
        class EagerJob(RecordValueJob):
            queue_adapter = "inline"

        EagerJob.perform_later()

        job_queue.assert_enqueued(EagerJob)
        assert recorded_values == []


class TestSetUp:
    def test_works_under_unittest_and_restores_app_state(self, app):
        class Case(unittest.TestCase):
            def runTest(self):
                job_queue = self.enterContext(JobQueue(app))
                RecordValueJob.set(wait=3600).perform_later("ran")
                job_queue.drain()

        assert Case().run().wasSuccessful()
        app_state = app.extensions["jobkit"]
        assert (recorded_values, app_state.override, app_state.outbox, app_state.clock_offset) == (
            ["ran"],
            None,
            None,
            0,
        )
        assert "wsgi_app" not in vars(app)

    def test_app_without_jobkit_is_rejected(self):
        with pytest.raises(ConfigurationError, match="init_app"):
            JobQueue(Flask(__name__))

    def test_jobs_left_uncommitted_fail_the_test_once(self, pytester):
        pytester.makepyfile(f"""
            from {__name__} import Note, RecordValueJob, app, db

            def test_forgets(job_queue):
                db.session.add(Note())
                RecordValueJob.perform_later()
        """)
        result = pytester.runpytest_inprocess()
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["*UncommittedJobs*RecordValueJob will not take effect*"])


def test_plugin_imports_neither_flask_nor_sqlalchemy():
    code = "import sys, jobkit.testing.plugin; print({'flask', 'sqlalchemy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
