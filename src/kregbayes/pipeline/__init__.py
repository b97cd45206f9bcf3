"""The `kregbayes` command: config, data set, fitted filter, estimates, metrics, MLflow run.

Imports point down this list:

    command
    reports, sweeps
    stages
    tracking
    serving
    job, building, runner, model_metadata
    config, output
    errors, installation, passwords, plotting, preemption, signals, startup, terminal

MLflow and seaborn take a second each to import, so the modules that need them are imported lazily,
after the config has been validated.
"""
