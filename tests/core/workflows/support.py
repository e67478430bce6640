"""Steps and children that record their calls, and a workflow whose body a test supplies."""

from sqlalchemy import func, select

from jobkit import Job, Workflow
from tests.sample import Item, db, kit

calls = []
failing = set()  # The keys for which `record_call` raises.
_bodies = {}


def record_call(key):
    calls.append(key)
    if key in failing:
        raise ConnectionError(key)
    return key


def add_item(number):
    db.session.add(item := Item(number=number))
    record_call(number)
    return item


class CallJob(Job):
    def perform(self, key):
        return record_call(key)


class ScriptedWorkflow(Workflow):
    def perform(self, name, *args):
        return _bodies[name](self, *args)


def deploy(body):
    """Register `body`, replacing any earlier function of the same name, as a deploy would."""
    _bodies[body.__name__] = body
    return body.__name__


def start(body, *args, workflow_class=ScriptedWorkflow):
    return workflow_class.perform_later(deploy(body), *args)


def run(worker, body, *args, **options):
    """Start a workflow, run all that is due, and return its record."""
    workflow = start(body, *args, **options)
    worker.perform_due()
    return find(workflow)


def find(job):
    return kit.find(job.job_id)


def get_error(job):
    error = find(job).errors[-1]
    return f"{error.error_class.rpartition('.')[2]}: {error.message}"


def get_item_numbers():
    db.session.rollback()
    return sorted(db.session.scalars(select(Item.number)))


def count_rows(worker, table):
    with worker.store.connect() as connection:
        return connection.scalar(select(func.count()).select_from(table))
