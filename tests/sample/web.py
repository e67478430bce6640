"""The sample app for WSGI servers. It enqueues at import, before a server forks its workers."""

import os

from tests.sample import Item, create_app, db
from tests.sample.jobs.basic import EventJob

application = create_app()

with application.app_context():
    EventJob.perform_later("import")


@application.post("/<int:number>/<action>")
def enqueue_job(number, action):
    EventJob.perform_later(number)
    if action != "enqueue":
        db.session.add(Item(number=number))
        db.session.flush()
        getattr(db.session, action)()
    return str(os.getpid())
