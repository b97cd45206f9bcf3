"""From a command line to a composed Hydra config.

`hydra.main` is not used: it prints tracebacks for invalid input, saves passwords with its configs,
and has no hooks for the work before and after a sweep.
"""

import argparse
import difflib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from kregbayes.errors import InputError
from kregbayes.pipeline.config.hydra_internals import (
    add_search_directory,
    compose_config,
    parse_flags,
    print_requested_info,
    quote_value,
    set_current_config,
)
from kregbayes.pipeline.config.overrides import (
    get_override_key,
    index_overrides,
    iterate_group_choices,
    normalize_overrides,
    select_first_job,
    select_values,
)
from kregbayes.pipeline.installation import CONFIG_DIRECTORY
from kregbayes.pipeline.passwords import has_password, register_passwords


@dataclass
class Invocation:
    """One invocation of the command.

    Attributes:
        overrides: as typed, sweeps included.
        config: composed for the one job, or for the first job of a sweep.
        swept_keys: the keys that the command line gives several values.
    """

    flags: argparse.Namespace
    overrides: list[str]
    config: DictConfig = field(init=False)
    swept_keys: list[str] = field(init=False)

    @property
    def is_sweep(self) -> bool:
        return self.flags.multirun or self.config.hydra.mode == RunMode.MULTIRUN

    def compose(self) -> None:
        first_overrides, self.swept_keys = select_first_job(self.overrides)
        self.config = self._compose(first_overrides)
        if self.swept_keys and not self.is_sweep:
            key = self.swept_keys[0]
            raise InputError(
                f"{key} has several values. Add -m to sweep over them, or write a list as "
                f"{key}=[a,b]."
            )
        set_current_config(self.config)

    def check_sweep(self) -> None:
        """Reject a key that a swept filter or data set lacks, before any job starts."""
        for overrides in iterate_group_choices(self._list_sweep_overrides()):
            self._compose(overrides)

    def select_job_overrides(self, values: dict[str, str]) -> list[str] | None:
        """The overrides of the sweep's job that has these swept `values`, if there is one."""
        return select_values(self._list_sweep_overrides(), values)

    @contextmanager
    def compose_job(self, overrides: list[str]) -> Iterator[DictConfig]:
        """The config of one job of the sweep, which is Hydra's current one during the block."""
        config = self._compose(overrides)
        set_current_config(config)
        try:
            yield config
        finally:
            set_current_config(self.config)

    def set_override(self, key: str, value: str) -> None:
        """Set `key` for every job, replacing the user's overrides of it."""
        self.overrides = [line for line in self.overrides if get_override_key(line) != key]
        self.overrides.append(f"{key}={value}")
        self.compose()

    def print_config(self) -> bool:
        """Handle Hydra's flags that only print. Return whether one was given."""
        return print_requested_info(self.flags, select_first_job(self.overrides)[0])

    def _list_sweep_overrides(self) -> list[str]:
        """The recipe's sweep parameters, then the command line's overrides."""
        params = self.config.hydra.sweeper.get("params") or {}
        overridden_keys = index_overrides(self.overrides)
        recipe = [
            f"{key}={values}"
            for key, values in params.items()
            if get_override_key(key) not in overridden_keys
        ]
        return recipe + self.overrides

    def _compose(self, overrides: list[str]) -> DictConfig:
        try:
            return compose_config(self.flags.config_name, overrides)
        except UnicodeDecodeError as error:
            raise InputError(f"A config file is not valid UTF-8: {error}") from None
        except HydraException as error:
            invalid = _find_overrides_of_missing_key(overrides, error)
            if not invalid:
                raise
            config = self._compose([line for line in overrides if line not in invalid])
            raise InputError(_format_missing_key(get_override_key(invalid[0]), config)) from None


