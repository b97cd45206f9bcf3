"""The reports of the built-in recipes. docs/sweeps.md specifies a report function."""
