"""Transition and observation models that act on particles."""
