"""The paper's equations as written, with n×n matrices: the tests' oracle and the speed baseline.

This module is independent of kregbayes.
"""

import numpy as np


def evaluate_gaussian(first, second, bandwidth, period=None):
    """Return the Gram matrix of two tables. With `period`, every column is an angle."""
    differences = first[:, None, :] - second[None, :, :]
    if period:
        differences = period / np.pi * np.sin(np.pi * differences / period)
    return np.exp(-0.5 * ((differences / bandwidth) ** 2).sum(axis=2))


def ridge_solve(gram, values, ridge):
    """(gram + nλI)⁻¹ values: the conditional embedding, and the β weights."""
    return np.linalg.solve(gram + len(gram) * ridge * np.eye(len(gram)), values)


def kbr(gram, beta, kernel_vector, ridge):
    product = beta[:, None] * gram
    return product @ np.linalg.solve(
        product @ product + ridge * np.eye(len(beta)), beta * kernel_vector
    )


def pkbr(gram, beta, kernel_vector, ridge):
    """Solve on the rows with positive `beta`. With hints appended as rows, this is kRegBayes."""
    indices = np.flatnonzero(beta > 0)
    system = gram[np.ix_(indices, indices)]
    system[np.diag_indices(len(indices))] += ridge / beta[indices]
    weights = np.zeros(len(beta))
    weights[indices] = np.linalg.solve(system, kernel_vector[indices])
    return weights


class DenseFilter:
    """The filter, with its predict operator computed once.

    `state_kernel` and `observation_kernel` map two tables to their Gram matrix. `sources` are the
    indices of the rows that have a successor; by default all but the last. `control_kernel`
    compares `controls`, whose row t acted between rows t − 1 and t.
    """

    def __init__(
        self, states, observations, state_kernel, observation_kernel, *,
        method="pkbr", prior_ridge=1e-3, posterior_ridge=1e-2, hint_weight=1e-2, sources=None,
        controls=None, control_kernel=None,
    ):  # fmt: skip
        self.states, self.observations = states, observations
        self.state_kernel, self.observation_kernel = state_kernel, observation_kernel
        self.method, self.hint_weight = method, hint_weight
        self.prior_ridge, self.posterior_ridge = prior_ridge, posterior_ridge
        self.sources = np.arange(len(states) - 1) if sources is None else sources
        self.gram = observation_kernel(observations, observations)
        state_gram = state_kernel(states, states)
        source_gram = state_gram[np.ix_(self.sources, self.sources)]
        self.state_rows, self.control_kernel = state_gram[self.sources], control_kernel
        if controls is not None:
            self.controls = controls[self.sources + 1]
            source_gram = source_gram * control_kernel(self.controls, self.controls)
        successor_weights = ridge_solve(state_gram, state_gram[:, self.sources + 1], prior_ridge)
        self.kernel_transition = ridge_solve(source_gram, successor_weights.T, prior_ridge).T
        self.weight_transition = self.kernel_transition @ self.state_rows

    def generate_posteriors(self, observations, hints=None, controls=None):
        """Yield each row's points and weights.

        `hints` maps an index to (states, observations), with one row of each per hint.
        """
        points = weights = beta = None
        for index, observation in enumerate(observations):
            if index:
                beta = self.predict_beta(
                    points, weights, None if controls is None else controls[index]
                )
            points, weights = self.update_posterior(beta, observation, (hints or {}).get(index))
            yield points, weights

    def predict_beta(self, points, weights, control=None):
        """Return β from a posterior on the training states, followed by any hints' states."""
        training_count = len(self.states)
        if control is None and len(points) == training_count:
            return self.weight_transition @ weights
        values = self.state_rows @ weights[:training_count]
        if len(points) > training_count:
            hint_gram = self.state_kernel(self.states[self.sources], points[training_count:])
            values += hint_gram @ weights[training_count:]
        if control is not None:
            values *= self.control_kernel(self.controls, control[None])[:, 0]
        return self.kernel_transition @ values

    def update_posterior(self, beta, observation, hint=None):
        """Return the points and weights given `observation`, whose NaN channels are omitted."""
        points, rows, gram, is_missing = (
            self.states,
            self.observations,
            self.gram,
            np.isnan(observation),
        )
        if hint:
            points = np.vstack([points, hint[0]])
            rows = np.vstack([rows, np.where(np.isnan(hint[1]), observation, hint[1])])
        if hint or is_missing.any():
            # A constant channel adds nothing to any distance.
            rows, observation = np.where(is_missing, 0, rows), np.where(is_missing, 0, observation)
            gram = self.observation_kernel(rows, rows)
        kernel_vector = self.observation_kernel(rows, observation[None])[:, 0]
        training_count = len(self.states)
        hint_weights = np.full(len(points) - training_count, self.hint_weight)
        if beta is None:
            # Weights of δ/nλ make pKBR the conditional embedding.
            weight = self.posterior_ridge / (training_count * self.prior_ridge)
            pair_weights = np.r_[np.full(training_count, weight), hint_weights]
            weights = pkbr(gram, pair_weights, kernel_vector, self.posterior_ridge)
        elif self.method == "kbr":
            weights = kbr(gram, beta / beta.sum(), kernel_vector, self.posterior_ridge)
        else:
            pair_weights = np.r_[beta / beta[beta > 0].sum(), hint_weights]
            weights = pkbr(gram, pair_weights, kernel_vector, self.posterior_ridge)
        return points, weights / weights.sum()
