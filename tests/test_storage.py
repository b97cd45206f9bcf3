import errno
import json
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import kregbayes
from kregbayes import KernelBayesFilter, load, storage
from tests.filter_settings import EXACT
from tests.systems import simulate_spiral, simulate_toy

STATES, OBSERVATIONS, _ = simulate_spiral(60, seed=0)


@storage.stored
class StoredPair(NamedTuple):
    first: object
    second: object


@pytest.fixture
def model_directory(tmp_path):
    KernelBayesFilter(**EXACT).fit(STATES, OBSERVATIONS).save(tmp_path)
    return tmp_path


def test_every_value_type_round_trips(tmp_path):
    shared = np.arange(6, dtype=np.float32).reshape(2, 3)
    plain = {0: (1, 2.5), "a": [None, True, "é", -np.inf, np.int64(3)]}
    storage.write_model(StoredPair(plain, StoredPair(shared, shared)), tmp_path)
    result = storage.read_model(tmp_path)
    assert result.first == plain
    np.testing.assert_array_equal(result.second.first, shared, strict=True)
    assert result.second.second is result.second.first


def test_saving_again_replaces_the_model_and_keeps_other_files(model_directory):
    (model_directory / "arrays-of-mine.npz").write_text("mine")
    KernelBayesFilter(method="kbr", **EXACT).fit(STATES, OBSERVATIONS).save(model_directory)
    assert load(model_directory).method == "kbr"
    assert len(list(model_directory.iterdir())) == 3
    assert (model_directory / "arrays-of-mine.npz").read_text() == "mine"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_save_deletes_only_the_archive_of_the_replaced_model(model_directory):
    (previous_archive,) = model_directory.glob("*.npz")
    user_files = {f"arrays-0123456789ab.{suffix}": b"data" for suffix in ("npz", "csv", "draft")}
    for name, content in user_files.items():
        (model_directory / name).write_bytes(content)
    storage.write_model([np.arange(3)], model_directory)
    assert not previous_archive.exists()
    assert user_files.items() <= read_files(model_directory).items()


@pytest.mark.parametrize(
    "content",
    [
        b'{"format": "layers-model", "modelTopology": {}, "weightsManifest": []}',
        b'{"class_name": "Sequential", "config": {}}',
        b'{"format": 1, "model": {}}',
        b"[]",
        b"",
        b"\x80\x81",
    ],
    ids=["tensorflow-js", "keras", "shared-keys", "list", "empty", "binary"],
)
def test_save_does_not_replace_a_foreign_description(tmp_path, content):
    (tmp_path / "model.json").write_bytes(content)
    assert storage.list_model_files(tmp_path) == []
    with pytest.raises(FileExistsError, match="not a readable kregbayes model") as error:
        storage.write_model([np.arange(3)], tmp_path)
    assert str(tmp_path / "model.json") in str(error.value)
    assert read_files(tmp_path) == {"model.json": content}


def test_list_model_files_returns_only_existing_files(model_directory):
    (archive,) = model_directory.glob("*.npz")
    (model_directory / "arrays-0123456789ab.npz").write_text("data")
    assert storage.list_model_files(model_directory) == [model_directory / "model.json", archive]
    archive.unlink()
    assert storage.list_model_files(model_directory) == [model_directory / "model.json"]
    assert storage.list_model_files(model_directory / "missing") == []
    assert storage.list_model_files(model_directory / "model.json") == []


@pytest.mark.parametrize("name", ["../arrays-0123456789ab.npz", "{root}/data.npz", "data.csv"])
def test_a_user_file_named_as_the_archive_is_not_listed_or_deleted(tmp_path, name):
    directory, name = tmp_path / "model", name.format(root=tmp_path)
    storage.write_model([], directory)
    (directory / name).write_text("data")
    path = directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"arrays": name}))
    assert storage.list_model_files(directory) == [path]
    storage.write_model([], directory)
    assert (directory / name).read_text() == "data"


