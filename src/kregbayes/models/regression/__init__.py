"""Regressions that are fitted once without each fold, and once on all rows."""
