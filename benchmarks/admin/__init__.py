"""The dashboard and the operator commands, on a queue with a long history.

Run it with `python -m benchmarks.admin`.
"""

import os

from flask import Flask
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from jobkit import Job, JobKit, Workflow
from jobkit.dashboard import dashboard

kit = JobKit()


class Model(DeclarativeBase):
    pass


class Order(Model):
    """Search treats `Order:7` as a record only if the app has such a model."""

    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


class NoOpJob(Job):
    def perform(self, order_id: int) -> None:
        """Do nothing, so that workers put the maximum load on the database."""


class FanoutWorkflow(Workflow):
    queue_as = "workflows"

    def perform(self, child_count: int) -> None:
        self.run_jobs(map(NoOpJob, range(child_count)))


def create_app() -> Flask:
    directory = os.environ["BENCH_DIRECTORY"]
    app = Flask(__name__, instance_path=directory)
    app.config.update(JOBKIT_DATABASE_URI=os.environ["BENCH_URL"], JOBKIT_CONFIG_DIR=directory)
    kit.init_app(app)
    app.register_blueprint(dashboard(authorize=lambda: True))
    return app
