from datetime import UTC, datetime, timedelta

from sqlalchemy import delete

from shop.extensions import db
from shop.jobs.application_job import ApplicationJob
from shop.models import Product

RETENTION_PERIOD = timedelta(days=30)


class CleanSoftDeletesJob(ApplicationJob):
    """Removes products that were deleted long ago. config/recurring.yml runs it each night."""

    def perform(self) -> None:
        today = self.scheduled_at or datetime.now(UTC)
        db.session.execute(delete(Product).where(Product.deleted_at < today - RETENTION_PERIOD))
        db.session.commit()
