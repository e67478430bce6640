"""The transactional outbox: writes commit in the app's database, and are then sent."""

from jobkit.adapters.outbox.adapter import OutboxAdapter as OutboxAdapter
from jobkit.adapters.outbox.tables import OutboxBacklog as OutboxBacklog
from jobkit.adapters.outbox.tables import create_outbox_tables as create_outbox_tables
from jobkit.adapters.outbox.tables import get_outbox_backlog as get_outbox_backlog
