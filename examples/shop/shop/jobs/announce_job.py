from sqlalchemy import func, select

from shop.extensions import db, kit
from shop.jobs.application_job import SolidJob
from shop.mailers.news_mailer import NewsMailer
from shop.mailers.owner_mailer import OwnerMailer
from shop.models import Customer, NewsDelivery, Product


class AnnounceJob(SolidJob):
    """Fans out one mail for each customer, as a batch."""

    transactional = True  # A second run would mail everybody twice.

    def perform(self, product: Product) -> None:
        customers = db.session.scalars(select(Customer))
        kit.batch(
            (NewsMailer.new_product(customer, product).as_job() for customer in customers),
            on_finish=AnnouncementReportJob(product),
        )


class AnnouncementReportJob(SolidJob):
    """Mails the delivery count to the owner when the batch ends."""

    def perform(self, product: Product) -> None:
        if self.batch and (batch := kit.find_batch(self.batch.batch_id)):
            # `batch.failed` omits the mail that was skipped or discarded.
            count = select(func.count()).where(NewsDelivery.batch_id == batch.batch_id)
            delivered = db.session.scalars(count).one()
            OwnerMailer.announcement_report(product.name, delivered, batch.total).deliver_later()
