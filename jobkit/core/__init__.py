"""The job model, the enqueue pipeline and job execution. It contains no SQL."""
