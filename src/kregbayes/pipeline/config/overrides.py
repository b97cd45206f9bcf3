"""The KEY=VALUE arguments of a command line."""

from collections.abc import Iterator, Sequence

from omegaconf import OmegaConf
from yaml import YAMLError

from kregbayes.errors import InputError
from kregbayes.pipeline.config.hydra_internals import (
    is_valid_override,
    parse_overrides,
    quote_value,
)
from kregbayes.pipeline.passwords import register_passwords


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def index_overrides(overrides: Sequence[str]) -> dict[str, str]:
    return {get_override_key(override): override.partition("=")[2] for override in overrides}


def shorten_key(key: str) -> str:
    """Return `key` without its config group, for run names and table headers."""
    return key.removeprefix("filter.").removeprefix("dataset.")


def normalize_overrides(arguments: Sequence[str]) -> list[str]:
    """Return valid overrides, rejoining a list or mapping that the shell split at a space."""
    overrides: list[str] = []
    for argument in arguments:
        value = overrides[-1].partition("=")[2] if overrides else ""
        if "=" not in argument and value.startswith(("[", "{")) and not value.endswith(("]", "}")):
            overrides[-1] += f" {argument}"
        elif overrides and _has_split_password(overrides[-1], argument):
            raise InputError("tracking.uri has a space. Put quotes around the whole argument.")
        else:
            overrides.append(argument)
    return list(map(_quote_if_needed, overrides))


def _has_split_password(override: str, next_argument: str) -> bool:
    """Hydra's error would quote `next_argument`, which is the rest of the password."""
    is_override = "=" in next_argument.partition("@")[0] or next_argument.startswith("~")
    return get_override_key(override) == "tracking.uri" and not is_override


def _quote_if_needed(override: str) -> str:
    """Quote a value that Hydra's grammar rejects, as for accents, brackets or apostrophes."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise InputError(
            f"'{override}' is not of the form KEY=VALUE. Put quotes around an argument that has "
            "spaces, and see kregbayes --help."
        )
    is_bare_uri = get_override_key(key) == "tracking.uri" and not value.startswith(("'", '"'))
    if is_bare_uri and register_passwords(value):
        # The grammar would read a comma in the password as a sweep, and its errors quote the text.
        return f"{key}={quote_value(value)}"
    if is_valid_override(override):
        return override
    if value[:1] + value[-1:] not in ("[]", "{}"):
        return f"{key}={quote_value(value)}"
    try:
        OmegaConf.create(value)
    except YAMLError:
        raise InputError(f"{key}: {value} is not a valid list or mapping.") from None
    # The grammar cannot quote a mapping's keys, so the value is parsed as YAML instead.
    text = quote_value(value, use_double_quotes=True)
    return f"{key}={quote_value('${oc.create:' + text + '}')}"


def iterate_group_choices(overrides: Sequence[str]) -> Iterator[list[str]]:
    """Yield the first job's overrides, then a variant for each other swept filter and data set."""
    first, _ = select_first_job(overrides)
    yield first
    for index, override in enumerate(parse_overrides(overrides)):
        if (group := get_override_key(override.text)) in ("dataset", "filter"):
            for name in (override.sweep_values or [])[1:]:
                yield [*first[:index], f"{group}={name}", *first[index + 1 :]]


def select_first_job(overrides: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the overrides with the first value of each sweep, and the swept keys."""
    first, swept_keys = [], []
    for override in parse_overrides(overrides):
        if override.sweep_values is None:
            first.append(override.text)
        elif override.sweep_values:
            first.append(f"{override.key}={override.sweep_values[0]}")
            swept_keys.append(get_override_key(override.text))
        else:
            raise InputError(f"{override.text} has no values.")
    return first, swept_keys


def select_values(overrides: Sequence[str], values: dict[str, str]) -> list[str] | None:
    """Return the overrides with each swept key at its entry in `values`, if its sweep has that."""
    selected = []
    for override in parse_overrides(overrides):
        value = values.get(get_override_key(override.text))
        if override.sweep_values is None:
            selected.append(override.text)
        elif value is not None and (override.is_interval or value in override.sweep_values):
            selected.append(f"{override.key}={value}")
        else:
            return None
    return selected
