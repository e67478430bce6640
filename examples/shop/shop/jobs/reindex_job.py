from sqlalchemy import delete

from jobkit import debounce, limits_concurrency
from shop import search
from shop.extensions import db
from shop.jobs.application_job import SolidJob
from shop.models import SearchTerm


@debounce(wait=2)
@limits_concurrency(to=1)
class ReindexJob(SolidJob):
    """Rebuilds the search index once, two seconds after the last of a series of changes."""

    transactional = True

    def perform(self) -> None:
        db.session.execute(delete(SearchTerm))
        db.session.add_all(
            SearchTerm(word=word, product_id=product.id)
            for product in search.find_products_on_sale()
            for word in search.extract_words(f"{product.name} {product.description}")
        )
