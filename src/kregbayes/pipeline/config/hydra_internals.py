"""All use of Hydra beyond its documented API, so that an upgrade of Hydra affects one module.

The public API cannot compose a config for a launcher, parse sweeps, or run callbacks outside
`hydra.main`.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, env_override
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, flag_override


@dataclass(frozen=True)
class ParsedOverride:
    """One override in Hydra's grammar.

    Attributes:
        key: with its prefix, such as `+`.
        sweep_values: the values of a sweep, or the lower bound of an interval; otherwise None.
    """

    text: str
    key: str
    sweep_values: list[str] | None
    is_interval: bool


@dataclass(frozen=True)
class SweepBackend:
    """The sweeper and the launcher that a config selects."""

    plugin_arguments: dict[str, Any]

    def run_sweeper(self, overrides: list[str]) -> None:
        Plugins.instance().instantiate_sweeper(**self.plugin_arguments).sweep(overrides)

    def launch_job(self, overrides: list[str]) -> None:
        launcher = Plugins.instance().instantiate_launcher(**self.plugin_arguments)
        launcher.launch([overrides], initial_job_idx=0)


def parse_flags(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return Hydra's flags and overrides, and the arguments that it does not recognise."""
    parser = get_args_parser()
    parser.set_defaults(config_name="config")
    return parser.parse_known_intermixed_args(arguments)


def parse_overrides(overrides: Sequence[str]) -> list[ParsedOverride]:
    # The config loader expands a glob of configs.
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    return list(map(_convert_override, parser.parse_overrides(list(overrides))))


def is_valid_override(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    return True


def quote_value(text: str, *, use_double_quotes: bool = False) -> str:
    return QuotedString(text, Quote.double if use_double_quotes else Quote.single).with_quotes()


def add_search_directory(path: str) -> None:
    loader: Any = GlobalHydra.instance().config_loader()
    loader.get_search_path().append("command-line", f"file://{path}", anchor="main")
    loader.repository.initialize_sources(loader.get_search_path())


def compose_config(config_name: str, overrides: list[str]) -> DictConfig:
    return _get_hydra().compose_config(config_name, _allow_new_keys(overrides), RunMode.RUN)


def _allow_new_keys(overrides: list[str]) -> list[str]:
    """A hint model's keys depend on its class, so no config file can list them."""
    return [f"++{line}" if line.startswith("filter.hint_model.") else line for line in overrides]


def set_current_config(config: DictConfig) -> None:
    """Make `HydraConfig.get` return the `hydra` node of `config`."""
    HydraConfig.instance().set_config(config)


def omit_hydra_node(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def print_requested_info(flags: argparse.Namespace, overrides: list[str]) -> bool:
    """Handle --hydra-help, --cfg and --info. Return whether one of them was given."""
    hydra, name = _get_hydra(), flags.config_name
    if flags.hydra_help:
        hydra.hydra_help(name, get_args_parser(), flags)
    elif flags.cfg:
        hydra.show_cfg(name, _allow_new_keys(overrides), flags.cfg, flags.package, flags.resolve)
    elif flags.info:
        hydra.show_info(flags.info, name, _allow_new_keys(overrides))
    return bool(flags.hydra_help or flags.cfg or flags.info)


def override_environment(variables: Mapping[str, str]) -> AbstractContextManager[None]:
    return env_override(dict(variables))


def run_with_callbacks(
    config: DictConfig, config_name: str, output_directory: Path, task: Callable[[DictConfig], int]
) -> int:
    """Call `task` as Hydra's `run_job` does, which would create a rejected job's directory."""
    with flag_override(config.hydra, "readonly", False):
        config.hydra.mode = RunMode.RUN
        config.hydra.run.dir = config.hydra.runtime.output_dir = str(output_directory)
    set_current_config(config)
    result = JobReturn(
        overrides=list(config.hydra.overrides.task),
        cfg=omit_hydra_node(config),
        hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
        working_dir=str(output_directory if config.hydra.job.chdir else Path.cwd()),
        task_name=config.hydra.job.name,
    )
    callbacks = Callbacks(config)
    callbacks.on_run_start(config, config_name=config_name)
    if callbacks.callbacks:
        output_directory.mkdir(parents=True, exist_ok=True)
    with env_override(config.hydra.job.env_set):
        callbacks.on_job_start(config, task_function=task)
        try:
            result.return_value, result.status = task(config), JobStatus.COMPLETED
        except Exception as error:
            result.return_value, result.status = error, JobStatus.FAILED
    callbacks.on_job_end(config, job_return=result)
    callbacks.on_run_end(config, config_name=config_name, job_return=result)
    if isinstance(result._return_value, Exception):
        raise result._return_value
    return int(result.return_value)


@contextmanager
def open_sweep_backend(
    config: DictConfig, config_name: str, task: Callable[[DictConfig], float]
) -> Iterator[SweepBackend]:
    """Call the multirun callbacks before the block and, if it succeeds, after it."""
    context = HydraContext(_get_hydra().config_loader, Callbacks(config))
    context.callbacks.on_multirun_start(config, config_name=config_name)
    yield SweepBackend({"hydra_context": context, "task_function": task, "config": config})
    context.callbacks.on_multirun_end(config, config_name=config_name)


def _get_hydra() -> Any:
    return GlobalHydra.instance().hydra


def _convert_override(override: Override) -> ParsedOverride:
    value, values = override.value(), None
    if isinstance(value, IntervalSweep):
        values = [str(value.start)]
    elif override.is_sweep_override():
        values = list(map(str, override.sweep_string_iterator()))
    is_interval = isinstance(value, IntervalSweep)
    return ParsedOverride(str(override.input_line), override.get_key_element(), values, is_interval)
