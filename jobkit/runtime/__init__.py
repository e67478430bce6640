"""Processes and threads. This package contains no SQL."""
