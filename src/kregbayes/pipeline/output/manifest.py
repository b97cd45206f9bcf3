"""The manifest of an output directory: the files that the command wrote, with their digests.

Only a file that the manifest lists, and that still has its digest, is replaced, deleted or
uploaded. Any other file is the user's.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Self

from kregbayes.datasets.digests import compute_file_digest
from kregbayes.errors import InputError
from kregbayes.pipeline.output.legacy import find_legacy_outputs, is_plausible_output
from kregbayes.pipeline.output.names import MODEL_DIRECTORY
from kregbayes.storage import DESCRIPTION

STATE_DIRECTORY = ".kregbayes"
"""The subdirectory with the manifest, the lock, and files that are still being written."""

_MANIFEST = f"{STATE_DIRECTORY}/manifest.json"


@dataclass
class Manifest:
    """The methods that write require the lock of `directory`.

    Attributes:
        digests: the SHA-256 of each file by its relative POSIX path; None while it is written.
        inferred_names: listed files that a heuristic attributed to release 0.1.0. An output of
            the same name replaces one, but none is deleted.
        report_candidates: the digests of the files in a report directory of release 0.1.0, by
            its report function. They are not listed, but that function may replace them.
    """

    directory: Path
    digests: dict[str, str | None]
    inferred_names: set[str] = field(default_factory=set)
    report_candidates: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """The stored manifest, or else one of the files that release 0.1.0 wrote there."""
        if not has_manifest(directory):
            manifest, outputs = cls(directory, {}), find_legacy_outputs(directory)
            manifest.add_files(outputs.identified)
            manifest.add_files(outputs.inferred, is_inferred=True)
            for function_name, paths in outputs.report_candidates.items():
                manifest.report_candidates[function_name] = manifest._compute_digests(paths)
            return manifest
        try:
            content = json.loads((directory / _MANIFEST).read_bytes())
            digests = dict(content["files"])
            inferred_names = set(content.get("inferred", ()))
            report_candidates = dict(content.get("report_candidates", {}))
            for name in map(Path, digests):
                if name.anchor or ".." in name.parts:
                    raise InputError(f"{name} is outside the directory")
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{directory / _MANIFEST} is not a valid manifest: {error}.") from None
        return cls(directory, digests, inferred_names, report_candidates)

    def save(self) -> None:
        legacy = {
            "inferred": sorted(self.inferred_names),
            "report_candidates": self.report_candidates,
        }
        content = {"files": self.digests} | {key: value for key, value in legacy.items() if value}
        text = json.dumps(content, indent=1, sort_keys=True)
        write_atomically(self.directory, _MANIFEST, text + "\n")

    def add_files(self, paths: Iterable[Path], *, is_inferred: bool = False) -> None:
        digests = self._compute_digests(paths)
        self.digests |= digests
        if is_inferred:
            self.inferred_names |= digests.keys()

    def owns_file(self, name: str) -> bool:
        """Whether the file `name` is inside the directory, with the content that was written."""
        path = self.directory / name
        if name not in self.digests or not path.is_file() or not self._contains_path(path):
            return False
        if self.digests[name] is None:  # its writer is running, or was killed
            return is_plausible_output(path)
        return self.digests[name] == compute_file_digest(path)

    def list_files(self, outputs: Collection[str]) -> list[str]:
        """The listed files that are among `outputs`, or in a subdirectory that is."""
        prefixes = tuple(f"{output}/" for output in outputs)
        return sorted(name for name in self.digests if f"{name}/".startswith(prefixes))

    def check_replaceable(self, names: Iterable[str], report_function: str | None = None) -> None:
        """Raise FileExistsError unless each file in `names` is absent or the command's own."""
        candidates = self.report_candidates.get(report_function or "", {})
        for name in names:
            path = self.directory / name
            if not self._contains_path(path.parent):
                raise FileExistsError(
                    f"{path.parent} is a symbolic link out of {self.directory}, and kregbayes "
                    "writes only inside it. Remove the link, or choose another output_dir."
                )
            if (
                name in candidates
                and path.is_file()
                and compute_file_digest(path) == candidates[name]
            ):
                continue
            for parent in (self.directory / part for part in PurePosixPath(name).parents):
                if os.path.lexists(parent) and not parent.is_dir():
                    raise FileExistsError(f"{parent} is a file, so {path} cannot be created.")
            if os.path.lexists(path) and not self.owns_file(name):
                is_listed = name in self.digests
                cause = "was modified after kregbayes wrote it" if is_listed else "already exists"
                raise FileExistsError(
                    f"{path} {cause}, and kregbayes replaces only its own files, even with "
                    "overwrite=true. Move the file, or choose another output_dir."
                )

    @contextmanager
    def stage_files(self, report_function: str | None = None) -> Iterator[Path]:
        """An empty directory, whose files are moved into `directory` if the block succeeds."""
        staging_directory = self.directory / STATE_DIRECTORY / "staging"
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
        staging_directory.mkdir(parents=True)
        try:
            yield staging_directory
            self._publish_files(staging_directory, report_function)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    @contextmanager
    def reserve_files(
        self, names: Collection[str], report_function: str | None = None
    ) -> Iterator[None]:
        """List the files `names`, which the block writes in place, before it can be killed."""
        self.check_replaceable(names, report_function)
        self.digests |= dict.fromkeys(names)
        self.inferred_names -= set(names)
        self.save()
        try:
            yield
        finally:
            for name in names:
                del self.digests[name]
            self.add_files(filter(Path.is_file, (self.directory / name for name in names)))
            self.save()

    def remove_files(self, names: Iterable[str]) -> None:
        """Delete those of `names` that are the command's own, and directories left empty."""
        for name in set(names) - self.inferred_names:
            if self.owns_file(name):
                (self.directory / name).unlink()
                with suppress(OSError):
                    for parent in PurePosixPath(name).parents[:-1]:
                        (self.directory / parent).rmdir()
            del self.digests[name]
        self.save()

    def _publish_files(self, staging_directory: Path, report_function: str | None) -> None:
        paths = filter(Path.is_file, staging_directory.rglob("*"))
        # A model's description goes last, so the earlier model loads until the new one is complete.
        paths_by_name = {
            path.relative_to(staging_directory).as_posix(): path
            for path in sorted(paths, key=lambda path: path.name == DESCRIPTION)
        }
        with self.reserve_files(paths_by_name, report_function):
            for name, path in paths_by_name.items():
                (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, self.directory / name)
        # A subdirectory, such as a model, is replaced as a whole.
        superseded = set(self.list_files({name.rpartition("/")[0] for name in paths_by_name}))
        superseded -= paths_by_name.keys()
        # An archive is useless once its description is replaced. Other inferred files are kept.
        if f"{MODEL_DIRECTORY}/{DESCRIPTION}" not in paths_by_name:
            for name in superseded & self.inferred_names:
                del self.digests[name]
        self.inferred_names -= superseded
        self.remove_files(superseded & self.digests.keys())

    def _contains_path(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.directory.resolve())

    def _compute_digests(self, paths: Iterable[Path]) -> dict[str, str]:
        return {
            path.relative_to(self.directory).as_posix(): compute_file_digest(path) for path in paths
        }


def has_manifest(directory: Path) -> bool:
    return (directory / _MANIFEST).is_file()


def write_atomically(directory: Path, name: str, content: str) -> None:
    """Replace the file `name` by a rename, so that a killed process leaves no partial file."""
    temporary_path = directory / STATE_DIRECTORY / "temporary"
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path.write_text(content)
    temporary_path.replace(directory / name)
