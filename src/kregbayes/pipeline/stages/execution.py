"""Preparation and execution of one job, apart from its tracking."""

import hashlib
import json
import sys
import warnings
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before threads can be limited)
import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from threadpoolctl import threadpool_limits

from kregbayes.datasets.recording import Dataset
from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.building import build_filter, import_object, instantiate_config
from kregbayes.pipeline.config.hydra_internals import omit_hydra_node
from kregbayes.pipeline.config.overrides import shorten_key
from kregbayes.pipeline.config.settings import Settings, read_settings
from kregbayes.pipeline.installation import CONFIG_DIRECTORY, compute_code_digest
from kregbayes.pipeline.job import Job, flatten_config
from kregbayes.pipeline.model_metadata import ModelMetadata
from kregbayes.pipeline.output.tables import check_state_names
from kregbayes.pipeline.runner import FilterRunner
from kregbayes.pipeline.stages.data_summary import write_data_summary
from kregbayes.pipeline.stages.evaluation import evaluate_filter
from kregbayes.pipeline.stages.models import (
    check_bounds,
    check_periods,
    get_column_names,
    get_state_settings,
    load_model,
)
from kregbayes.pipeline.stages.outputs import remove_stale_outputs
from kregbayes.pipeline.stages.training import (
    get_fitted_params,
    list_candidate_configs,
    train_filter,
)

_LOGGED_KEYS = ("stage", "seed", "model", "smooth", "forecast", "validation_share")
_HINT_MODEL_TARGET = "filter.hint_model._target_"


def resolve_config(config: DictConfig) -> dict[str, Any]:
    """Return the config without Hydra's node, and add the user's config directory to `sys.path`."""
    for source in HydraConfig.get().runtime.config_sources:
        if source.schema == "file" and source.provider != "main" and source.path not in sys.path:
            sys.path.append(source.path)
    resolved: Any = OmegaConf.to_container(
        omit_hydra_node(config), resolve=True, throw_on_missing=True
    )
    return resolved


def create_job(config: dict[str, Any], directory: Path) -> Job:
    """Create the record of the job that Hydra has composed."""
    hydra = HydraConfig.get()
    choices = {group: str(hydra.runtime.choices[group]) for group in ("dataset", "filter")}
    job = Job(
        directory=directory,
        name="",
        config=config,
        arguments=list(hydra.overrides.task),
        tags=choices | {"seed": str(config["seed"]), "stage": str(config["stage"])},
        params=choices | {key: config[key] for key in _LOGGED_KEYS},
    )
    job.params |= flatten_config(config["dataset"], "dataset.")
    return job


def format_run_name(job: Job) -> str:
    """Return a name such as "pkbr on toy, posterior_ridge=0.01, seed 3"."""
    data = job.tags["dataset"]
    file = job.config["dataset"].get("train") or job.config["dataset"].get("test")
    if isinstance(file, str):
        data = "/".join(Path(file).parts[-2:])
    details = [
        f"{shorten_key(key)}={terminal.format_value(job.params.get(key, value))}"
        for key, value in job.overrides.items()
        if key.startswith("filter.")
        or (key in job.swept_keys and key not in (*job.tags, "dataset.train"))
    ]
    stage = "" if job.tags["stage"] == "all" else f"{job.tags['stage']} "
    return ", ".join(
        [f"{stage}{job.tags['filter']} on {data}", *details, f"seed {job.tags['seed']}"]
    )


@dataclass(frozen=True)
class PreparedJob:
    """A job whose config has been validated and whose inputs have been read."""

    job: Job
    settings: Settings
    dataset: Dataset
    runner: FilterRunner | None
    quiet: bool

    def run_stages(self) -> None:
        """Run the job's stages, and replace an earlier job's results."""
        job, settings, runner = self.job, self.settings, self.runner
        # The inputs have been read, so only a custom filter uses this working directory.
        working_directory = chdir(job.directory) if HydraConfig.get().job.chdir else nullcontext()
        if settings.trains and self.dataset.files:
            write_data_summary(job, self.dataset, quiet=self.quiet)
        # A fixed thread count gives the same rounding in a single job and in a sweep.
        with working_directory, threadpool_limits(settings.threads):
            runner = runner or train_filter(job, settings, self.dataset, quiet=self.quiet)
            if settings.stage != "train":
                assert self.dataset.test is not None
                evaluate_filter(job, settings, runner, self.dataset.test, quiet=self.quiet)
        with job.create_output("metrics.json") as path:
            path.write_text(json.dumps(job.metrics, indent=1))
        with job.create_output("config.yaml") as path:
            OmegaConf.save(job.config, path)
        remove_stale_outputs(job, settings)


