"""Filters that implement one protocol: fit, then filter, smooth or step online."""
