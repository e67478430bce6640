"""The app that jobkit is measured in."""
