"""Check that a refactoring changes no estimate.

    python -m benchmarks.regression record DIRECTORY    # before the change
    python -m benchmarks.regression check DIRECTORY     # after it, on the same machine

`check` compares the recorded models after loading, and new fits, with the recorded estimates.
Another processor rounds differently, after which particles take other trajectories.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import kregbayes
from kregbayes.datasets.camera import Camera

TOLERANCE = 1e-6
"""In standard deviations of the recorded estimates."""

_TEST_ROW_COUNT = 60
_ANGLE = {"periods": {0: 2 * np.pi}}


@dataclass(frozen=True)
class Case:
    """A filter and the arguments of its `fit`. The last rows of each are the test rows."""

    model: kregbayes.Filter
    states: np.ndarray
    inputs: dict[str, np.ndarray]

    def fit_model(self) -> kregbayes.Filter:
        inputs = {name: values[:-_TEST_ROW_COUNT] for name, values in self.inputs.items()}
        return self.model.fit(self.states[:-_TEST_ROW_COUNT], **inputs)

    def compute_estimates(self, model: kregbayes.Filter) -> dict[str, np.ndarray]:
        inputs = {name: values[-_TEST_ROW_COUNT:] for name, values in self.inputs.items()}
        estimates = {"filter": model.filter(**inputs)}
        initial = self.states[-_TEST_ROW_COUNT]
        estimates["initial"] = model.filter(**inputs, initial=initial)
        if "system" not in model.get_params():
            estimates["smooth"] = model.smooth(**inputs)
        stream, controls = model.start(), inputs.get("controls")
        for row in range(10):
            names = ("observations", "controls", "times", "hints")
            stream.step(*(inputs[name][row] if name in inputs else None for name in names))
        estimates["forecast"] = stream.forecast(5, None if controls is None else controls[10:15])
        return {
            name: np.stack(
                [
                    result.std,
                    result.mean,
                    (result.unfamiliar + 2 * result.lost)[:, None] * result.std,
                ]
            )
            for name, result in estimates.items()
        }


def generate_cases() -> Iterator[tuple[str, Case]]:
    rng = np.random.default_rng(0)
    controls = rng.normal(size=(500, 1))
    states = lfilter([1.0], [1.0, -1.6, 0.7], 0.2 * rng.normal(size=(500, 2)) + 0.3 * controls, 0)
    observations = np.tanh(0.4 * states @ rng.normal(size=(2, 3))) + rng.normal(0, 0.1, (500, 3))
    observations[rng.random((500, 3)) < 0.1] = np.nan
    observations[200:208] = observations[470:476] = np.nan
    observations[480, 0] = 1e3
    times = np.cumsum(rng.choice([0.5, 1.0, 1.0, 1.1, 3.0], 500))
    hints = np.where(rng.random((500, 1)) < 0.2, rng.normal(states, 0.3), np.nan)
    controlled = {"observations": observations, "controls": controls, "times": times}
    wide = np.sin(states @ rng.normal(0, 0.3, (2, 150))) + rng.normal(0, 0.2, (500, 150))
    wide[490, :40] = np.nan
    counts = rng.poisson(np.exp(0.3 * states @ rng.normal(0, 0.6, (2, 6))).clip(0, 8))
    angles = np.cumsum(rng.normal(0.4, 0.2, (400, 1)), axis=0) % (2 * np.pi)
    circle = np.hstack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.2, (400, 2))
    channels = rng.normal(size=(460, 2))
    sums = lfilter([1.0], [1.0, -0.8], np.tanh(channels.prod(axis=1)))[:, None]
    camera = Camera(train_size=200).load(0, test=False).train
    assert camera is not None and camera.states is not None

    learned = {
        "auto": kregbayes.AutoFilter,
        "pkbr": kregbayes.KernelBayesFilter,
        "exact": partial(kregbayes.KernelBayesFilter, exact=True),
        "kbr": partial(kregbayes.KernelBayesFilter, method="kbr"),
        "kf": kregbayes.KalmanFilter,
    }
    for name, create in learned.items():
        has_hints = name in ("auto", "pkbr", "exact")
        yield (
            f"{name}-controls",
            Case(create(), states, controlled | {"hints": hints} if has_hints else controlled),
        )
        yield f"{name}-angles", Case(create(**_ANGLE), angles, {"observations": circle})
        yield f"{name}-wide", Case(create(), states, {"observations": wide})
        images = {"observations": camera.observations.to_numpy()}
        options = {"frame_shape": (100, 100)} if name == "kf" else {}
        yield f"{name}-images", Case(create(**options), camera.states.to_numpy(), images)
    yield "auto-counts", Case(kregbayes.AutoFilter(), states, {"observations": counts})
    yield "auto-history", Case(kregbayes.AutoFilter(), sums, {"observations": channels})

    circle = circle.copy()
    circle[350:353], circle[360, 0] = np.nan, np.nan
    timed = {"observations": circle, "times": times[:400]}
    known = {"system": kregbayes.ToySystem()} | _ANGLE
    yield "ekf", Case(kregbayes.ExtendedKalmanFilter(**known), angles, timed)
    yield "ukf", Case(kregbayes.UnscentedKalmanFilter(**known), angles, timed)
    yield "particle", Case(kregbayes.ParticleFilter(**known), angles, timed)
    yield "regbayes", Case(kregbayes.RegBayesFilter(**known), angles, timed | {"hints": angles})


def record_case(case: Case, directory: Path) -> None:
    model = case.fit_model()
    model.save(directory)
    np.savez(directory / "estimates.npz", allow_pickle=False, **case.compute_estimates(model))


def compute_deviation(case: Case, model: kregbayes.Filter, directory: Path) -> float:
    """The largest change of a mean, standard deviation or flag, in standard deviations."""
    with np.load(directory / "estimates.npz") as expected:
        return float(
            np.max(
                [
                    np.max(np.abs(actual - expected[name]) / expected[name][0])
                    for name, actual in case.compute_estimates(model).items()
                ]
            )
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="prefixes of the cases' names")
    arguments = parser.parse_args()
    failure_count = 0
    for name, case in generate_cases():
        directory = arguments.directory / name
        if not name.startswith(tuple(arguments.only)):
            continue
        if arguments.action == "record":
            record_case(case, directory)
            continue
        loaded = compute_deviation(case, kregbayes.load(directory), directory)
        fitted = compute_deviation(case, case.fit_model(), directory)
        has_passed = loaded <= TOLERANCE and fitted <= TOLERANCE
        failure_count += not has_passed
        print(
            f"{name:14} loaded {loaded:.1e}  fitted {fitted:.1e}  {'' if has_passed else 'FAILED'}"
        )
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
