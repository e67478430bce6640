"""The dependencies that an adapter gives to the runtime."""

from dataclasses import dataclass

from jobkit.core.adapter import Adapter
from jobkit.core.app_state import AppState
from jobkit.store.connections import Store


@dataclass(frozen=True, slots=True)
class RuntimeContext:
    app_state: AppState
    store: Store
    adapter: Adapter
