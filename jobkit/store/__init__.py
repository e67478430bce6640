"""All of jobkit's SQL. It depends on payloads, not on job classes.

A job is one row in `jobkit_jobs` until it ends and `archive` moves it to `jobkit_history`:

    inserts      stores it as scheduled, blocked or ready
    maintenance  releases it when it is due
    admission    applies its unique constraint, concurrency limit and rate limit
    claims       assigns it to a worker
    outcomes     records the result of each run
"""
