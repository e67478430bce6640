"""The value types of a workflow's history, which the core replays and the store keeps."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from jobkit.payload import Payload
from jobkit.utils.ids import generate_id

type EntryKind = Literal["step", "children", "sleep", "event", "compensation", "end"]
type EntryState = Literal[
    "new",  # Not stored yet.
    "added",  # A compensation that has not started.
    "waiting",
    "finished",
    "timed_out",  # An event wait that received no event.
    "caught",  # It raised, and `perform` continued, so every replay raises the same error.
    "failed",  # Its error ended the run, so the next run retries the step or the failed children.
]

FINAL_REPLAY_CLASS = "jobkit.core.workflows.final_replay.FinalReplayJob"

_VERSION_INDEX = 14  # Of the version digit in a UUID's text.
_NODE_INDEX = 24  # Of its last 48 bits.


class Entry(Struct, gc=False):
    """One workflow call. `kind`, `name` and `occurrence` identify it in a replay."""

    position: int  # From 1.
    kind: EntryKind
    name: str
    occurrence: int  # From 1, among the calls of this kind and name.
    state: EntryState
    started_at: float
    fingerprint: str | None = None  # A hash of the call's arguments.
    ended_at: float | None = None
    due_at: float | None = None  # The end of a sleep, or the timeout of an event wait.
    origin: str | None = None  # The `module:qualname` of a step, or the name of a received event.
    batch_id: str | None = None  # Of the children, or of a compensation that has started.
    child_count: int | None = None
    last_result_id: int | None = None  # Later results come from an operator's retry of a child.
    data: str | None = None  # JSON: a result, an event's payload, an error or a `Payload`.

    @property
    def key(self) -> tuple[str, str, int]:
        return self.kind, self.name, self.occurrence

    def __str__(self) -> str:
        noun = {"children": "the child", "event": "the wait for"}.get(self.kind, f"the {self.kind}")
        return f"{noun} {self.name!r}" + f" (call {self.occurrence})" * (self.occurrence > 1)


class HistoryChange(Struct):
    """An entry to store, and the writes that commit with it."""

    entry: Entry
    is_new: bool = False
    children: Sequence[Payload] = ()
    queue_writes: list[Callable[[Any], object]] = []  # Each takes the store's connection.
    consumed_event_id: int | None = None
    retries_children: bool = False

    def has_side_effects(self) -> bool:
        writes = self.children or self.queue_writes or self.retries_children
        return bool(writes) or self.consumed_event_id is not None


class StoredError(Struct):
    """The `data` of a step that raised. `tree` has what is needed to raise it again."""

    error_class: str
    message: str
    tree: list[Any]

    @classmethod
    def decode(cls, data: str | None) -> StoredError:
        return msgspec.json.decode(data or "", type=cls)


class WorkflowState(Struct, omit_defaults=True):
    """Stored in a workflow's `steps` column: what it last waited for."""

    position: int | None = None  # Of the entry that waits.
    batch_id: str | None = None
    event_names: tuple[str, ...] = ()
    generation: int = 0  # How often it has called `continue_as_new`.

    @classmethod
    def decode(cls, steps: str | None) -> WorkflowState:
        return msgspec.json.decode(steps or "{}", type=cls)


class ChildResult(NamedTuple):
    """How a batch member ended. Of a merged child, how the job that replaced it ended."""

    id: int
    job_id: str
    state: str | None  # None while the job that replaced it has not ended.
    result: str | None
    error_class: str | None


class BufferedEvent(NamedTuple):
    id: int
    name: str
    payload: str


def generate_child_batch_id() -> str:
    """A UUIDv8, which marks the batch as a workflow's children without a column of its own."""
    base = generate_id()
    node = int(base[_NODE_INDEX:], 16) >> 1  # Leaves room for `get_child_id`.
    return f"{base[:_VERSION_INDEX]}8{base[_VERSION_INDEX + 1 : _NODE_INDEX]}{node:012x}"


def is_child_batch(batch_id: str | None) -> bool:
    return batch_id is not None and batch_id[_VERSION_INDEX : _VERSION_INDEX + 1] == "8"


def get_child_id(batch_id: str, index: int) -> str:
    """Children have consecutive ids, so the history need not list them."""
    return f"{batch_id[:_NODE_INDEX]}{int(batch_id[_NODE_INDEX:], 16) + 1 + index:012x}"


def can_have_duplicates(flow: str | None) -> bool:
    """Whether `@unique` or `@debounce` may merge another job into the job with this `Flow`."""
    return flow is not None and ('"unique":' in flow or '"debounce":' in flow)


def can_merge(batch_id: str | None, survivor_batch_id: str | None) -> bool:
    """A child is cancelled with its workflow, so only another child may be merged into it."""
    return is_child_batch(batch_id) or not is_child_batch(survivor_batch_id)
