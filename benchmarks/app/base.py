"""A small Flask-SQLAlchemy app. It does not import jobkit, so it is the memory baseline."""

from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from benchmarks.environment import DIRECTORY, URL


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[int]


app = Flask(__name__, instance_path=str(DIRECTORY))
app.config["SQLALCHEMY_DATABASE_URI"] = URL
db = SQLAlchemy(app, model_class=Base)
