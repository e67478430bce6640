"""The sample app, sharing a Celery app that also has a plain Celery task."""

import os

from celery import Celery

from jobkit import CeleryAdapter
from tests.sample import create_app, record_event

app = create_app()
celery = Celery(broker=os.environ["BROKER"])
app.config["JOBKIT_QUEUE_ADAPTER"] = CeleryAdapter(celery, app)


@celery.task(name="own")
def run_own_task():
    with app.app_context():
        record_event("ran", "own task")
