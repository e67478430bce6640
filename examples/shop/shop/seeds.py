"""`flask seed`: creates the tables and sample data."""

import click
from flask.cli import with_appcontext
from sqlalchemy import select

from shop.extensions import db
from shop.jobs.reindex_job import ReindexJob
from shop.models import Customer, Product

TEAS = [
    ("SEN-100", "Sencha", 1250, "Steamed green tea, sweet and grassy."),
    ("GOL-100", "Golden Assam", 980, "A malty black tea that stands up to milk."),
    ("OOL-100", "Alishan Oolong", 1890, "Buttery and floral, good for five steeps."),
    ("EAR-100", "Earl Grey", 920, "Black tea with cold-pressed bergamot."),
    ("SIL-050", "Silver Needle", 2200, "White buds, with melon and fresh hay."),
    ("ROO-100", "Rooibos", 750, "Honeyed, red and free of caffeine."),
]
DRAFTS = [("JAS-100", "Jasmine Pearls", 1640, "Green tea, scented over seven nights.")]
CUSTOMER_NAMES = ["Ada", "Björn", "Chidi", "Dana", "Emeka", "Farah"]


def seed_database() -> None:
    """Idempotent. `create_all` creates jobkit's tables too."""
    db.create_all()
    if db.session.scalar(select(Product.id).limit(1)):
        return
    db.session.add_all(
        Product(sku=sku, name=name, price=price, description=description, state=state)
        for state, teas in (("on_sale", TEAS), ("draft", DRAFTS))
        for sku, name, price, description in teas
    )
    db.session.add_all(
        Customer(name=name, email=f"{name[0].lower()}@example.com", credit=2500)
        for name in CUSTOMER_NAMES
    )
    ReindexJob.perform_now()
    db.session.commit()


@click.command("seed")
@with_appcontext
def seed_command() -> None:
    """Create the tables, with some products and customers."""
    seed_database()
    click.echo("The database is seeded.")
