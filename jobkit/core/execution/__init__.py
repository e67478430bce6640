"""The path from a `Payload` to an `Outcome`."""
