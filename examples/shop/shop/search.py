"""Finding products by the words of their names and descriptions."""

import re

from sqlalchemy import select

from shop.extensions import db
from shop.models import NAME_LENGTH, Product, SearchTerm


def extract_words(text: str) -> set[str]:
    return {word[:NAME_LENGTH] for word in re.findall(r"\w+", text.casefold())}


def find_products_on_sale(query: str = "") -> list[Product]:
    """Return the products that have a word starting with each word of `query`."""
    statement = select(Product).filter_by(state="on_sale").order_by(Product.id)
    for word in sorted(extract_words(query))[:10]:
        has_word = SearchTerm.word.startswith(word, autoescape=True)
        statement = statement.where(Product.id.in_(select(SearchTerm.product_id).where(has_word)))
    return list(db.session.scalars(statement))
