workers:
  - queues: [payments, "*"]  # A charge never waits behind an announcement.
    threads: 3
