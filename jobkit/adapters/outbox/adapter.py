"""The base class of adapters that receive a transaction's jobs through the outbox."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import msgspec
from sqlalchemy import Engine

from jobkit.adapters.outbox.messages import OutboxMessage
from jobkit.adapters.outbox.producer import OutboxProducer
from jobkit.adapters.outbox.relay import OutboxRelay
from jobkit.adapters.outbox.tables import get_outbox_tables
from jobkit.core.adapter import Adapter, OutboxWrite, TransactionSupport
from jobkit.errors import StoreError
from jobkit.payload import Payload


class OutboxAdapter(Adapter):
    """A committed job reaches `enqueue` at least once, provided workers call `relay_outbox`."""

    transaction_support: TransactionSupport = "outbox"
    #: Whether `deliver` ignores an entry that it has received before.
    ignores_redeliveries: ClassVar[bool] = False

    @property
    def outbox_name(self) -> str:
        """Marks its entries. Instances with different destinations need different names."""
        return self.name

    @property
    def uses_outbox(self) -> bool:
        """Whether any of the app's engines is outside the queue's own transaction."""
        own_table_count = int(self.transaction_support == "same_transaction")
        return len(get_outbox_tables(self.app_state)) > own_table_count

    def write_outbox(
        self, engines: Sequence[Engine], writes: Sequence[OutboxWrite]
    ) -> Callable[[], None] | None:
        return self._producer.write(engines, writes) if self.uses_outbox else None

    def relay_outbox(self, *, drain: bool = False) -> int:
        self.flush_outbox()
        return self._relay.relay(drain) if self.uses_outbox else 0

    def flush_outbox(self) -> None:
        """Delete the entries that this process has sent. Call it before `os._exit`."""
        if "_producer" in vars(self):
            self._producer.flush()

    def deliver(self, entry_id: str, messages: Sequence[OutboxMessage]) -> None:
        """Send one entry, or raise."""
        for message in messages:
            self.enqueue(*message.arguments)

    def encode_operation(self, operation: partial[Any]) -> OutboxMessage:
        """Describe a write other than an enqueue. Required for `"batches"` and `"records"`."""
        raise NotImplementedError

    def decode_arguments(self, name: str, arguments: Sequence[Any]) -> Sequence[Any]:
        """Convert a message's JSON values to the arguments that `deliver` expects."""
        return msgspec.convert(arguments, tuple[list[Payload]])

    def is_outage(self, error: Exception) -> bool:
        """Whether an error of `deliver` is likely to affect other entries too."""
        return isinstance(error, StoreError)

    def prune_receipts(self, before: float) -> None:
        """Forget the deliveries before this time, if it `ignores_redeliveries`."""

    @cached_property
    def _producer(self) -> OutboxProducer:
        return OutboxProducer(self)

    @cached_property
    def _relay(self) -> OutboxRelay:
        return OutboxRelay(self)
