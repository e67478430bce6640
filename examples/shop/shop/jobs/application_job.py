from jobkit import Job, RecordNotFound, discard_on


@discard_on(RecordNotFound)
class ApplicationJob(Job):
    """The base class of the shop's jobs."""


class SolidJob(ApplicationJob):
    """For jobs that require `solid`. They stay there if the default adapter is a broker."""

    queue_adapter = "solid"
