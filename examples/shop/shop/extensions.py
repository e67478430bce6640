"""The extensions, in a separate module so that models and jobs can import them."""

from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import DeclarativeBase

from jobkit import JobKit


class Model(DeclarativeBase):
    pass


db = SQLAlchemy(model_class=Model)
kit = JobKit()
