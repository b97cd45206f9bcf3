"""Baseline filters, for comparison with the kernel filters."""
