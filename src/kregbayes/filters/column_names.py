"""The naming convention of table columns, which the command and the Python interface share."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from kregbayes.errors import InputError

PREFIXES = {"states": "state_", "observations": "obs_", "controls": "ctrl_", "hints": "hint_"}
_IGNORED_CHARACTERS = re.compile("^#|[\u0300-\u036f\u200b-\u200f\u2060\ufeff]")
"""The comment sign that `numpy.savetxt` puts before a header, accents and zero-width marks."""

_TIME_NAME = re.compile(
    r"%?(time|time_?stamp|date_?time|date[/-]time|test_?time)(_?[\[(].*[\])]|_(s|secs?|seconds|[mμun]s))?"
)
"""As loggers name the time column, normalised, with any unit: `#timestamp [ns]`, `%time`."""

# Keep an error message readable for a table with many or long names.
_MAX_LISTED_NAMES = 20
_MAX_LISTED_NAME_LENGTH = 40


def normalize_name(name: str) -> str:
    """Return `name` normalised for case, accents and whitespace."""
    name = _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", name))
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def is_time_name(name: str) -> bool:
    return _TIME_NAME.fullmatch(normalize_name(name)) is not None


class HeaderIndex:
    """An index of column names. `source` is the file or table that error messages name."""

    def __init__(self, names: Sequence[str], source: object) -> None:
        self.names, self.source = names, source
        self._indices: defaultdict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            self._indices[normalize_name(name)].append(index)

    def find_index(self, name: str) -> int | None:
        """Return the index of `name`, or None. An exact match precedes a normalised one."""
        candidates = self._indices.get(normalize_name(name), [])
        matches = [index for index in candidates if self.names[index] == name] or candidates
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has the column name {name!r} twice. Rename or remove one of them."
            )
        return matches[0] if matches else None

    def find_time_index(self) -> int | None:
        """Return the index of the column `time` or, without one, of the first that is named so."""
        if (index := self.find_index("time")) is not None:
            return index
        return next((x[0] for name, x in self._indices.items() if _TIME_NAME.fullmatch(name)), None)

    def build_missing_error(self, description: str, suggestion: str) -> InputError:
        """Return the error for an absent column, which lists the columns that are present."""
        listed = [repr(name[:_MAX_LISTED_NAME_LENGTH]) for name in self.names[:_MAX_LISTED_NAMES]]
        if len(self.names) > _MAX_LISTED_NAMES:
            listed.append("…")
        return InputError(
            f"{self.source} has no {description}; its columns are {', '.join(listed)}. {suggestion}"
        )


def match_hint_columns(
    hints: dict[str, int], states: Sequence[str], header: HeaderIndex
) -> dict[str, int]:
    """Return the column indices in `hints` by state: `hint_x` belongs to `state_x` or to `x`."""
    state_header, indices = HeaderIndex(states, "The state"), {}
    for name, column_index in hints.items():
        suffix = name[len("hint") :].lstrip("_ ")
        matches = (state_header.find_index(candidate) for candidate in (f"state_{suffix}", suffix))
        state_index = next((index for index in matches if index is not None), None)
        state = f"state_{suffix}" if state_index is None else states[state_index]
        if (states and state_index is None) or state in indices:
            raise header.build_missing_error(
                f"unique state for the column {name!r}",
                "A column hint_x gives the hints for state_x: rename or remove this one.",
            )
        indices[state] = column_index
    return indices
