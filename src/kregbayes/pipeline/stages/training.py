"""The training stage: validate, select a config, and fit on all training rows."""

import copy
import itertools
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kregbayes.datasets.recording import Dataset, Recording
from kregbayes.errors import InputError
from kregbayes.filters.base import Filter
from kregbayes.filters.kernel_bayes import KernelBayesFilter
from kregbayes.pipeline import terminal
from kregbayes.pipeline.building import build_filter
from kregbayes.pipeline.config.settings import Settings
from kregbayes.pipeline.job import Job, flatten_config
from kregbayes.pipeline.runner import FilterRunner, fit_filter
from kregbayes.pipeline.stages.holdout import split_holdout
from kregbayes.pipeline.stages.metrics import Evaluation
from kregbayes.pipeline.stages.models import save_model
from kregbayes.pipeline.stages.timing import measure_time
from kregbayes.pipeline.stages.weights import trace_predictions, trace_weights
lazy from kregbayes.pipeline.stages.beta_figure import draw_weights
lazy from kregbayes.pipeline.stages.embedding_figure import draw_embeddings


@dataclass(frozen=True)
class _Trial:
    """One filter config, fitted, with its validation metrics."""

    config: dict[str, Any]
    runner: FilterRunner
    seconds: float
    metrics: dict[str, float]


def list_candidate_configs(
    settings: Settings, name: str, fixed: Collection[str]
) -> list[dict[str, Any]]:
    """Return the filter's config at each point of its `tune` grid, except for `fixed` keys."""
    grid = (settings.tune or {}).get(name, {})
    grid = {key: values for key, values in grid.items() if f"filter.{key}" not in fixed}
    configs = []
    for values in itertools.product(*grid.values()):
        configs.append(copy.deepcopy(settings.filter))
        for key, value in zip(grid, values, strict=True):
            *parents, leaf = key.split(".")
            node = configs[-1]
            for parent in parents:
                node = node.get(parent) or {}
            if leaf not in node:
                raise InputError(f"tune.{name}: there is no key filter.{key}.")
            node[leaf] = value
    return configs


def train_filter(job: Job, settings: Settings, dataset: Dataset, *, quiet: bool) -> FilterRunner:
    """Fit the job's filter, and write the model and the validation results."""
    assert dataset.train is not None
    configs = list_candidate_configs(settings, job.tags["filter"], job.overrides)
    training, validation = dataset.train, dataset.validation
    if validation is None and settings.validation_share:
        training, validation = split_holdout(dataset.train, settings.validation_share)
    best, validation_error = None, None
    if validation is not None:
        title = "Training" if training is dataset.train else "Validating"
        try:
            with terminal.show_progress(title, None, quiet=quiet):
                best = _select_best_trial(job, settings, configs, dataset, training, validation)
        except InputError as error:
            if training is dataset.train or len(configs) > 1:
                raise
            validation_error = error
    elif len(configs) > 1:
        raise InputError("tune needs validation rows, and there are none.")
    if best is not None and validation is not None:
        job.metrics |= best.metrics
        _write_weights(job, settings, best.runner, validation)
    if best is None or training is not dataset.train:
        with terminal.show_progress("Training", None, quiet=quiet):
            best = _run_trial(
                configs[0] if best is None else best.config, settings, dataset, dataset.train
            )
    if validation_error:
        warnings.warn(f"There are no validation metrics. {validation_error}", stacklevel=1)
    job.metrics["fit_seconds"] = best.seconds
    job.metrics["kregbayes_weight"] = _get_kregbayes_weight(best.runner.model)
    job.config["filter"] = best.config
    job.params |= get_fitted_params(best.config, best.runner.model)
    # As parameters, these would displace the user's settings in MLflow's compare view.
    choices = flatten_config(getattr(best.runner.model, "choices_", {}), "chosen.")
    job.tags |= {key: str(value) for key, value in choices.items()}
    if settings.save.model:
        save_model(job, best.runner, dataset.files)
    return best.runner


