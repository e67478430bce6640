"""The app's side of SQLAlchemy: its session, its transactions and its records."""
