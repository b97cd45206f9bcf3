"""Models that earlier releases saved still load, and reproduce their estimates.

`python -m tests.test_saved_models` adds the missing fixtures of the current format, and the
estimates for this machine's arithmetic. It never replaces a file.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

import kregbayes
from kregbayes import AutoFilter, Gaussian, KernelBayesFilter
from kregbayes.filters.ensemble.filter import EnsembleFilter
from kregbayes.storage import FORMAT_VERSION
from kregbayes.storage.registry import BUILT_IN_CLASSES, get_record_key
from tests.arithmetic import compute_arithmetic_digest
from tests.filters.regularization.systems import (
    CAPACITY,
    TIME_STEP,
    CoulombCounter,
    Pendulum,
    simulate_battery,
    simulate_pendulum,
)
from tests.model_mutations import list_children, walk_values
from tests.systems import TURN, simulate_spiral, simulate_toy

FIXTURES = Path(__file__).with_name("saved_models")
CURRENT_FIXTURES = FIXTURES / f"format-{FORMAT_VERSION}"
INPUT_ROW_COUNT = 20
TOLERANCE = 1e-6
"""Of the largest deviation, in standard deviations. Filters in float64 meet it on any machine."""
KERNEL_FILTER_TOLERANCE = 1e-3
"""Its factors are float32, so another instruction set changes its estimates by up to 1e-4."""
ENSEMBLE_MEAN_TOLERANCE = 0.3
"""Another processor rounds float32 differently, after which particles take other trajectories."""


def get_test_id(path):
    return f"{path.parent.name}/{path.name}"


def compute_estimates(model, inputs):
    filtered = model.filter(**inputs)
    estimates = {"mean": filtered.mean, "std": filtered.std}
    can_smooth = "system" not in model.get_params()
    return estimates | {"smoothed": model.smooth(**inputs).mean} if can_smooth else estimates


def compute_deviations(estimates, path):
    """Return the absolute deviations from the estimates at `path`, in standard deviations."""
    with np.load(path) as expected:
        return {
            name: np.abs(estimates[name] - expected[name]) / expected["std"] for name in expected
        }


def get_local_estimates_path(directory):
    """Return the path of the estimates for this machine's arithmetic, which may not exist."""
    if directory.parent.name == "format-1":  # the same models as in format 2
        directory = FIXTURES / "format-2" / directory.name
    return directory / f"estimates-{compute_arithmetic_digest()}.npz"


@cache
def run_fixture(directory):
    """Return the model in `directory`, and its estimates for the fixture's inputs."""
    model = kregbayes.load(directory)
    with np.load(directory / "inputs.npz") as inputs, threadpool_limits(1):
        return model, compute_estimates(model, dict(inputs))


@pytest.mark.parametrize("directory", sorted(FIXTURES.glob("*/*")), ids=get_test_id)
def test_saved_model_reproduces_its_estimates(directory):
    model, estimates = run_fixture(directory)
    for name, deviations in compute_deviations(estimates, directory / "estimates.npz").items():
        if isinstance(model, EnsembleFilter):
            assert deviations.mean() < ENSEMBLE_MEAN_TOLERANCE, name
        elif isinstance(model, KernelBayesFilter):
            assert deviations.max() < KERNEL_FILTER_TOLERANCE, name
        else:
            assert deviations.max() < TOLERANCE, name


@pytest.mark.parametrize("directory", sorted(FIXTURES.glob("*/*")), ids=get_test_id)
def test_saved_model_reproduces_the_estimates_for_this_arithmetic(directory):
    if not (path := get_local_estimates_path(directory)).exists():
        pytest.skip(f"No {path.name}; `python -m tests.test_saved_models` records it.")
    for name, deviations in compute_deviations(run_fixture(directory)[1], path).items():
        assert deviations.max() < TOLERANCE, name


@pytest.mark.parametrize("directory", sorted(FIXTURES.glob("format-1/*")), ids=get_test_id)
def test_model_migrated_from_format_1_equals_that_from_format_2(directory):
    migrated, expected = (
        {path: value for path, _, value in walk_values(kregbayes.load(source))}
        for source in (directory, FIXTURES / "format-2" / directory.name)
    )
    assert migrated.keys() == expected.keys()
    for path, value in migrated.items():
        assert type(value) is type(expected[path]), path
        if not list_children(value):
            np.testing.assert_equal(value, expected[path], err_msg=path)


