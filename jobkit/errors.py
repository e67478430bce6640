"""Every exception that jobkit raises or catches by name."""


class JobKitError(Exception):
    """Base of jobkit's errors. The message names the cause and the fix."""


class ConfigurationError(JobKitError):
    """A setting, a config file or the app's set-up is wrong."""


class UnsupportedFeature(ConfigurationError):
    """A job or a call needs something that its adapter does not support."""


class StoreError(JobKitError):
    """The queue's database or broker could not be reached, or rejected a statement."""


class EnqueueError(StoreError):
    """A job could not be stored."""


class SchemaError(EnqueueError):
    """jobkit's tables are missing or belong to another release."""


class SerializationError(JobKitError):
    """A value cannot be stored so that it comes back equal and of the same type."""


class DeserializationError(JobKitError):
    """A stored value could not be loaded. `__cause__` says why."""


class MissingDefinition(DeserializationError):
    """A stored value needs a class, enum member, serializer or context that this process lacks."""


class RecordNotFound(DeserializationError):
    """A record that was passed to a job has since been deleted."""


class UnknownJobClass(JobKitError):
    """No `Job` subclass has a stored name."""


class UncommittedJobs(JobKitError):
    """Jobs were enqueued in a transaction that was neither committed nor rolled back."""


class UncommittedChanges(JobKitError):
    """A job returned while its session had writes that were neither committed nor rolled back."""


class TransactionError(JobKitError):
    """A transactional job tried to end the transaction that jobkit ends for it."""


class InvalidStep(JobKitError):
    """A job's steps are repeated, nested, or not the ones it had when it was interrupted."""


class JobTimeout(JobKitError):
    """A job ran past its `timeout`. Name it in `retry_on` or `discard_on`."""


class JobExpired(JobKitError):
    """Recorded on a job that did not start by its `expires_at`."""


class WorkerCrashed(JobKitError):
    """Recorded on a job whose process died while it ran."""


class JobFailed(JobKitError):
    """A job whose result was awaited ended in a `state` other than `finished`."""

    def __init__(self, job_id: str, state: str, error_class: str | None) -> None:
        super().__init__(job_id, state, error_class)
        self.job_id, self.state, self.error_class = job_id, state, error_class

    def __str__(self) -> str:
        cause = f", with the error {self.error_class}" if self.error_class else ""
        return f"Job {self.job_id} ended in the state {self.state}{cause}."


class WorkflowError(JobKitError):
    """A workflow's `perform` did something that cannot be replayed."""


class ReplayMismatch(WorkflowError):
    """A replay reached a recorded step or child with other arguments."""


class Abort(Exception):
    """Raise it in a before callback to halt the enqueue or the run."""


class Interrupt(BaseException):
    """Unwinds a job that has to stop. `except Exception` in the job does not catch it."""


class ForcedInterrupt(Interrupt):
    """Unwinds a job outside a checkpoint, so its progress is unknown."""


def get_cause_chain(error: BaseException | None) -> list[BaseException]:
    """The error, its cause, and so on. `raise error from error` makes the chain cyclic."""
    chain: dict[int, BaseException] = {}
    while error is not None and id(error) not in chain:
        chain[id(error)] = error
        error = error.__cause__
    return list(chain.values())
