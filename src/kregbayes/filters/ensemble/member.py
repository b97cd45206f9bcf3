"""The interface through which an ensemble runs a fitted member, in scaled units."""

from abc import ABC, abstractmethod
from typing import Any, Self

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.mixtures import Moments
from kregbayes.models.input_model import FilterInputs

type Choices = dict[str, float | int | str]


class Member(ABC):
    """A stored dataclass with a fit for each fold, which `FilterInputs.folds` selects."""

    @property
    def is_confined(self) -> bool:
        """Whether its belief cannot leave the training states. Drift reduces its weight."""
        return False

    @property
    def extrapolates(self) -> bool:
        """Whether it stays accurate beyond the training states, if it is accurate within them."""
        return False

    @property
    def needs_warmup(self) -> bool:
        """Whether validation runs it from its sequence's start, since its transient is long."""
        return False

    @property
    def is_markov(self) -> bool:
        """Whether it predicts from the state alone, without velocities."""
        return True

    @property
    def fixed_point_count(self) -> int | None:
        """The size of its belief; None if the ensemble sets its number of particles."""
        return None

    def estimate_particle_cost(self) -> float:
        """Approximate nanoseconds for one particle in one step, without a `fixed_point_count`."""
        return 1.0

    def get_choices(self) -> Choices:
        """What cross-validation selected for it."""
        return {}

    @abstractmethod
    def drop_fold_fits(self) -> Self:
        """A copy with only the fit on all rows, at fold index 0."""

    @abstractmethod
    def create_state(
        self, point_count: int, fold: int, states: Array | None = None, *, smooths: bool = False
    ) -> Any:
        """The belief before the first row: the training prior, or `states` (count, d).

        It is updated in place, and has a `copy` method.
        """

    def set_bounds(self, state: Any, bounds: Array) -> None:
        """Keep a new `state` within `bounds` (2, d), if it could leave them."""
        return

    @abstractmethod
    def filter_rows(self, state: Any, inputs: FilterInputs) -> tuple[Moments, Mask]:
        """Predict and update `state` for each row; return its moments and whether it was lost."""

    @abstractmethod
    def smooth_rows(self, state: Any, inputs: FilterInputs) -> Moments:
        """Each row's moments given all rows, from a `state` that was created with `smooths`."""

    @abstractmethod
    def get_sample(self, state: Any) -> tuple[Array, Array]:
        """The belief's points (count, d) and weights."""

    def get_beta(self, state: Any) -> tuple[Array, Array] | None:
        """The points and the signed weights of the last prior, for a kernel Bayes filter."""
        return None
