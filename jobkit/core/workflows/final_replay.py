"""Replays a workflow that was stopped after some work, to collect that work's compensation."""

import msgspec

from jobkit.arguments import read_call
from jobkit.core.execution.binding import bind_call
from jobkit.core.execution.loading import instantiate_job, load_values
from jobkit.core.execution.state import ExecutionState
from jobkit.core.job import Job
from jobkit.errors import ForcedInterrupt, Interrupt
from jobkit.payload import Payload


class FinalReplayJob(Job):
    """`store.workflows.termination` enqueues it by name, with the workflow's metadata."""

    def perform(self, workflow_id: str) -> None:
        state = self._execution
        assert state.run
        state.has_checkpoints, run, app_state = True, state.run, state.run.app_state
        # The history is the workflow's, and the claim that fences its writes is this job's.
        claim = msgspec.structs.replace(state.payload, job_id=workflow_id)
        entries = run.open_journal(ExecutionState(self, claim, run, state.timeout)).read_entries()
        end = next(entry for entry in entries if entry.kind == "end")
        payload = msgspec.json.decode(end.data or "", type=Payload)
        payload.row = claim.row
        workflow = instantiate_job(app_state.registry.find_job(payload.job_class), payload)
        call = read_call(payload.arguments)
        bind_call(workflow._definition, call)
        workflow.metadata, workflow._contexts = self.metadata, self._contexts
        load_values(app_state, workflow, payload, call)
        workflow._execution = ExecutionState(workflow, payload, run, state.timeout, "cancel")
        try:
            workflow._replay_for_compensations()  # type: ignore[attr-defined]
        except ForcedInterrupt:
            raise
        except Interrupt:
            pass  # It has reached the first call that had not completed.
        app_state.session.discard()
