"""Calibration of variances on held-out errors. `inflation` and `power_law` are its two maps."""
