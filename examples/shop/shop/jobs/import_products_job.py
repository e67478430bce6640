from collections.abc import Sequence
from itertools import batched

from sqlalchemy import select

from jobkit import Job, Step, discard_on, limits_concurrency
from shop import catalog_csv
from shop.extensions import db
from shop.jobs.application_job import SolidJob
from shop.jobs.reindex_job import ReindexJob
from shop.models import Product, Upload

CHUNK_ROW_COUNT = 500


def reject_upload(job: Job, error: catalog_csv.CatalogError) -> None:
    upload: Upload = job.args[0]
    upload.state, upload.error_message = "rejected", str(error)
    db.session.commit()


@discard_on(catalog_csv.CatalogError, then=reject_upload)
@limits_concurrency(to=1)  # Two files may have the same new SKU.
class ImportProductsJob(SolidJob):
    """Adds new SKUs as drafts and updates existing ones. Resumes from its last checkpoint."""

    def perform(self, upload: Upload) -> None:
        rows = catalog_csv.read_products(upload.content)  # Validate before any write.

        @self.step(start=0)
        def save_rows(step: Step) -> None:
            for chunk in batched(rows[step.cursor :], CHUNK_ROW_COUNT, strict=False):
                self._save_chunk(upload, chunk)
                self.report_progress(step.cursor + len(chunk), len(rows))
                step.set(step.cursor + len(chunk))  # Commits the chunk together with the cursor.

        @self.step
        def finish() -> None:
            upload.state = "imported"
            ReindexJob.perform_later()

    def _save_chunk(self, upload: Upload, chunk: Sequence[catalog_csv.Row]) -> None:
        query = select(Product).where(Product.sku.in_(row.sku for row in chunk))
        existing_products = {product.sku: product for product in db.session.scalars(query)}
        upload.updated += len(existing_products)
        upload.added += len(chunk) - len(existing_products)
        for row in chunk:
            product = existing_products.get(row.sku) or Product(sku=row.sku)
            product.name, product.price = row.name, row.price
            if row.description is not None:
                product.description = row.description
            if product.state == "deleted":
                product.state, product.deleted_at = "draft", None
            db.session.add(product)