def get_fitted_params(config: dict[str, Any], model: Filter) -> dict[str, Any]:
    """The keys of a filter's `config`, with the value that `fit` gave each unset one."""
    choices = getattr(model, "choices_", {})
    values = {
        key: choices.get(key, getattr(model, f"{key}_", None))
        for key, value in config.items()
        if value is None
    }
    resolved = {key: value for key, value in values.items() if isinstance(value, float | int | str)}
    return flatten_config(config | resolved, "filter.")


def _select_best_trial(
    job: Job,
    settings: Settings,
    configs: list[dict[str, Any]],
    dataset: Dataset,
    training: Recording,
    validation: Recording,
) -> _Trial:
    """Return the trial with the lowest objective on the validation rows."""

    def get_loss(trial: _Trial) -> float:
        return trial.metrics.get(settings.objective, trial.metrics["validation_mse"])

    best, rows = None, []
    with measure_time() as timing:
        for config in configs:
            trial = _run_trial(config, settings, dataset, training, validation)
            rows.append(get_fitted_params(config, trial.runner.model) | trial.metrics)
            if best is None or get_loss(trial) < get_loss(best):
                best = trial
    if len(configs) > 1:
        job.metrics["tune_seconds"] = timing.seconds
        job.write_table("tuning.csv", pd.DataFrame(rows))
    assert best is not None
    return best


def _run_trial(
    config: dict[str, Any],
    settings: Settings,
    dataset: Dataset,
    training: Recording,
    validation: Recording | None = None,
) -> _Trial:
    model = build_filter(config, settings.seed, dataset)
    if isinstance(model, KernelBayesFilter) and dataset.train and training is not dataset.train:
        # The engine depends on the row count, and validation must score that of the final fit.
        model.check_parameters()
        is_labelled = np.isfinite(np.asarray(dataset.train.states)).all(axis=1)
        model.exact = model.is_exact(int(is_labelled.sum()))
    with measure_time() as timing:
        runner = fit_filter(model, training, use_hints=config.get("use_hints", True))
    metrics = (
        {} if validation is None else _compute_validation_metrics(runner, validation, settings)
    )
    return _Trial(config, runner, timing.seconds, metrics)


def _compute_validation_metrics(
    runner: FilterRunner, validation: Recording, settings: Settings
) -> dict[str, float]:
    if (true_states := runner.get_true_states(validation)) is None:
        raise InputError("The validation rows have no true states.")
    estimates = runner.estimate(validation, smooth=settings.smooth)
    scores = Evaluation.from_layout(estimates, true_states, runner.model.layout_).compute_metrics()
    return {f"validation_{name}": scores[name] for name in ("mse", "nmse") if name in scores}


def _get_kregbayes_weight(model: Any) -> float:
    """Return the stacking weight of the kRegBayes member: 1 for that filter alone, 0 without it.

    Every filter logs one, since MLflow plots a missing metric as a number.
    """
    if isinstance(model, KernelBayesFilter):
        return float(model.method == "pkbr")
    return float(getattr(model, "choices_", {}).get("kregbayes.weight", 0.0))


def _write_weights(
    job: Job, settings: Settings, runner: FilterRunner, validation: Recording
) -> None:
    model: Any = runner.model
    filter_label = job.tags["filter"]
    if (member := getattr(model, "kregbayes_", None)) is not None:
        weight = _get_kregbayes_weight(model)
        filter_label = f"kRegBayes member of {filter_label}, stacking weight {weight:.2g}"
        runner = FilterRunner(member, runner.use_hints and member.hint_refusal is None)
    trace = trace_weights(runner, validation)
    job.metrics["thresholded_share"] = float(np.mean(trace.thresholded_shares)) if trace else 0.0
    if settings.save.figures and (trace := trace or trace_predictions(runner, validation)):
        job.write_table("beta_weights.csv", trace.create_table())
        job.write_table("thresholding.csv", trace.create_summary_table())
        with job.create_output("beta_weights.png") as path:
            draw_weights(path, trace, filter_label)
        with job.create_output("embeddings.png") as path:
            draw_embeddings(path, trace, filter_label)
