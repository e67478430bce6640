"""Run the app without jobkit, as the baseline for memory use."""

import signal

from sqlalchemy import select

from benchmarks import timeline
from benchmarks.app.base import Order, app, db

if __name__ == "__main__":
    with app.app_context():
        db.session.scalars(select(Order)).first()
    timeline.record_start(0)
    signal.pause()
