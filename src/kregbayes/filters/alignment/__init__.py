"""Bring values that were sampled at other times to the rows of the observations."""
