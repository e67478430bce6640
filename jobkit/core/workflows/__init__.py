"""Durable workflows: jobs whose `perform` is replayed against a stored history."""
