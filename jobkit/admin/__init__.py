"""Queries and operations on stored jobs, shared by `JobKit`, the CLI and the dashboard."""
