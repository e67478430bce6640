"""The SQL of workflows: their histories, events, wake-ups and children's results."""
