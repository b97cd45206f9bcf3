"""Logging of jobs to MLflow. Other packages import the modules that load MLflow lazily."""

import os

# MLflow reads this on import, which follows the import of this package.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
