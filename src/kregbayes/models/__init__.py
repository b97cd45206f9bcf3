"""Learned components that filters share. They know nothing of the `Filter` protocol."""
