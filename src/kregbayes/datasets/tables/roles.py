"""Assignment of a table's columns to roles: states, observations, time and so on."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kregbayes.errors import InputError
from kregbayes.filters.column_names import PREFIXES, HeaderIndex, is_time_name, normalize_name

NUMERIC_ROLES = tuple(PREFIXES)
DATA_ROLES = (*NUMERIC_ROLES, "image")
_ROLES = (*DATA_ROLES, "sequence", "time")

type IndicesByRole = dict[str, dict[str, int]]
"""For each role, the header index of each of its columns, by the column's name in the output."""


@dataclass(frozen=True)
class ColumnRoles:
    """Column names from the config or the first file. None selects by the naming convention."""

    states: Sequence[str] | None = None
    observations: Sequence[str] | None = None
    controls: Sequence[str] | None = None
    sequence: str | None = None
    time: str | Sequence[str] | None = None
    image: str | None = None

    def is_known_name(self, name: str) -> bool:
        """Return whether a column with this `name` could have a role."""
        if name[:1] in "-0123456789" and name[:1] not in self._first_characters:
            return False  # a fast path, since most cells are numbers
        normalized = normalize_name(name)
        return bool(
            normalized in self._known_names or _get_default_role(normalized) or is_time_name(name)
        )

    def qualify_names(self, names: list[str], path: Path) -> list[str]:
        """Return the `names` by which the columns of the file `path` are selected.

        A repeated x becomes x.1, as in pandas. If FILE.x or DIRECTORY.x is a given name, it
        replaces x.
        """
        counts: Counter[str] = Counter()
        result = []
        for name in names:
            counts[name] += 1
            name = f"{name}.{counts[name] - 1}" if name and counts[name] > 1 else name
            candidates = (f"{x}.{name}" for x in (path.name.partition(".")[0], path.parent.name))
            result.append(
                next((x for x in candidates if normalize_name(x) in self._normalized_names), name)
            )
        return result

    def find_columns(self, header: HeaderIndex) -> IndicesByRole:
        """Find each role's columns in one file, which may have only some of them."""
        indices: IndicesByRole = {role: {} for role in _ROLES}
        for role, names in self._names_by_role.items():
            indices[role] = {
                name: index for name in names if (index := header.find_index(name)) is not None
            }
        self._add_default_columns(indices, header)
        if bool(self.observations) != bool(self.image):
            indices["observations" if self.image else "image"] = {}
        return indices

    def check_columns(
        self, found: dict[str, Collection[str]], header: HeaderIndex, *, requires_states: bool
    ) -> None:
        """Check the names that were `found` in a recording's files, whose columns `header` has."""
        for role, names in self._names_by_role.items():
            absent_names = [name for name in names if name not in found[role]]
            is_optional = role == "states" and not requires_states
            # Each of the joined files may have its own name for the time.
            if absent_names and (role != "time" if found[role] else not is_optional):
                raise header.build_missing_error(
                    f"column {absent_names[0]!r}",
                    f"Add or rename that column, or set dataset.{role} to the correct name.",
                )
        if found["observations"] and found["image"]:
            raise header.build_missing_error(
                "single type of observation, but both numbers and images",
                "Select one with dataset.observations=[...] or dataset.image=image.",
            )
        if not found["observations"] and not found["image"]:
            raise header.build_missing_error(
                "column whose name begins with obs_",
                "Give the sensor columns that prefix, or list them: dataset.observations=[a,b].",
            )
        if requires_states and not found["states"]:
            raise header.build_missing_error(
                "column whose name begins with state_",
                "Give the true state's columns that prefix, or list them: dataset.states=[x,y].",
            )

    @cached_property
    def _names_by_role(self) -> dict[str, Sequence[str]]:
        return {
            role: [names] if isinstance(names, str) else list(map(str, names))
            for role in _ROLES
            if (names := getattr(self, role, None)) is not None
        }

    @cached_property
    def _normalized_names(self) -> set[str]:
        return {normalize_name(name) for names in self._names_by_role.values() for name in names}

    @cached_property
    def _first_characters(self) -> set[str]:
        return {name[:1] for name in self._known_names}

    @cached_property
    def _known_names(self) -> set[str]:
        """Also without a file's name before them, and without a repeat's number."""
        names = self._normalized_names
        names = names | {re.sub(r"^[^.]*\.(?!\d+$)", "", name) for name in names}
        return names | {re.sub(r"(?<=\D)\.\d+$", "", name) for name in names}

    def _add_default_columns(self, indices: IndicesByRole, header: HeaderIndex) -> None:
        """Add the unassigned columns that follow the convention of a role without given names."""
        assigned_roles = _map_indices_to_roles(indices, header)
        for index, name in enumerate(header.names):
            role = None if index in assigned_roles else _get_default_role(normalize_name(name))
            if role is not None and role not in self._names_by_role:
                # `find` raises for a duplicate name.
                header.find_index(name if role in PREFIXES else role)
                if role in PREFIXES or header.find_index(role) == index:
                    indices[role][name] = index
        if not indices["time"] and (self.time is None or self.time):
            date = header.find_index("date")
            candidates = [index for index in (date, header.find_time_index()) if index is not None]
            indices["time"] = {header.names[k]: k for k in candidates if k not in assigned_roles}


def _get_default_role(normalized_name: str) -> str | None:
    if normalized_name in ("sequence", "image"):
        return normalized_name
    matches = (role for role, prefix in PREFIXES.items() if normalized_name.startswith(prefix))
    return next(matches, None)


def _map_indices_to_roles(indices_by_role: IndicesByRole, header: HeaderIndex) -> dict[int, str]:
    """Invert `indices_by_role`, and reject a column that has two roles."""
    roles: dict[int, str] = {}
    for role, indices in indices_by_role.items():
        for index in indices.values():
            if index in roles:
                raise InputError(
                    f"The column {header.names[index]!r} is named in dataset.{roles[index]} "
                    f"and again in dataset.{role}. A column has one role."
                )
            roles[index] = role
    return roles
