"""Causal preprocessing of observations, and tests of their distribution."""
