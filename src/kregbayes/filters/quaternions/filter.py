"""The base of the filters that accept `quaternions`."""

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.base import Filter, Progress
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.layout import Layout
from kregbayes.filters.quaternions.columns import Quaternions, align_signs, check_quaternions
from kregbayes.filters.quaternions.encoding import QuaternionEncoding
from kregbayes.filters.regularization.bounds import build_bound_array
from kregbayes.filters.regularization.hint_model import HintModel, call_hint_model
from kregbayes.filters.sequences import SequenceData
from kregbayes.filters.stream import Belief, Hint
from kregbayes.inference.arrays import Array
from kregbayes.inference.columns import Columns
from kregbayes.inference.embedding import Embedding, Hints


@dataclass(kw_only=True, eq=False)
class QuaternionFilter(Filter):
    """If the states have quaternions, it fits and runs a copy of itself on the encoded states.

    It wraps the other base classes, so it must precede them.

    Attributes:
        quaternions: the four state columns of each rotation, by index or name. None finds the
            evident ones, and an empty list none.
        encoded_filter_: that copy, whose learned attributes are also read through this filter.
    """

    quaternions: Quaternions | None = None

    # Not annotated, which would make it a parameter.
    encoded_filter_ = cast("Filter | None", None)

    if not TYPE_CHECKING:  # it would make every misspelt attribute valid

        def __getattr__(self, name: str) -> Any:
            if self.encoded_filter_ is None or name.startswith("_") or not name.endswith("_"):
                return object.__getattribute__(self, name)
            return getattr(self.encoded_filter_, name)

    def check_parameters(self) -> None:
        super().check_parameters()
        check_quaternions(self.quaternions)

    def _get_quaternions(self) -> Quaternions | None:
        return self.quaternions

    def _run_fit(self, sequences: list[SequenceData], /) -> None:
        if not self.layout_.quaternions:
            return super()._run_fit(sequences)
        layout, encoding = self.layout_, _get_encoding(self.layout_)
        parameters: dict[str, Any] = {"quaternions": []}
        if (bounds := build_bound_array(getattr(self, "bounds", None), layout)) is not None:
            if np.isfinite(bounds[:, layout.quaternions]).any():
                raise InputError("bounds names a column of a quaternion, which cannot have any.")
            self.bounds_: Array | None = bounds
        if (hint_model := getattr(self, "hint_model", None)) is not None:
            parameters["hint_model"] = EncodedHintModel(hint_model, encoding.groups, encoding.width)
        model = copy.copy(self).set_params(**parameters)
        model.layout_ = _encode_layout(layout)
        model._run_fit([_encode_sequence(encoding, sequence) for sequence in sequences])
        self.encoded_filter_ = model

    def _create_belief(self, initial: Embedding | None, /) -> Belief:
        if (model := self.encoded_filter_) is None:
            return super()._create_belief(initial)
        return QuaternionBelief(model._create_belief(self._encode_prior(initial)), self.layout_)

    def _run_filter(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress, /
    ) -> Estimates:
        if (model := self.encoded_filter_) is None:
            return super()._run_filter(sequence, initial, progress)
        return self._run_encoded(model._run_filter, sequence, initial, progress)

    def _run_smoother(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress, /
    ) -> Estimates:
        if (model := self.encoded_filter_) is None:
            return super()._run_smoother(sequence, initial, progress)
        return self._run_encoded(model._run_smoother, sequence, initial, progress)

    def _run_encoded(
        self, method: Any, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> Estimates:
        encoding = _get_encoding(self.layout_)
        arguments = _encode_sequence(encoding, sequence), self._encode_prior(initial), progress
        return encoding.decode_estimates(method(*arguments))

    def _encode_prior(self, initial: Embedding | None) -> Embedding | None:
        return None if initial is None else _encode_embedding(_get_encoding(self.layout_), initial)


class QuaternionBelief(Belief):
    """Wraps a `belief` on the encoded states. `layout` has the user's."""

    def __init__(self, belief: Belief, layout: Layout) -> None:
        self._belief, self._layout, self._encoding = belief, layout, _get_encoding(layout)

    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        encoding = self._encoding
        if isinstance(hint, Hints):
            targets, *others = hint.resolve_targets(encoding.width, len(observation), 1.0)
            encoded = [_encode_embedding(encoding, target) for target in targets]
            hint = Hints(encoded, others[0], hint.weight)
        elif hint is not None:
            hint = encoding.encode_states(hint)
        return encoding.decode_estimates(self._belief.advance(observation, control, elapsed, hint))

    @property
    def posterior(self) -> Embedding:
        return self._decode_embedding(self._belief.posterior)

    @property
    def prior(self) -> Embedding | None:
        return None if (prior := self._belief.prior) is None else self._decode_embedding(prior)

    def copy(self) -> Self:
        return type(self)(self._belief.copy(), self._layout)

    def _decode_embedding(self, embedding: Embedding) -> Embedding:
        """With the points in the posterior mean's hemisphere, so that their moments are useful."""
        mean = self._encoding.decode_states(self._belief.posterior.mean())
        points = self._encoding.decode_states(embedding.points)
        points = align_signs(points, mean, self._encoding.groups)
        return self._layout.build_embedding(points, embedding.weights)


@dataclass
class EncodedHintModel(HintModel):
    """Lets the user's `model` work on quaternions. Saved models name this class."""

    model: HintModel
    groups: list[list[int]]
    width: int

    def predict(self, state: Array, control: Array, elapsed: float) -> Array:
        encoding = QuaternionEncoding(self.groups, self.width)
        decoded = encoding.decode_states(state)
        hint = encoding.encode_states(call_hint_model(self.model, decoded, control, elapsed))
        # The filter's points are not exact rotations, and must keep their spread.
        return hint + state - encoding.encode_states(decoded)


def _get_encoding(layout: Layout) -> QuaternionEncoding:
    return QuaternionEncoding(layout.quaternions, layout.states.width, layout.reference_state)


def _encode_layout(layout: Layout) -> Layout:
    width, names = _get_encoding(layout).encoded_width, layout.states.names
    padding = 0, width - layout.states.width
    return replace(
        layout,
        states=Columns(width, names and names + [f"(rotation {k})" for k in range(padding[1])]),
        periods=np.pad(layout.periods, padding),
        angle_lower_bounds=np.pad(layout.angle_lower_bounds, padding),
        quaternions=[],
        reference_state=None,
    )


def _encode_sequence(encoding: QuaternionEncoding, sequence: SequenceData) -> SequenceData:
    states, hints = (
        None if values is None else encoding.encode_states(values)
        for values in (sequence.states, sequence.hints)
    )
    return replace(sequence, states=states, hints=hints)


def _encode_embedding(encoding: QuaternionEncoding, embedding: Embedding) -> Embedding:
    points = encoding.encode_states(embedding.points)
    if np.isnan(points).any():
        raise InputError("A quaternion of an initial state or of a hint is 0.")
    return Embedding(points, embedding.weights, embedding.periods)