def test_migration_keeps_command_metadata_and_renames_choices():
    directory = FIXTURES / "format-1/auto-command"
    model = kregbayes.load(directory)
    assert model.origin_["roles"] == {"sequence": "trip"} and model.members is None
    stored = json.loads((directory / "model.json").read_text())["model"]["learned"]["choices_"]
    assert list(model.choices_.values()) == [value for _, value in stored["dict"]]
    assert {"row_count", "held_out_nmse.direct_estimate", "held_out_nmse.hmm"} <= set(
        model.choices_
    )


def test_every_record_has_a_fixture():
    models = [kregbayes.load(directory) for directory in FIXTURES.glob("*/*")]
    keys = {get_record_key(type(value)) for _, _, value in walk_values(models)}
    assert keys - {None} == BUILT_IN_CLASSES.keys()


def test_current_format_has_the_defined_fixtures():
    assert {path.name for path in CURRENT_FIXTURES.iterdir()} == define_fixtures().keys()


def define_fixtures():
    """Return each fixture's unfitted model, and its states, observations and controls if any."""
    spiral, rng = simulate_spiral(100, seed=0, push=0.5), np.random.default_rng(0)
    wide = spiral[0], rng.normal(spiral[0] @ rng.normal(size=(2, 144)))
    levels = simulate_spiral(240, seed=0)[0][:, :1]
    redundant = levels, np.hstack([rng.normal(levels, 0.1), *[rng.normal(levels, 0.1)] * 2])
    battery = simulate_battery(180, seed=0)[["state_soc", "obs_voltage", "ctrl_current"]]
    likelihood = {"inducing_count": 24, "update": "likelihood", "direct_hint_weight": 0}
    embedding = likelihood | {"update": "embedding", "transition_model": "embedding", "rank": 7}
    hint_model = CoulombCounter(CAPACITY / TIME_STEP)
    rotations = Rotation.from_rotvec(np.c_[spiral[0], spiral[2]]).as_quat()
    with_sentinels = np.where(np.arange(100)[:, None] % 9, spiral[1], -200)
    return {
        "inducing-direct-hint": (
            KernelBayesFilter(**likelihood | {"direct_hint_weight": 1}),
            spiral,
        ),
        "inducing-embedding": (
            KernelBayesFilter(**embedding, control_kernel=Gaussian(0.7)),
            spiral,
        ),
        "inducing-switching": (
            KernelBayesFilter(**likelihood, transition_model="switching", periods={0: TURN}),
            simulate_toy(100, seed=0),
        ),
        "inducing-wide": (KernelBayesFilter(**likelihood), wide),
        "exact": (KernelBayesFilter(exact=True), [array[:60] for array in spiral]),
        "auto-kregbayes": (AutoFilter(members=["kregbayes"]), [array[:60] for array in spiral]),
        "auto-latent": (AutoFilter(members=["latent", "kf"]), redundant),
        "auto-innovations": (AutoFilter(members=["hmm"]), redundant),
        "quaternion": (kregbayes.KalmanFilter(), (rotations, with_sentinels)),
        "latent": (kregbayes.LatentStateFilter(), [array[:60] for array in spiral]),
        "hint-model": (
            KernelBayesFilter(**likelihood, bounds={0: (0, 1)}, hint_model=hint_model),
            np.hsplit(battery.to_numpy(), 3),
        ),
        "hint-particles": (
            KernelBayesFilter(**likelihood, periods={0: TURN}, hint_model=Pendulum()),
            simulate_pendulum(100, seed=3),
        ),
    }


def add_fixtures():
    """Fit each missing fixture on all but its last `INPUT_ROW_COUNT` rows, which are its inputs."""
    for name, (model, arrays) in define_fixtures().items():
        if (directory := CURRENT_FIXTURES / name).exists():
            continue
        model.fit(*(array[:-INPUT_ROW_COUNT] for array in arrays))
        assert (
            getattr(model, "hint_model", None) is None
            or model.choices_["hint_model.channel_count"] > 0
        )
        model.save(directory)
        rows = (array[-INPUT_ROW_COUNT:] for array in arrays[1:])
        inputs = dict(zip(("observations", "controls"), rows, strict=False))
        np.savez(directory / "inputs.npz", **inputs)
        np.savez(directory / "estimates.npz", **compute_estimates(model, inputs))


def add_local_estimates():
    for directory in sorted(FIXTURES.glob("*/*")):
        if not (path := get_local_estimates_path(directory)).exists():
            np.savez(path, **run_fixture(directory)[1])


if __name__ == "__main__":
    add_fixtures()
    add_local_estimates()
