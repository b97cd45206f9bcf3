"""The components of the simulated data sources, `datasets.toy` and `datasets.camera`."""
