"""A probe runs once in a separate process, and returns named metrics."""

type Metrics = dict[str, float]
