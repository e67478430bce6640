"""Builds the `Payload` of a job from its arguments and options."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec

from jobkit import signals
from jobkit.arguments import dump_call, read_call
from jobkit.arguments.dumping import RECORD_MARK
from jobkit.config.durations import to_seconds
from jobkit.core.adapter import Adapter
from jobkit.core.app_state import AppState
from jobkit.core.contexts import capture_contexts
from jobkit.core.definition import Definition
from jobkit.core.flow_control import apply_flow_rules
from jobkit.core.options import Options, check_priority, check_queue
from jobkit.orm.session import build_missing_session_error
from jobkit.payload import Payload, to_json
from jobkit.utils.logging import logger

if TYPE_CHECKING:
    from jobkit.core.job import Job

#: Called with each job that is being enqueued, and may raise. A running workflow sets it.
enqueue_guard: ContextVar[Callable[[Job], None] | None] = ContextVar("enqueue_guard", default=None)


def build_payload(
    app_state: AppState,
    adapter: Adapter,
    job: Job,
    now: float,
    names: tuple[str, ...] | None = None,
) -> Payload:
    """`names` are the positional arguments' names, or None if a callback may have changed them."""
    definition, options = job._definition, job._options
    if guard := enqueue_guard.get():
        guard(job)
    if definition.needs_import_check:
        _warn_if_not_importable(app_state, adapter, definition)
    if signals.enqueuing.receivers:
        signals.enqueuing.emit(app_state.app, job=job)
    if names is None:
        names = definition.check_call(job.args, job.kwargs)
    priority = (
        job.choose_priority() if not options or options.priority is None else options.priority
    )
    if priority or priority is None:
        job.priority = priority = check_priority(priority)
        adapter.require("priorities", definition.name)
    elif options:
        job.priority = priority
    scheduled_at = options.get_due_time(now) if options else None
    if scheduled_at is not None and scheduled_at > now:
        adapter.require("delays", definition.name)
    if (contexts := capture_contexts(app_state)) or job._contexts:
        job._contexts = contexts
    job._payload = payload = Payload(
        job.job_id,
        definition.name,
        job._queue_name or resolve_queue_name(app_state, job),
        priority or 0,
        dump_call(job.args, names, job.kwargs, job.metadata, contexts),
        now,
        scheduled_at,
    )
    if job._flow_rules:
        apply_flow_rules(job, payload)
    if options:
        payload.expires_at = options.get_expiry_time(now)
        if options.timeout is not None:
            adapter.require("timeout", definition.name)
            payload.arguments = update_call(payload.arguments, timeout=to_seconds(options.timeout))
    if (chunk_rule := job._chunk_rule) and chunk_rule.key:
        payload.arguments = update_call(payload.arguments, chunk_key=chunk_rule.build_key(job))
    if app_state.session.is_missing and RECORD_MARK in payload.arguments:
        raise build_missing_session_error(f"The record among the arguments of {type(job).__name__}")
    return payload


def _warn_if_not_importable(app_state: AppState, adapter: Adapter, definition: Definition) -> None:
    definition.needs_import_check = False
    if adapter.needs_worker and not app_state.registry.is_importable(definition.name):
        logger.warning(
            "%s is defined in a script that workers do not import, so its jobs will fail. "
            "Move the class to the app's jobs package, or add its module to JOBKIT_IMPORTS.",
            definition.name,
        )


def replace_arguments(job: Job, payload: Payload) -> str:
    """`payload.arguments` with the current args, kwargs and metadata of `job`."""
    names = job._definition.check_call(job.args, job.kwargs)
    new = read_call(dump_call(job.args, names, job.kwargs, job.metadata))
    rule = job._chunk_rule
    return update_call(
        payload.arguments,
        args=new.args,
        names=new.names,
        kwargs=new.kwargs,
        metadata=new.metadata,
        chunk_key=rule.build_key(job) if rule and rule.key else None,
    )


def update_call(arguments: str, **changes: Any) -> str:
    """The stored call `arguments`, with `changes` to its fields."""
    return to_json(msgspec.structs.replace(read_call(arguments), **changes))


def make_times_relative(job: Job, payload: Payload) -> None:
    """For a batch callback, a compensation or a schedule's template, which is enqueued later."""
    options, offsets = job._options or Options(), {}
    if payload.scheduled_at is not None and options.wait_until is None:
        offsets["wait"] = payload.scheduled_at - payload.enqueued_at
    if options.expires_in is not None:
        offsets["expires_in"], payload.expires_at = to_seconds(options.expires_in), None
    if offsets:
        payload.arguments = update_call(payload.arguments, **offsets)


def resolve_queue_name(app_state: AppState | None, job: Job) -> str:
    name = (job._options and job._options.queue) or job.choose_queue() or "default"
    return app_state.queue_names[name] if app_state else check_queue(name)
