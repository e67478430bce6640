"""The path from `perform_later` to an adapter."""