def prepare_job(job: Job, *, in_sweep: bool) -> PreparedJob:
    """Validate all that can be validated before training, and read the inputs."""
    if job.config["save"]["figures"] is None:
        job.config["save"]["figures"] = not in_sweep
    settings = read_settings(job.config)
    runner = None
    if settings.trains:
        job.params |= _get_filter_params(settings.filter)
        for config in list_candidate_configs(settings, job.tags["filter"], job.overrides):
            model = build_filter(config, settings.seed)
        source = instantiate_config(settings.dataset, "dataset")
    else:
        runner, source = _load_saved_model(job, settings)
    job.name = format_run_name(job)
    dataset = source.load(settings.seed, train=settings.trains, test=settings.stage != "train")
    if settings.trains and "system" in model.get_params(deep=False) and dataset.system is None:
        raise InputError(
            f"filter={job.tags['filter']} needs the system's true equations, which "
            f"dataset={job.tags['dataset']} does not have. Choose a filter that learns from "
            "recordings: auto, kregbayes, pkbr, kbr or kf."
        )
    if dataset.train is not None and dataset.train.states is not None:
        check_state_names(dataset.train.states.columns)
    if runner:
        check_periods(runner.model, dataset.periods)
        check_bounds(runner.model, dataset.bounds)
    elif dataset.bounds and "bounds" not in model.get_params(deep=False):
        warnings.warn(
            f"filter={job.tags['filter']} cannot use dataset.bounds, so its estimates may leave "
            "them.",
            stacklevel=1,
        )
    job.digests |= dataset.digests | {"kregbayes": compute_code_digest()}
    combined = hashlib.sha256(" ".join(dataset.digests.values()).encode())
    job.tags["data_digest"] = combined.hexdigest()
    return PreparedJob(job, settings, dataset, runner, quiet=in_sweep)


def import_filter(settings: Settings) -> None:
    """Import a custom filter's and hint model's class, since loading a model imports nothing."""
    import_object(settings.filter.get("_target_"), "filter._target_")
    if isinstance(hint_model := settings.filter.get("hint_model"), dict):
        import_object(hint_model.get("_target_"), _HINT_MODEL_TARGET)


def _get_filter_params(config: dict[str, Any]) -> dict[str, Any]:
    """Use the same keys for every filter, since MLflow plots a missing one as a number."""
    return dict.fromkeys(_list_filter_keys(), "n/a") | flatten_config(config, "filter.")


@cache
def _list_filter_keys() -> set[str]:
    configs = (yaml.safe_load(path.read_bytes()) for path in CONFIG_DIRECTORY.glob("filter/*.yaml"))
    keys = {key for config in configs for key in flatten_config(config, "filter.")}
    return keys - {"filter.defaults"}


def _load_saved_model(job: Job, settings: Settings) -> tuple[FilterRunner, Any]:
    """Return the saved model, and a data source with the column roles of its training."""
    instantiate_config(settings.dataset, "dataset")
    import_filter(settings)
    model, job.digests["model"] = load_model(settings)
    metadata = ModelMetadata.from_model(model)
    if metadata.dataset not in (None, job.tags["dataset"]) and "dataset" not in job.overrides:
        raise InputError(
            f"The model was trained on dataset={metadata.dataset}. Name the data to run it on, "
            "as in dataset=csv dataset.test=new.csv."
        )
    for key, value in job.overrides.items():
        # This key only names the class to import.
        if key == _HINT_MODEL_TARGET and getattr(model, "hint_model", None) is not None:
            continue
        if key.startswith("filter.") or (key == "filter" and value != metadata.name):
            raise InputError(
                f"{key}={value} cannot be used with stage={settings.stage}: the saved model is "
                f"a trained {metadata.name}. Train again to change it."
            )
    job.tags["filter"] = job.params["filter"] = metadata.name
    job.params |= _get_filter_params(metadata.config) | get_fitted_params(metadata.config, model)
    job.config["filter"] = metadata.config
    unset = {key for key, value in settings.dataset.items() if value is None}
    roles = metadata.roles | metadata.options | get_column_names(model) | get_state_settings(model)
    saved_roles = {role: names for role, names in roles.items() if role in unset}
    source = instantiate_config(settings.dataset | saved_roles, "dataset")
    return FilterRunner(model, metadata.use_hints), source
