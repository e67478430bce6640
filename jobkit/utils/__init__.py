"""Helpers that depend on no other part of jobkit, except its errors."""