@pytest.mark.parametrize(
    ("handler", "exit_code"), [("SIG_IGN", errno.EFBIG), ("SIG_DFL", -signal.SIGXFSZ)]
)
def test_a_write_error_or_kill_during_save_keeps_the_previous_model(
    model_directory, handler, exit_code
):
    # Exceeding the file size limit fails the write, or kills the process under SIG_DFL.
    program = f"""
import resource, signal, sys, numpy
from kregbayes import storage
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    storage.write_model([numpy.zeros(10_000)], sys.argv[1])
except OSError as error:
    sys.exit(error.errno)
"""
    previous_files = read_files(model_directory)
    assert subprocess.run([sys.executable, "-c", program, model_directory]).returncode == exit_code
    assert previous_files.items() <= read_files(model_directory).items()
    assert load(model_directory).method == "pkbr"


def test_value_that_needs_pickle_is_rejected_and_previous_model_is_kept(model_directory):
    @dataclass
    class Unmarked:
        value: int

    for value in Unmarked(1), np.array([{}]):
        with pytest.raises(kregbayes.InputError, match=r"@stored|pickle"):
            storage.write_model([value], model_directory)
    assert load(model_directory).method == "pkbr"
    assert len(list(model_directory.iterdir())) == 2


@pytest.mark.parametrize("pattern", ["model.json", "*.npz"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"pkbr", b"kbr").replace(b"NUMPY", b"NUMPI"),
        lambda data: b"[]",
    ],
    ids=["emptied", "truncated", "altered", "replaced"],
)
def test_a_damaged_model_is_rejected(model_directory, pattern, damage):
    (file,) = model_directory.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(kregbayes.InputError, match="damaged or was altered"):
        load(model_directory)


@pytest.mark.parametrize(
    "change", [{"arrays": ""}, {"arrays": "gone.npz"}, {"format": 0}, {"format": "1"}, {"model": 1}]
)
def test_an_altered_description_is_rejected(model_directory, change):
    file = model_directory / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(kregbayes.InputError, match="damaged or was altered"):
        load(model_directory)


def test_a_newer_or_absent_model_is_rejected(model_directory):
    (model_directory / "model.json").write_text(json.dumps({"format": storage.FORMAT_VERSION + 1}))
    with pytest.raises(kregbayes.InputError, match="Upgrade kregbayes"):
        load(model_directory)
    with pytest.raises(kregbayes.InputError, match="not a saved model"):
        load(model_directory / "nowhere")


def test_a_class_that_is_not_imported_is_named_and_never_imported(tmp_path):
    storage.write_model(StoredPair(1, 2), tmp_path)
    program = f"import kregbayes; kregbayes.load({str(tmp_path)!r})"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "Error: The model holds a StoredPair" in result.stderr


@storage.stored
@dataclass(frozen=True)
class Sensor:
    """Format 1 had an internal class of this name."""

    gain: float


@storage.stored
@dataclass(frozen=True)
class ToySystem(kregbayes.ToySystem):
    def observe(self, states):
        return -super().observe(states)


def test_user_classes_with_built_in_names_reload_as_themselves(tmp_path):
    states, observations = simulate_toy(30, seed=0)
    model = kregbayes.ExtendedKalmanFilter(system=ToySystem()).fit(states, -observations)
    storage.write_model([Sensor(2.0), model], tmp_path)
    sensor, loaded = storage.read_model(tmp_path)
    assert sensor == Sensor(2.0) and type(loaded.system) is ToySystem
    np.testing.assert_array_equal(loaded.filter(observations).mean, model.filter(observations).mean)


def test_unmarked_subclass_with_built_in_name_is_not_saved_as_its_base(tmp_path):
    subclass = type("Gaussian", (kregbayes.Gaussian,), {})
    with pytest.raises(kregbayes.InputError, match="A Gaussian cannot be saved"):
        storage.write_model(subclass(), tmp_path)
