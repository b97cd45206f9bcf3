"""Select the settings that the user left unset, by a coordinate search on the held-out loss."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, takewhile
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.kernel_bayes.inducing.settings import Settings
from kregbayes.filters.kernel_bayes.inducing.validation import Validation
from kregbayes.inference.arrays import Array
from kregbayes.models.line_search import search_line, split_grid

_GRIDS: dict[str, Sequence[Any]] = {
    "inducing_count": (128, 256, 512, 1024, 2048),
    "spread": (0.0, 0.1, 0.2, 0.4),
    "state_scale": (0.03, 0.06, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0),
    "noise_scale": (0.5, 0.7, 1.0, 1.4, 2.0, 3.0, 4.5, 7.0, 10.0, 15.0),
    "operator_bandwidth": (0.06, 0.125, 0.25, 0.5, 1.0),
    "restart_rate": (1e-9, 1e-6, 1e-3),
    "likelihood_exponent": (0.015, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0),
    "degrees_of_freedom": (2.0, 6.0, 50.0),
    "scale_pooling": (3.0, 30.0, math.inf),
    "observation_scale": (0.12, 0.2, 0.35, 0.6, 1.0, 2.0),
    "posterior_ridge": (1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0),
    "rank": (16, 32, 64),
    "smoothing": (0.35, 0.7, 1.4, 2.8),
    "direct_hint_weight": (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0),
    "hint_weight": (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0),
}
_STARTS = ((1.0, 1.0), (3.0, 0.5), (7.0, 0.25))
"""Noise scales and likelihood exponents. An oversampled recording needs both changed at once."""
_START_SPREADS = (0.0, 0.2)
_MIN_GAIN, _MIN_COSTLY_GAIN, _MIN_DIRECT_HINT_GAIN = 0.01, 0.04, 0.06
"""The relative gains that justify a change, a slower step, and the far slower direct hint."""
MIN_EMBEDDING_GAIN = 0.1
"""The embeddings have a slower step, and their best of many candidates gains a little by chance."""
_MAP_LOSS_TOLERANCE = 0.15
_COSTLY_NAMES = ("inducing_count", "rank")
MAX_PROMISING_RATIO = 1.6
"""An alternative model whose first loss exceeds the best by more than this is not tuned."""
_DOMINANT_HINT_WEIGHT = 3.0
"""From this weight on, the direct hint determines the estimate, whichever model it regularizes."""
_MAX_DENSE_COUNT = 256
"""The inducing states of the paper's transition and update, whose tables are dense."""
_MIN_PERSISTENCE = 0.4
"""Modes that are kept with a lower probability are only noise."""
_MISSPECIFIED_NOISE_SCALE, _SWITCHING_TOLERANCE = 4.0, 1.05
"""Increments that need such a noise scale are not independent, so a near tie goes to the modes."""
_MIN_USABLE_FRACTION = 0.5
"""The paper's transition needs regular steps, and its update complete rows."""
_DEFAULT_HINT_WEIGHT = 1.0
"""Without training hints, a hint counts about as much as the posterior."""


