"""Parses and validates settings: the Flask config, `queue.yml` and `recurring.yml`."""