@contextmanager
def parse_command_line(arguments: Sequence[str]) -> Iterator[Invocation]:
    """Compose the config, and raise Hydra's errors, also a sweep's, as InputError."""
    flags, unknown_options = parse_flags(arguments)
    if unknown_options or flags.config_path or flags.shell_completion or flags.experimental_rerun:
        raise InputError(
            f"There is no option {' '.join(unknown_options) or 'of that kind'}; see --help."
        )
    overrides = normalize_overrides(flags.overrides)
    if flags.config_dir and not Path(flags.config_dir).is_dir():
        raise InputError(f"There is no config directory {flags.config_dir}.")
    previous_uri = os.environ.get("MLFLOW_TRACKING_URI")
    try:
        with initialize_config_dir(str(CONFIG_DIRECTORY), job_name="kregbayes", version_base="1.3"):
            invocation = Invocation(flags, overrides)
            if flags.config_dir:
                flags.config_dir = str(Path(flags.config_dir).resolve())
                add_search_directory(flags.config_dir)
            invocation.compose()
            _move_password_to_environment(invocation)
            _reject_password_in_job_environment(invocation.config)
            yield invocation
    except MissingConfigException as error:
        choices = f" Choose from: {', '.join(error.options)}." if error.options else ""
        raise InputError(f"There is no config '{error.missing_cfg_file}'.{choices}") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        lines = f"{error}\n{error.__cause__ or ''}".strip().splitlines()
        raise InputError("\n".join(lines[:5])) from None
    finally:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        if previous_uri is not None:
            os.environ["MLFLOW_TRACKING_URI"] = previous_uri


def _find_overrides_of_missing_key(overrides: list[str], error: HydraException) -> list[str]:
    """Return the overrides that set the key that `error` reports as missing, or a key below it."""
    cause = error.__cause__
    if not isinstance(cause, ConfigAttributeError | ConfigKeyError):
        return []
    return [
        line for line in overrides if f"{get_override_key(line)}.".startswith(f"{cause.full_key}.")
    ]


def _move_password_to_environment(invocation: Invocation) -> None:
    """Sweepers and launchers save and print configs, but not the environment."""
    if "tracking.uri" in invocation.swept_keys:
        raise InputError("tracking.uri cannot be swept: a sweep is recorded in one store.")
    uri = invocation.config.tracking.uri
    is_secret = register_passwords(str(uri))
    # An override that a later one supersedes would be saved too, with its password.
    uri_override_count = sum(
        get_override_key(line) in ("tracking", "tracking.uri") and "uri" in line
        for line in invocation.overrides
    )
    if is_secret:
        os.environ["MLFLOW_TRACKING_URI"] = str(uri)
    if is_secret or uri_override_count > 1:
        experiment = quote_value(str(invocation.config.tracking.experiment))
        invocation.overrides = [
            line for line in invocation.overrides if get_override_key(line) != "tracking"
        ]
        invocation.set_override("tracking.experiment", experiment)
        invocation.set_override(
            "tracking.uri", "null" if is_secret or uri is None else quote_value(str(uri))
        )


def _reject_password_in_job_environment(config: DictConfig) -> None:
    """Hydra saves `env_set` in multirun.yaml, with the variables that `env_copy` names."""
    variables: Any = OmegaConf.to_container(config.hydra.job.env_set)
    for name, value in variables.items():
        if has_password(str(value)):
            key = "env_copy" if name in config.hydra.job.env_copy else "env_set"
            raise InputError(
                f"hydra.job.{key}: {name} has a password, which Hydra would write to its files. "
                f"Export {name} in the shell instead; jobs inherit it."
            )


def _format_missing_key(key: str, config: DictConfig) -> str:
    group, _, name = key.rpartition(".")
    node = OmegaConf.select(config, group) if group else config
    if not isinstance(node, DictConfig):
        return f"There is no key {key}; kregbayes --cfg job lists the keys."
    choice = config.hydra.runtime.choices.get(group)
    valid_keys = [str(other) for other in node if other not in ("_target_", "hydra")]
    close_matches = difflib.get_close_matches(name, valid_keys, n=1, cutoff=0.7)
    suggestion = (
        f"Did you mean {key.removesuffix(name)}{close_matches[0]}?" if close_matches else ""
    )
    if group == "dataset" and choice != "csv" and name in ("train", "test"):
        suggestion = "Add dataset=csv to read your own files."
    owner = f" with {group}={choice}" if choice else ""
    listing = f"Its keys are: {', '.join(valid_keys) or 'none'}."
    return f"There is no key {key}{owner}. {suggestion or listing}"
