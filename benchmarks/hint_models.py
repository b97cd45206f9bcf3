"""Measure the gain from a hint model: `python -m benchmarks.hint_models --help`."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import kregbayes
from benchmarks.recordings import read_splits
from benchmarks.speed.measuring import print_table

PARAMETER_ERROR = 0.1
LARGE_PARAMETER_ERROR = 0.8
TRAINING_ROW_COUNTS = (100, 300)
TEST_ROW_COUNT = 600
WARM_UP_ROW_COUNT = 30
CONTROL_SWITCH_PROBABILITY = 0.15
BATTERY_CAPACITY_AH = 2.9


def compute_pendulum_rate(x, u, gravity, friction, gain):
    return np.array([x[1], gain * u[0] - gravity * np.sin(x[0]) - friction * x[1]])


def compute_van_der_pol_rate(x, u, damping, stiffness):
    return np.array([x[1], damping * (1 - x[0] ** 2) * x[1] - stiffness * x[0]])


def compute_lorenz_rate(x, u, sigma, rho, beta):
    return np.array([sigma * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - beta * x[2]])


def compute_tank_rate(x, u, inflow, upper_outflow, lower_outflow):
    flows = np.sqrt(x.clip(0)) * [upper_outflow, lower_outflow]
    return np.array([inflow * (1 + u[0] / 2) - flows[0], flows[0] - flows[1]])


def compute_duffing_rate(x, u, damping, linear, cubic, gain):
    return np.array([x[1], gain * u[0] - damping * x[1] + linear * x[0] - cubic * x[0] ** 3])


@dataclass
class GrowthMap(kregbayes.HintModel):
    parameters: tuple

    def predict(self, state, control, elapsed):
        return np.dot(self.parameters, [state, state / (1 + state**2), control])


@dataclass
class Decay(kregbayes.HintModel):
    """Wrong for every system here."""

    def predict(self, state, control, elapsed):
        return 0.8 * state


@dataclass
class Equation(kregbayes.HintModel):
    """One Runge-Kutta step of `compute_rate`."""

    compute_rate: Callable
    parameters: tuple
    time_step: float

    def predict(self, state, control, elapsed):
        step, rates = self.time_step * elapsed, [np.zeros_like(state)]
        for fraction in (0, 0.5, 0.5, 1):
            point = state + fraction * step * rates[-1]
            rates.append(self.compute_rate(point, control, *self.parameters))
        return state + step * np.dot([0, 1, 2, 2, 1], rates) / 6


class CoulombCounter(kregbayes.HintModel):
    def predict(self, state, control, elapsed):
        return state + control * elapsed / 3600 / BATTERY_CAPACITY_AH


class Simulation(NamedTuple):
    equation: Equation | GrowthMap
    initial: list
    process_std: object
    observe: Callable
    sensor_std: float
    has_control: bool = False

    def simulate(self, row_count, seed):
        """Return states, observations and controls."""
        rng, rows = np.random.default_rng(seed), []
        state, control = np.array(self.initial, float), np.zeros(1)
        for _ in range(WARM_UP_ROW_COUNT + row_count):
            if self.has_control and rng.random() < CONTROL_SWITCH_PROBABILITY:
                control = rng.uniform(-1.5, 1.5, 1)
            state = rng.normal(self.equation.predict(state, control, 1), self.process_std)
            rows.append((state, rng.normal(self.observe(state), self.sensor_std), control))
        states, observations, controls = map(np.array, zip(*rows[WARM_UP_ROW_COUNT:], strict=True))
        return states, observations, controls if self.has_control else None

    def perturb_equation(self, seed, error=PARAMETER_ERROR):
        parameters = self.equation.parameters
        signs = np.random.default_rng(seed).choice([-1, 1], len(parameters))
        return replace(self.equation, parameters=parameters * (1 + error * signs))


_PENDULUM = Equation(compute_pendulum_rate, (9.81, 0.5, 3), 0.1), [1, 0], [0.005, 0.03]
_LORENZ = Equation(compute_lorenz_rate, (10, 28, 8 / 3), 0.05), [-5, -7, 20], 0.1
_VAN_DER_POL = Equation(compute_van_der_pol_rate, (1.5, 1), 0.2), [2, 0], 0.03
_TANKS = Equation(compute_tank_rate, (0.3, 0.3, 0.25), 1), [1, 1.4], 0.01
_DUFFING = Equation(compute_duffing_rate, (0.3, 1, 1, 0.5), 0.25), [1, 0], 0.02
_GROWTH = GrowthMap((0.5, 25, 5)), [0], 1
SIMULATIONS = {
    "driven pendulum, angle": Simulation(*_PENDULUM, lambda x: x[:1], 0.3, has_control=True),
    "driven pendulum, sine": Simulation(*_PENDULUM, lambda x: np.sin(x[:1]), 0.2, has_control=True),
    "two tanks, lower level": Simulation(*_TANKS, lambda x: x[1:], 0.2, has_control=True),
    "Lorenz, all states": Simulation(*_LORENZ, lambda x: x, 2),
    "Lorenz, first state": Simulation(*_LORENZ, lambda x: x[:1], 2),
    "Van der Pol, position": Simulation(*_VAN_DER_POL, lambda x: x[:1], 0.5),
    "Duffing, squared position": Simulation(*_DUFFING, lambda x: x[:1] ** 2, 0.3, has_control=True),
    "growth, squared state": Simulation(*_GROWTH, lambda x: x**2 / 20, 1, has_control=True),
}


def compute_nmse_ratios(filter_class, hint_models, training, test):
    """Return the test nmse with each of `hint_models`, over that without."""
    scores = [filter_class(hint_model=x).fit(*training).score(*test) for x in (None, *hint_models)]
    return np.divide(scores[1:], scores[0])


def measure_simulation(filter_class, simulation, seeds):
    """Return the ratios (training sizes, seeds, 3) for the inaccurate and the two wrong models."""
    errors = PARAMETER_ERROR, LARGE_PARAMETER_ERROR
    return np.array([
        [
            compute_nmse_ratios(
                filter_class,
                [*(simulation.perturb_equation([seed, count], x) for x in errors), Decay()],
                simulation.simulate(count, [seed, count, 0]),
                simulation.simulate(TEST_ROW_COUNT, [seed, count, 1]),
            )
            for seed in seeds
        ]
        for count in TRAINING_ROW_COUNTS
    ])  # fmt: skip


def summarize_ratios(ratios):
    """The geometric means for the inaccurate model and the wrong ones, and the latter's maximum."""
    logarithms = np.log(ratios)
    values = *logarithms[..., 0].mean(axis=1), logarithms[..., 1:].mean(), logarithms[..., 1:].max()
    return [f"{np.exp(value):.2f}" for value in values]


def main():
    parser = argparse.ArgumentParser(description="The nmse with a hint model, over that without.")
    parser.add_argument("--filter", default="AutoFilter", help="a class in kregbayes")
    parser.add_argument("--seeds", type=int, default=3, help="for each system and training size")
    parser.add_argument("--battery", type=Path, help="a directory with train.csv and test.csv")
    arguments = parser.parse_args()
    filter_class = getattr(kregbayes, arguments.filter)
    seeds = range(arguments.seeds)
    ratios = {name: measure_simulation(filter_class, x, seeds) for name, x in SIMULATIONS.items()}
    ratios["all"] = np.concatenate(list(ratios.values()), axis=1)
    sizes = [f"{count} rows" for count in TRAINING_ROW_COUNTS]
    print_table(
        ["System, sensor", *sizes, "Wrong models", "Worst fit"],
        [[name, *summarize_ratios(values)] for name, values in ratios.items()],
    )
    if arguments.battery:
        splits = read_splits(arguments.battery)
        [ratio] = compute_nmse_ratios(filter_class, [CoulombCounter()], *splits)
        print(f"Battery, coulomb counting: {ratio:.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