class Search:
    """`best` is the candidate with the lowest loss so far. Call the methods in their order."""

    def __init__(self, validation: Validation) -> None:
        self.validation, self._trainer = validation, validation.trainer
        self._parameters = parameters = self._trainer.parameters
        self._fixed: dict[str, Any] = {
            name: value
            for name in ("inducing_count", "transition_model", "posterior_ridge", "rank")
            if (value := getattr(parameters, name)) is not None
        }
        if parameters.observation_kernel:
            self._fixed["observation_scale"] = 1.0
        if parameters.state_kernel:
            self._fixed |= {"state_scale": 1.0, "operator_bandwidth": 1.0}
        if parameters.direct_hint_weight:
            self._fixed["direct_hint_weight"] = float(parameters.direct_hint_weight)
        self._block_losses: dict[Settings, Array] = {}
        table = self._trainer.table
        is_small = table.states.shape[1] == 1 or len(table.labelled_rows) < 128
        self.best = (
            Settings(
                inducing_count=128 if is_small else 512,
                posterior_ridge=1e-4 if parameters.method == "kbr" else 1e-2,
            )
            ._replace(**self._fixed)
            ._replace(direct_hint_weight=0.0)
        )

    def compute_loss(self, settings: Settings) -> float:
        return self.validation.combine_block_losses(self._get_block_losses(settings))

    def select_start(self) -> None:
        """Compare a few distant settings of the increments and the likelihood, without hints."""
        if "state_scale" not in self._fixed:
            self.best = self.best._replace(state_scale=self._select_map_scale())
        for scale, exponent in _STARTS:
            for spread in _START_SPREADS:
                self._accept_if_better(
                    self.best._replace(
                        spread=spread, noise_scale=scale, likelihood_exponent=exponent
                    )
                )
        if "transition_model" not in self._fixed:
            self._accept_if_better(self.best._replace(transition_model="random_walk"))

    def tune_likelihood_model(self) -> None:
        self._tune_settings("likelihood_exponent", "noise_scale", "state_scale", "spread")
        self._tune_settings("degrees_of_freedom", "scale_pooling", "restart_rate")
        self._tune_settings("likelihood_exponent", "noise_scale")

    def select_direct_hint(self, validation: Validation, *, is_required: bool) -> None:
        """Add the direct hints of `validation`, if their gain is clear or they are required."""
        unhinted, self.validation = self.best, validation
        weight = self._fixed.get("direct_hint_weight", 1.0)
        self.best = self._set_reference_variance(unhinted)._replace(direct_hint_weight=weight)
        self._tune_settings("direct_hint_weight")
        before, after = self._get_block_losses(unhinted), self._get_block_losses(self.best)
        # A gain in one block may be one lost track, which is chance.
        gains = np.sort(before - after)[: max(len(before) - 1, 1)]
        is_clear = gains.mean() > _MIN_DIRECT_HINT_GAIN * before.mean()
        if not (is_clear or is_required or "direct_hint_weight" in self._fixed):
            self.best = unhinted

    def select_switching(self) -> None:
        """Try velocity modes, which take over from a large noise scale."""
        is_open = "transition_model" not in self._fixed and not self._is_dominated
        if is_open and self._trainer.velocity_modes.persistence > _MIN_PERSISTENCE:
            start = self.best._replace(transition_model="switching", noise_scale=1.0)
            names = "likelihood_exponent", "noise_scale", "state_scale"
            is_misspecified = self.best.noise_scale >= _MISSPECIFIED_NOISE_SCALE
            max_ratio = _SWITCHING_TOLERANCE if is_misspecified else 1 - _MIN_COSTLY_GAIN
            self._try_alternative(start, names, max_ratio)

    def select_embedding_models(self) -> None:
        """Try the paper's transition and the paper's update."""
        trainer, is_dominated = self._trainer, self._is_dominated
        min_count = max(_MIN_USABLE_FRACTION * len(trainer.table.successor_rows), 1)
        is_possible = (
            "transition_model" not in self._fixed and len(trainer.regular_rows) >= min_count
        )
        if is_possible and not is_dominated:
            start = self._limit_count(self.best._replace(transition_model="embedding"))
            self._try_alternative(start, ("operator_bandwidth",), 1 - MIN_EMBEDDING_GAIN)
        if self._parameters.requires_embedding or not is_dominated:
            self.select_update(1 - MIN_EMBEDDING_GAIN)

    def select_update(self, max_ratio: float, *, is_coarse: bool = False) -> None:
        """Select the paper's update if it is required, or within `max_ratio` of the best loss."""
        trainer, parameters = self._trainer, self._parameters
        start = self._limit_count(self.best._replace(update="embedding", spread=0.0))
        names = ["observation_scale", "posterior_ridge", "smoothing", "noise_scale", "rank"]
        names += ["direct_hint_weight"] * (self.best.direct_hint_weight > 0)
        names = names[:2] if is_coarse else names
        min_count = _MIN_USABLE_FRACTION * len(trainer.table.labelled_rows)
        has_complete_rows = len(trainer.complete_rows) > 1
        if parameters.update == "embedding" and not has_complete_rows:
            raise InputError(
                'update="embedding" needs at least 2 training rows with a state and every '
                f"observation channel, but there are {len(trainer.complete_rows)}."
            )
        if parameters.requires_embedding and has_complete_rows:
            self.best = start
            self._tune_settings(*names, *names[:2])
        elif parameters.update is None and len(trainer.complete_rows) >= min_count:
            self._try_alternative(start, names, max_ratio)

    def select_inducing_count(self) -> None:
        """Late, because every candidate's cost grows with it."""
        is_costly = {self.best.update, self.best.transition_model} & {"embedding", "switching"}
        max_count = 2 * _MAX_DENSE_COUNT if is_costly else math.inf
        self._search_line("inducing_count", [c for c in _GRIDS["inducing_count"] if c <= max_count])

    def select_hint_weight(self, hints: Array | None) -> Settings:
        """The best settings with the weight of the user's hints: given, or selected on `hints`."""
        if not self.best.direct_hint_weight:
            self.best = self._set_reference_variance(self.best)
        unhinted, weight = self.best, self._parameters.hint_weight
        self.best = unhinted._replace(
            hint_weight=_DEFAULT_HINT_WEIGHT if weight is None else weight
        )
        if weight is None and hints is not None:
            self.validation = replace(self.validation, hints=hints)
            self.best = min(
                (self.best._replace(hint_weight=value) for value in _GRIDS["hint_weight"]),
                key=self.compute_loss,
            )
        selected, self.best = self.best, unhinted
        return selected

    @property
    def _is_dominated(self) -> bool:
        return self.best.direct_hint_weight >= _DOMINANT_HINT_WEIGHT

    def _get_block_losses(self, settings: Settings) -> Array:
        if settings not in self._block_losses:
            means = self.validation.filter_segments(settings)[0].mean
            self._block_losses[settings] = self.validation.compute_block_losses(means)
        return self._block_losses[settings]

    def _compute_map_loss(self, scale: float) -> float:
        """The mean over the channels of the logarithm of the observation map's held-out error."""
        channel_count = max(len(self._trainer.channels.columns), 1)
        return self._trainer.get_observation_map(scale, 0).loss / channel_count

    def _select_map_scale(self) -> float:
        """Descend to the bandwidth with which the observation map has the least held-out error."""
        initial, compute_loss = self.best.state_scale, self._compute_map_loss
        directions = reversed(split_grid(_GRIDS["state_scale"], initial))
        return search_line(initial, directions, lambda a, b: compute_loss(a) < compute_loss(b))

    @cached_property
    def _map_scales(self) -> list[float]:
        """The bandwidths whose map is nearly the best. The filter's loss alone is too noisy."""
        if "state_scale" in self._fixed:
            return [self.best.state_scale]
        best = self._select_map_scale()
        max_loss = self._compute_map_loss(best) + _MAP_LOSS_TOLERANCE
        sides = (
            takewhile(lambda scale: self._compute_map_loss(scale) <= max_loss, side)
            for side in split_grid(_GRIDS["state_scale"], best)
        )
        return sorted([best, *chain.from_iterable(sides)])

    def _tune_settings(self, *names: str) -> None:
        is_operator = self.best.transition_model == "embedding"
        for name in names:
            tuned = "operator_bandwidth" if is_operator and name == "noise_scale" else name
            self._search_line(tuned, self._map_scales if name == "state_scale" else _GRIDS[tuned])

    def _search_line(self, name: str, values: Sequence[Any]) -> None:
        if name in self._fixed:
            return
        is_costly = name in _COSTLY_NAMES
        directions = [
            [self.best._replace(**{name: value}) for value in side]
            for side in split_grid(values, getattr(self.best, name))
        ]
        self.best = search_line(
            self.best,
            directions,
            partial(self._has_gain, min_gain=_MIN_COSTLY_GAIN if is_costly else _MIN_GAIN),
            None if is_costly else partial(self._has_gain, min_gain=-_MIN_GAIN),
        )

    def _has_gain(self, candidate: Settings, reference: Settings, min_gain: float) -> bool:
        return self.compute_loss(candidate) < (1 - min_gain) * self.compute_loss(reference)

    def _accept_if_better(self, settings: Settings) -> None:
        if self._has_gain(settings, self.best, _MIN_GAIN):
            self.best = settings

    def _try_alternative(self, start: Settings, names: Sequence[str], max_ratio: float) -> None:
        """Tune `names` from `start`, and keep the result if its loss ratio is below `max_ratio`."""
        previous, loss = self.best, self.compute_loss(self.best)
        if self.compute_loss(start) < MAX_PROMISING_RATIO * max_ratio * loss:
            self.best = start
            self._tune_settings(*names)
            self.best = self.best if self.compute_loss(self.best) < max_ratio * loss else previous

    def _limit_count(self, settings: Settings) -> Settings:
        count = self._fixed.get("inducing_count", min(settings.inducing_count, _MAX_DENSE_COUNT))
        return settings._replace(inducing_count=count)

    def _set_reference_variance(self, settings: Settings) -> Settings:
        variances = self.validation.filter_segments(settings)[0].covariance.diagonal(0, 1, 2)
        standardized = np.mean(variances / np.square(self._trainer.table.geometry.stds), axis=1)
        # A belief that is mostly on one inducing state has a median variance of 0.
        reference = max(np.median(standardized), 0.1 * standardized.mean(), 1e-12)
        return settings._replace(reference_variance=float(reference))
