"""The sample app, with a PostgreSQL connection in its pool before any worker is forked."""

from tests.sample import create_app, db, record_event

app = create_app()

with app.app_context():
    record_event("boot", backend=db.session.scalar(db.func.pg_backend_pid()))
