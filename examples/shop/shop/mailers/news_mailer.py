from email.message import EmailMessage

from jobkit import Abort, after_perform, before_perform, rate_limit
from jobkit.mailer import MailDeliveryJob, Mailer, email
from shop.extensions import db
from shop.models import Customer, NewsDelivery, Product


@rate_limit(5, per=1)
class NewsDeliveryJob(MailDeliveryJob):
    """Keeps bulk mail within the mail provider's rate limit, and records each delivery."""

    queue_as = "news"
    queue_adapter = "solid"

    @before_perform
    def skip_deleted_product(self) -> None:
        if self.kwargs["product"].state != "on_sale":
            raise Abort

    @after_perform
    def record_delivery(self) -> None:
        assert self.batch
        db.session.merge(NewsDelivery(job_id=self.job_id, batch_id=self.batch.batch_id))
        db.session.commit()


class NewsMailer(Mailer):
    """Announcements to all customers."""

    delivery_job = NewsDeliveryJob

    @email
    def new_product(self, customer: Customer, product: Product) -> EmailMessage:
        subject = f"New in the shop: {product.name}"
        return self.mail(to=customer.address, subject=subject, customer=customer, product=product)
