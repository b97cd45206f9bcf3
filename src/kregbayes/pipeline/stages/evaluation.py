"""The stages that apply a fitted filter: evaluate and predict."""

import numpy as np
import pandas as pd

from kregbayes.datasets.recording import Recording
from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.settings import Settings
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.tables import create_estimates_table
from kregbayes.pipeline.runner import FilterRunner
from kregbayes.pipeline.stages.metrics import Evaluation
from kregbayes.pipeline.stages.timing import measure_time
lazy from kregbayes.pipeline.stages import figures

_MAX_FORECAST_ROWS = 5_000_000


def evaluate_filter(
    job: Job, settings: Settings, runner: FilterRunner, recording: Recording, *, quiet: bool
) -> None:
    """Write the estimates and, unless the stage is predict, compute their metrics."""
    true_states = None if settings.stage == "predict" else runner.get_true_states(recording)
    if true_states is None and settings.stage == "evaluate":
        raise InputError("The test data has no true states to evaluate on. Use stage=predict.")
    title = "Smoothing" if settings.smooth else "Filtering"
    with (
        terminal.show_progress(title, len(recording), quiet=quiet) as advance,
        measure_time() as timing,
    ):
        estimates = runner.estimate(recording, smooth=settings.smooth, progress=advance)
    names, periods = runner.get_state_names(recording), runner.model.layout_.periods
    evaluation = None
    if true_states is not None:
        evaluation = Evaluation.from_layout(estimates, true_states, runner.model.layout_)
        true_states = evaluation.true_states
        job.curve = evaluation.compute_running_mse()
        job.metrics |= evaluation.compute_metrics() | {"running_mse": job.curve[-1][1]}
    job.metrics |= {
        "step_microseconds": 1e6 * timing.seconds / len(recording),
        "unfamiliar_rows": int(estimates.unfamiliar.sum()),
        "lost_rows": int(estimates.lost.sum()),
    }
    if settings.save.estimates:
        job.write_table("estimates.csv", create_estimates_table(estimates, names, recording.labels))
    if settings.forecast:
        with terminal.show_progress("Forecasting", None, quiet=quiet):
            table = _create_forecast_table(runner, recording, settings.forecast)
        job.write_table("forecast.csv", table)
    if settings.save.figures:
        with job.create_output("estimates.png") as path:
            figures.draw_estimates(
                path, estimates, true_states, names, periods, recording.sequences()
            )
        if evaluation:
            with job.create_output("running_error.png") as path:
                figures.draw_running_error(path, job.curve)
            with job.create_output("calibration.png") as path:
                figures.draw_calibration(path, evaluation)


def _create_forecast_table(runner: FilterRunner, recording: Recording, steps: int) -> pd.DataFrame:
    """Return the labels of each sequence's last row, with a forecast of `steps` steps."""
    if (row_count := steps * len(recording.sequences())) > _MAX_FORECAST_ROWS:
        raise InputError(
            f"forecast={steps} gives {row_count:,} rows; the limit is {_MAX_FORECAST_ROWS:,}."
        )
    tables, names = [], runner.get_state_names(recording)
    for last_row, estimates in runner.forecast(recording, steps):
        labels = pd.DataFrame({"steps_ahead": np.arange(1, steps + 1)})
        if recording.labels is not None:
            last_labels = recording.labels.iloc[[last_row] * steps].reset_index(drop=True)
            labels = pd.concat([last_labels, labels], axis=1)
        tables.append(create_estimates_table(estimates, names, labels).iloc[:, :-1])
    return pd.concat(tables)
