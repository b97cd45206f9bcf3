"""Encode a quaternion q as entries of q qᵀ, which is continuous and the same for −q.

Those entries are linear in the rotation matrix. The leading eigenvector of their mean is the
rotation with the least mean squared chordal distance (Markley and others, 2007).
"""

from dataclasses import dataclass

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.inference.arrays import Array

EXTRA_COLUMN_COUNT = 5
"""The tenth entry follows from the unit trace, so nine replace the four components."""
_ROWS, _COLUMNS = (indices[:-1] for indices in np.triu_indices(4))
_MIN_EIGENVALUE_GAP = 0.5
"""The gap is 1 for a certain rotation, and 0 for an unknown one, where the Jacobian diverges."""
_DEFAULT_REFERENCE = np.array([1.0, 0.02, 0.01, 0.99])
"""The scalar component is first or last, and is mostly positive in logs."""


def _build_basis() -> Array:
    """(9, 4, 4), the derivative of q qᵀ in each encoded entry."""
    basis, entries = np.zeros((len(_ROWS), 4, 4)), np.arange(len(_ROWS))
    basis[entries, _ROWS, _COLUMNS] = basis[entries, _COLUMNS, _ROWS] = 1
    basis[_ROWS == _COLUMNS, 3, 3] = -1
    return basis


_BASIS = _build_basis()


@dataclass(frozen=True)
class QuaternionEncoding:
    """Each column keeps its index: a quaternion's extra columns follow the `width` states.

    Attributes:
        reference: a state. A decoded quaternion is in the hemisphere of its quaternion.
    """

    groups: list[list[int]]
    width: int
    reference: Array | None = None

    @property
    def encoded_width(self) -> int:
        return self.width + EXTRA_COLUMN_COUNT * len(self.groups)

    def encode_states(self, states: Array) -> Array:
        """(..., width) to (..., encoded_width). One NaN component makes a quaternion NaN."""
        encoded = np.empty((*states.shape[:-1], self.encoded_width))
        encoded[..., : self.width] = states
        for group, columns in self._list_columns():
            values = states[..., group]
            squares = np.vecdot(values, values)[..., None]
            products = values[..., _ROWS] * values[..., _COLUMNS]
            encoded[..., columns] = products / np.where(squares > 0, squares, np.nan)
        return encoded

    def decode_states(self, encoded: Array) -> Array:
        states = encoded[..., : self.width].copy()
        for group, columns in self._list_columns():
            states[..., group] = self._decompose_entries(encoded[..., columns], group)[1][..., -1]
        return states

    def compute_mean_state(self, states: Array) -> Array:
        return self.decode_states(np.nanmean(self.encode_states(states), axis=0))

    def decode_estimates(self, estimates: Estimates) -> Estimates:
        """Of one row or of many. The covariances follow by the delta method."""
        mean = estimates.mean[..., : self.width].copy()
        jacobian = np.tile(np.eye(self.width, self.encoded_width), (*mean.shape[:-1], 1, 1))
        for group, columns in self._list_columns():
            values, vectors = self._decompose_entries(estimates.mean[..., columns], group)
            mean[..., group], others = vectors[..., -1], vectors[..., :-1]
            gaps = np.maximum(values[..., -1:] - values[..., :-1], _MIN_EIGENVALUE_GAP)
            changes = np.einsum("kij,...j->...ik", _BASIS, vectors[..., -1])
            block = others / gaps[..., None, :] @ others.mT @ changes
            jacobian[..., np.array(group)[:, None], columns] = block
        covariance = jacobian @ estimates.covariance @ jacobian.mT
        for group in self.groups:
            # The radial error is half the squared tangential one, so it is not quite 0.
            radial = mean[..., group] * covariance[..., group, group].sum(-1, keepdims=True) / 2
            covariance[..., np.array(group)[:, None], group] += (
                radial[..., None] * radial[..., None, :]
            )
        bounds = None if estimates.bounds is None else estimates.bounds[:, : self.width]
        return Estimates(mean, covariance, estimates.unfamiliar, estimates.lost, bounds)

    def _list_columns(self) -> list[tuple[list[int], list[int]]]:
        """Each quaternion's columns in the states, and in the encoded states."""
        extras = np.arange(self.width, self.encoded_width).reshape(-1, EXTRA_COLUMN_COUNT).tolist()
        return [(group, group + extra) for group, extra in zip(self.groups, extras, strict=True)]

    def _decompose_entries(self, entries: Array, group: list[int]) -> tuple[Array, Array]:
        """The ascending eigenvalues and the eigenvectors of the matrices with these `entries`."""
        matrices = np.tensordot(entries, _BASIS, 1)
        matrices[..., 3, 3] += 1
        values, vectors = np.linalg.eigh(matrices)
        reference = _DEFAULT_REFERENCE if self.reference is None else self.reference[group]
        return values, vectors * np.where(reference @ vectors < 0, -1, 1)[..., None, :]
