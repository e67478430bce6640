"""Read-only queries on stored jobs."""
