"""Code shared by the Celery and RQ adapters."""
