"""Read files and directories as recordings, joining the files that have different columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from kregbayes.datasets.recording import Recording
from kregbayes.datasets.tables.formats import open_table
from kregbayes.datasets.tables.joining import chain_tables, join_tables
from kregbayes.datasets.tables.parsing import FileColumns, FileParser
from kregbayes.datasets.tables.paths import list_tables
from kregbayes.datasets.tables.roles import ColumnRoles
from kregbayes.datasets.tables.state_settings import StateSettings
from kregbayes.errors import InputError
from kregbayes.filters.column_names import HeaderIndex, match_hint_columns, normalize_name

_FIXED_ROLES = "states", "observations", "controls"


@dataclass
class RecordingReader:
    """Reads the files of one job. The first recording fixes the column names and their order.

    Attributes:
        paths: the files that were read.
        ignored_columns: their columns without a role.
    """

    roles: ColumnRoles
    parser: FileParser
    state_settings: StateSettings
    paths: list[Path] = field(default_factory=list)
    ignored_columns: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._configured_roles = self.roles

    def read_recordings(
        self, paths: list[Path], *, requires_states: bool
    ) -> Iterator[tuple[Path, Recording]]:
        """Yield each recording with its directory, or with its first file of observations."""
        kinds = _group_by_columns([self._open_file(path) for path in paths if not path.is_dir()])
        for files in _pair_files(kinds):
            named = next(
                (x for x in files if x.indices["observations"] or x.indices["image"]), files[0]
            )
            yield named.file.path, self._read_recording([[x] for x in files], requires_states)
        for directory in filter(Path.is_dir, paths):
            files = [self._open_file(path) for path in list_tables(directory)]
            used = [x for x in files if _list_data_names(x)]
            self.ignored_columns |= {f"all of {x.file.path}": None for x in files if x not in used}
            yield directory, self._read_recording(_group_by_columns(used or files), requires_states)

    def _open_file(self, path: Path) -> FileColumns:
        file = open_table(path, self.roles.is_known_name)
        names = self._configured_roles.qualify_names(file.header, path)
        return FileColumns(
            file, names, self._configured_roles.find_columns(HeaderIndex(names, path))
        )

    def _read_recording(self, kinds: list[list[FileColumns]], requires_states: bool) -> Recording:
        """Each item of `kinds` has the consecutive files with the same columns."""
        kinds = [[self._select_columns(x, requires_states) for x in files] for files in kinds]
        kinds = [[_adopt_names(x, files[0]) for x in files] for files in kinds]
        hint_names = self._fix_names(kinds, requires_states)
        for source in chain.from_iterable(kinds):
            used = {index for indices in source.indices.values() for index in indices.values()}
            unused = (name for k, name in enumerate(source.names) if name and k not in used)
            self.ignored_columns |= dict.fromkeys(unused)
            self.paths.append(source.file.path)
        tables = [
            chain_tables(list(map(self.parser.parse_file, files)))
            for files in kinds
            if _list_data_names(files[0])
        ]
        recording = join_tables(tables, self.state_settings.create_interpolator)
        return self._order_columns(recording, hint_names)

    def _fix_names(self, kinds: list[list[FileColumns]], requires_states: bool) -> dict[str, str]:
        """Check that the recording has all columns, and return each hint column's state."""
        files, roles = list(chain.from_iterable(kinds)), self.roles
        header = HeaderIndex(
            [name for first, *_ in kinds for name in first.names],
            " with ".join(str(first.file.path) for first, *_ in kinds),
        )
        names: Any = {
            role: list(dict.fromkeys(name for x in files for name in x.indices[role]))
            for role in files[0].indices
        }
        try:
            roles.check_columns(names, header, requires_states=requires_states)
        except InputError:
            for file in (x.file for x in files if x.file.header_problem):
                raise InputError(f"{file.path} {file.header_problem}") from None
            raise
        for role in "controls", "hints":
            for name, count in Counter(
                x for first, *_ in kinds for x in first.indices[role]
            ).items():
                if count > 1:
                    raise InputError(
                        f"{header.source} has the column {name!r} in two files. Remove one, or "
                        f"name the controls with their files, as in dataset.controls=[FILE.{name}]."
                    )
        found = {x: names[x] for x in _FIXED_ROLES if names[x] and getattr(roles, x) is None}
        self.roles = replace(roles, **found, image=next(iter(names["image"]), None))
        indices = {name: index for index, name in enumerate(names["hints"])}
        hints = match_hint_columns(indices, self.roles.states or [], header)
        return {names["hints"][index]: state for state, index in hints.items()}

    def _select_columns(self, source: FileColumns, requires_states: bool) -> FileColumns:
        """Reject a state, observation or control column that the first training file lacks."""
        path = source.file.path
        indices = self.roles.find_columns(HeaderIndex(source.names, path))
        for role in _FIXED_ROLES if requires_states else ():
            if extra := set(source.indices[role].values()) - set(indices[role].values()):
                raise InputError(
                    f"{path} has the column {source.names[min(extra)]!r}, which the first training "
                    "file lacks. Add it there, even if empty, or select the columns with "
                    f"dataset.{role}=[...]."
                )
        return source._replace(indices=indices)

    def _order_columns(self, recording: Recording, hint_names: dict[str, str]) -> Recording:
        tables: dict[str, Any] = {}
        for role in _FIXED_ROLES:
            table, names = getattr(recording, role), getattr(self.roles, role)
            if isinstance(table, pd.DataFrame) and names:
                tables[role] = table[list(map(str, names))]
        if recording.hints is not None:
            tables["hints"] = recording.hints.rename(columns=hint_names)
        return replace(recording, **tables)


def _adopt_names(source: FileColumns, first: FileColumns) -> FileColumns:
    """Return `source` with the spelling that its columns have in the `first` part of the log."""
    spellings = {normalize_name(name): name for name in first.names} if source is not first else {}
    indices = {
        role: {spellings.get(normalize_name(name), name): index for name, index in columns.items()}
        for role, columns in source.indices.items()
    }
    return source._replace(indices=indices)


def _list_data_names(source: FileColumns) -> frozenset[str]:
    """Its states and observations or, without any, its controls and hints."""
    names = [x for role in ("states", "observations", "image") for x in source.indices[role]]
    return frozenset(
        map(normalize_name, names or source.indices["controls"] | source.indices["hints"])
    )


def _group_by_columns(files: list[FileColumns]) -> list[list[FileColumns]]:
    """Files that share a data column are of one kind. One without any joins the first kind."""
    kinds: defaultdict[int, list[FileColumns]] = defaultdict(list)
    kind_by_name: dict[str, int] = {}
    for source in files:
        names = _list_data_names(source)
        new_kind = max(kinds, default=-1) + 1 if names else 0
        kind = min((kind_by_name[name] for name in names & kind_by_name.keys()), default=new_kind)
        kinds[kind].append(source)
        kind_by_name = dict.fromkeys(names, kind) | kind_by_name
    return list(kinds.values())


def _pair_files(kinds: list[list[FileColumns]]) -> list[list[FileColumns]]:
    """The nth recording has the nth file of each kind, or that kind's only file."""
    count = max(map(len, kinds), default=0)
    for files in kinds:
        if len(files) not in (1, count):
            other = max(kinds, key=len)[0].file.path
            raise InputError(
                f"{count} files have the columns of {other}, but {len(files)} have those of "
                f"{files[0].file.path}, so they cannot be paired. Put each recording's files in a "
                "directory, and name the directories, as in dataset.train='runs/*'."
            )
    return [[files[index % len(files)] for files in kinds] for index in range(count)]
