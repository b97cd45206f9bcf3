"""Decide from its name what each column of an argument is: data, a label or unused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kregbayes.filters.column_names import PREFIXES, HeaderIndex, match_hint_columns, normalize_name
from kregbayes.filters.layout import Layout

DATA_ARGUMENTS = ("states", "observations", "controls")
LABEL_NAMES = {"sequence": "sequence", "time": "time"}
"""The default name of each label column."""

ABSENT = -1
"""The column index of a state that has no hint column."""


@dataclass(frozen=True)
class ColumnRoles:
    """The roles of the columns of one argument, as column indices.

    Attributes:
        data: the argument's data, in the model's order. None leaves the matching, and its
            error messages, to `Columns`.
        labels: the "sequence" and "time" columns that are present.
        implied_arguments: the other arguments that these columns supply, unless they are given.
    """

    data: list[int] | None
    labels: dict[str, int] = field(default_factory=dict)
    implied_arguments: tuple[str, ...] = ()


def resolve_roles(
    names: Sequence[str], argument: str, layout: Layout, label_names: Mapping[str, str]
) -> ColumnRoles:
    """Return the roles of the columns `names` of `argument`, for a model fitted with `layout`."""
    columns = getattr(layout, "states" if argument == "hints" else argument)
    if not columns.names and len(names) == columns.width:
        return ColumnRoles(list(range(columns.width)))
    # A column that the model was fitted on stays data, whatever its name.
    data_names = {name for role in DATA_ARGUMENTS for name in getattr(layout, role).names or []}
    other_indices = [index for index, name in enumerate(names) if name not in data_names]
    other_names = [names[index] for index in other_indices]
    if argument == "hints":
        if not columns.names:
            return ColumnRoles(find_prefixed(names, "hints") or None)
        return ColumnRoles(find_hints(names, other_indices, columns.names))
    if layout.time_step is None:
        label_names = {"sequence": label_names["sequence"]}
    labels = {role: other_indices[i] for role, i in find_labels(other_names, label_names).items()}
    if columns.names:
        data = _find_names(names, columns.names)
    else:
        unlabelled = [index for index in range(len(names)) if index not in labels.values()]
        data = find_prefixed(names, argument) or unlabelled
    is_implied = {
        "controls": layout.controls.names and set(layout.controls.names) <= set(names),
        # Without state names, nothing identifies the state of a hint column.
        "hints": layout.states.names and find_prefixed(other_names, "hints"),
    }
    implied = [name for name in is_implied if is_implied[name] and argument == "observations"]
    return ColumnRoles(data, labels, tuple(implied))


def find_labels(names: Sequence[str], label_names: Mapping[str, str]) -> dict[str, int]:
    """Return the index in `names` of each label in `label_names` that is present."""
    header = HeaderIndex(names, "The table")
    indices = {
        role: header.find_time_index() if role == name == "time" else header.find_index(name)
        for role, name in label_names.items()
    }
    return {role: index for role, index in indices.items() if index is not None}


def find_prefixed(names: Sequence[str], argument: str) -> list[int]:
    """Return the indices of the `names` that have the prefix of `argument`, such as `obs_`."""
    return [
        index
        for index, name in enumerate(names)
        if normalize_name(name).startswith(PREFIXES[argument])
    ]


def find_hints(
    names: Sequence[str], candidate_indices: Sequence[int], state_names: Sequence[str]
) -> list[int] | None:
    """Return each state's `hint_*` column or `ABSENT`; None if no candidate is a hint column."""
    candidates = [names[index] for index in candidate_indices]
    hints = {candidates[i]: candidate_indices[i] for i in find_prefixed(candidates, "hints")}
    if not hints:
        return None
    header = HeaderIndex(names, "The table")
    for name in hints:
        header.find_index(name)  # rejects a duplicate
    indices = match_hint_columns(hints, state_names, header)
    return [indices.get(state, ABSENT) for state in state_names]


def _find_names(names: Sequence[str], expected_names: Sequence[str]) -> list[int] | None:
    """Return the index of each expected name, or None unless each occurs exactly once."""
    expected = set(expected_names)
    matches = [(name, index) for index, name in enumerate(names) if name in expected]
    indices = dict(matches)
    if not len(matches) == len(indices) == len(expected):
        return None
    return [indices[name] for name in expected_names]
