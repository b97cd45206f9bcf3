"""`load` rejects a model whose fields are inconsistent, and accepts any model that `fit` saves."""

import dataclasses
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import kregbayes
from kregbayes import storage
from kregbayes.errors import InputError
from kregbayes.storage.archive import _compute_checksum
from kregbayes.storage.registry import BUILT_IN_CLASSES, get_record_key
from kregbayes.storage.schema import RECORDS
from kregbayes.storage.schema.common import UNCHECKED
from kregbayes.storage.validation import validate_model
from tests.filters.regularization import systems  # noqa: F401 (a fixture's hint model)
from tests.model_mutations import mutate_array, replace_value, walk_values
from tests.systems import TURN, simulate_spiral, simulate_toy

FIXTURES = {
    path.name: path
    for version in (1, 3)  # format 2 has the same models as format 1, and the members alone
    for path in Path(__file__).parent.glob(f"saved_models/format-{version}/*")
}
STATES, OBSERVATIONS, CONTROLS = simulate_spiral(40, seed=0, push=0.5)


@cache
def load_fixture(name):
    return kregbayes.load(FIXTURES[name])


def change_field(model, path, change):
    """Return a copy of `model` whose value at `path` is `change(value)`."""
    ((keys, value),) = [item[1:] for item in walk_values(model) if item[0] == f"model.{path}"]
    return replace_value(model, keys, change(value))


def list_declared_attributes(schema):
    return {schema.attribute_names.get(key, key) for key in schema.fields}


def test_every_field_of_every_built_in_class_is_declared():
    assert BUILT_IN_CLASSES.keys() == RECORDS.keys()
    for key, cls in BUILT_IN_CLASSES.items():
        names = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
        assert set(names) <= list_declared_attributes(RECORDS[key]), key


def test_only_parameters_are_unchecked():
    names = {
        name
        for schema in RECORDS.values()
        for name, spec in schema.fields.items()
        if spec is UNCHECKED
    }
    assert names == {
        "bandwidth",
        "frame_shape",
        "isotropic",
        "members",
        "nu",
        "quaternions",
        "seed",
    }


@pytest.mark.parametrize("name", sorted(FIXTURES))
def test_every_array_mutation_is_rejected(name):
    model, tested, accepted = load_fixture(name), set(), []
    for path, keys, value in walk_values(model):
        # One array for each declaration keeps the test quick.
        declaration = keys[-2:]
        # This bandwidth is a constructor parameter, which only `fit` reads.
        is_parameter = path.endswith("_kernel.bandwidth")
        if not isinstance(value, np.ndarray) or is_parameter or declaration in tested:
            continue
        tested.add(declaration)
        for mutation, array in mutate_array(value):
            try:
                validate_model(replace_value(model, keys, array))
                accepted.append((declaration, mutation))
            except InputError as error:
                assert re.fullmatch(r"model\b.*: expected .+, found .+", str(error))
    assert len(tested) >= 4
    # No other array has these axes, so any positive size is consistent.
    free_axes = [
        (("detector", "references"), "axis 1"),
        (("drift_scorer", "references"), "axis 1"),
        (("agreement_test", "weights"), "axis 1"),
        (("prior_samples_",), "axis 0"),
        *(((role, "sentinels"), "axis 0") for role in ("states", "observations")),
    ]
    consistent = [
        (keys, f"{change} {axis}") for keys, axis in free_axes for change in ("truncate", "extend")
    ]
    assert [item for item in accepted if item not in consistent] == []


@pytest.mark.parametrize(
    ("name", "path", "change", "message"),
    [
        (
            "kbr",
            "model_.transition_model.rule.state_factor_.residual",
            lambda array: array[:-1],
            "state_factor_.residual: expected axis 0 of size 100 (samples, as in "
            "model.model_.transition_model.rule.states_.points), found shape (99,)",
        ),
        (
            "kbr",
            "model_.transition_model.pairs.successor_indices",
            lambda array: array + 1,
            "successor_indices: expected values from 0 to 99 (samples - 1), found 100",
        ),
        (
            "kbr",
            "model_.transition_model.transition_operator",
            np.ravel,
            "transition_operator: expected rank 2 (state_rank, transitions), found shape (9702,)",
        ),
        (
            "kbr",
            "model_.transition_model.pairs.inputs",
            lambda _: None,
            "(control columns of inputs): expected value 1",
        ),
        (
            "kbr",
            "model_.transition_model.rule.method",
            str.upper,
            "expected 'pkbr' or 'kbr', found 'KBR'",
        ),
        (
            "kbr",
            "validation_blocks_",
            lambda _: [],
            "validation_blocks_: expected length blocks >= 1, found 0",
        ),
        (
            "kbr",
            "validation_blocks_[0].masked_range",
            list,
            "masked_range: expected tuple, found list [0, 18]",
        ),
        ("kf", "layout_.states.width", float, "width: expected int, found float 2.0"),
        ("kf", "layout_.states.names", lambda names: names[:1], "names: expected length 2"),
        ("kf", "layout_.periods", lambda array: array + 1, "mean: expected axis 0 of size 4"),
        ("kf", "frame_shape", lambda _: (2, 2), "(pixels in frame_shape): expected value 3"),
        (
            "kf",
            "transition_model_",
            lambda _: kregbayes.Gaussian(),
            "expected linear_transition_model, found Gaussian",
        ),
        (
            "kf",
            "transition_model_.noise_covariance",
            np.float32,
            "noise_covariance: expected dtype float64, found float32",
        ),
        ("particle", "particles", lambda _: 0, "expected values from 2 to 10000000, found 0"),
        ("particle", "system.advance", lambda _: [1, 2], "broadcast to shape (1, 1), found list"),
        ("auto", "model_.point_counts", lambda counts: counts[:-1], "counts: expected length"),
        ("auto", "model_.point_counts[0]", lambda _: 5462, "(point_counts): expected [5461"),
        ("auto", "model_.input_model.scaler.order", np.zeros_like, "expected [0, 1], found [0, 0]"),
        (
            "auto",
            "model_.input_model.preprocessor.time_step_range[1]",
            lambda _: 0,
            "time_step_range[1]: expected values from",
        ),
        (
            "auto",
            "model_.input_model.regressor.weights",
            lambda _: {},
            "(keys of weights): expected ['",
        ),
        (
            "auto",
            "model_.members[0].hyperparameters.residual_locality",
            lambda _: 2.0,
            "from 0 to 1, found 2.0",
        ),
        ("auto", "model_.members[0].model.uniform_samples", lambda array: array + 1, "from 0 to 1"),
        ("auto-rereading", "model_.point_counts[2]", lambda _: 255, ", 256], found ["),
        (
            "auto-rereading",
            "model_.members[0].model.transition_model.residual_tree",
            lambda tree: tree._replace(
                split_axes=tree.split_axes[:, 1:], split_values=tree.split_values[:, 1:]
            ),
            "(leaves, a power of 2): expected value 16",
        ),
        (
            "auto-rereading",
            "model_.members[0].model.estimate_model.bias_fractions",
            np.zeros_like,
            "(bias_indices): expected [-1], found [0]",
        ),
        (
            "inducing-direct-hint",
            "model_.direct_hint_model.linear_model.kalman_filter",
            lambda _: None,
            "kalman_filter: expected kalman_filter, found None",
        ),
        (
            "inducing-direct-hint",
            "model_.direct_hint_model.linear_model.kalman_filter",
            lambda _: kregbayes.KalmanFilter().fit(STATES[:, 0], OBSERVATIONS, CONTROLS),
            "kalman_filter.layout_.states.width: expected value 2",
        ),
        (
            "inducing-direct-hint",
            "model_.direct_hint_model",
            lambda model: dataclasses.replace(model, regressors=None, linear_model=None),
            "(has regressors or linear_model): expected [True]",
        ),
        (
            "inducing-direct-hint",
            "model_.direct_hint_model.regressors.lag_regressor.lag_count",
            lambda count: count - 1,
            "lag_regressor.regressor.columns: expected values from 0 to",
        ),
        (
            "inducing-embedding",
            "model_.model.control_encoder.feature_map",
            lambda _: None,
            "control_encoder.offsets: expected axis 0 of size 1",
        ),
        (
            "inducing-embedding",
            "model_.model.feature_map",
            lambda _: None,
            "embedding.means: expected axis 1 of size 0",
        ),
        (
            "inducing-embedding",
            "model_.model.tables.transition.operator",
            lambda array: array[1:, :, 1:],
            "(shape of operator): expected [24,",
        ),
        (
            "inducing-switching",
            "model_.model.tables.columns",
            np.zeros_like,
            "(angles in columns): expected value 1",
        ),
        (
            "auto-kregbayes",
            "kregbayes_",
            lambda _: load_fixture("kf"),
            "kregbayes_: expected kregbayes_filter, found KalmanFilter",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_load_names_the_directory_field_and_values(tmp_path, name, path, change, message):
    change_field(load_fixture(name), path, change).save(tmp_path)
    with pytest.raises(InputError, match=re.escape(message)) as error:
        kregbayes.load(tmp_path)
    assert str(tmp_path) in str(error.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda learned: learned.pop("transition_model_"),
            "model.transition_model_: expected a value",
        ),
        (lambda learned: learned.update(filter=1), "learned attribute 'filter' must end in '_'"),
        (lambda learned: learned["transition_model_"]["learned"].update(extra_=1), "extra_"),
    ],
    ids=["missing", "not-learned", "frozen-record"],
)
def test_invalid_learned_attributes_are_rejected(tmp_path, change, message):
    load_fixture("kf").save(tmp_path)
    description_path, archive = storage.list_model_files(tmp_path)
    description = json.loads(description_path.read_text())
    change(description["model"]["learned"])
    description["sha256"] = _compute_checksum(description["model"], archive)
    description_path.write_text(json.dumps(description))
    with pytest.raises(InputError, match=re.escape(message)):
        kregbayes.load(tmp_path)


def build_training_sets():
    rng = np.random.default_rng(0)
    constant = np.ones(40)
    sparse_states = np.where(np.arange(40)[:, None] % 7 == 3, np.nan, STATES)
    return {
        "tiny": (STATES[:10, 0], OBSERVATIONS[:10, 0]),
        "uneven-times": (STATES, OBSERVATIONS, CONTROLS, rng.uniform(0.2, 2, 40).cumsum()),
        "wide": (STATES, rng.normal(size=(40, 144)), rng.normal(size=(40, 9))),
        "dropped-columns": (STATES, np.c_[OBSERVATIONS, constant, np.nan * constant], constant),
        "counts": (STATES, rng.poisson(2, (40, 2))),
        "sequences": (np.split(sparse_states, [20, 21]), np.split(OBSERVATIONS, [20, 21])),
    }


def assert_round_trip(model, directory):
    """Also assert that the schema declares every attribute that `fit` has learned."""
    storage.write_model(model, directory)
    loaded = storage.read_model(directory)
    for (path, _, expected), (_, _, actual) in zip(
        walk_values(model), walk_values(loaded), strict=True
    ):
        if isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(actual, expected, err_msg=path, strict=True)
    for value in [model, *(item[2] for item in walk_values(model))]:
        if schema := RECORDS.get(get_record_key(type(value))):
            learned_names = {name for name in getattr(value, "__dict__", {}) if name.endswith("_")}
            assert learned_names <= list_declared_attributes(schema)


@pytest.mark.parametrize("data_name", build_training_sets())
@pytest.mark.parametrize(
    "template",
    [
        kregbayes.AutoFilter(),
        kregbayes.KalmanFilter(),
        kregbayes.KernelBayesFilter(exact=True),
        kregbayes.KernelBayesFilter(exact=False),
    ],
    ids=["auto", "kf", "exact", "inducing"],
)
def test_a_fitted_filter_loads(tmp_path, template, data_name):
    model = clone(template).set_params(periods={0: TURN})
    assert_round_trip(model.fit(*build_training_sets()[data_name]), tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        kregbayes.KalmanFilter(frame_shape=[1, 2]),
        kregbayes.KalmanFilter(frame_shape=np.array([2, 1])),
        kregbayes.KernelBayesRule(observation_kernel=kregbayes.Laplace([1, 2], periods={1: 9})),
        kregbayes.KernelBayesFilter(prior_ridge=1, tolerance=1e-9, hint_weight=None),
        kregbayes.ParticleFilter(system=kregbayes.ToySystem(1, 1, np.array([1, 2]))),
        kregbayes.RegBayesFilter(system=kregbayes.ToySystem(), periods={"angle": 7}),
        kregbayes.ExtendedKalmanFilter(system=kregbayes.ToySystem()),
        kregbayes.UnscentedKalmanFilter(system=kregbayes.ToySystem(), kappa=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_nondefault_parameters_load(tmp_path, model):
    states, observations = simulate_toy(30, seed=0)
    assert_round_trip(model.fit(pd.DataFrame(states, columns=["angle"]), observations), tmp_path)


@storage.stored
@dataclasses.dataclass(kw_only=True, eq=False)
class FilterWithNestedModels(kregbayes.KalmanFilter):
    template: kregbayes.Filter | None = None

    def _fit(self, runs):
        self.transition_model_ = np.arange(5)
        self.models_ = {name: load_fixture(name) for name in ("kf", "kregbayes")}


@storage.stored
@dataclasses.dataclass(frozen=True)
class UserKernel(kregbayes.Kernel):
    @property
    def smoothness(self):
        return 1.5


def test_user_classes_load_and_their_built_in_parts_are_validated(tmp_path):
    kernel_filter = kregbayes.KernelBayesFilter(state_kernel=UserKernel())
    assert_round_trip(kernel_filter.fit(STATES, OBSERVATIONS), tmp_path)
    model = FilterWithNestedModels(template=kregbayes.AutoFilter()).fit(STATES, OBSERVATIONS)
    assert_round_trip(model, tmp_path)
    for parent, path in [
        (model, "layout_.angle_lower_bounds"),
        (model, "models_['kf'].transition_model_.noise_covariance"),
        (kernel_filter, "model_.transition_model.rule.states_.kernel.bandwidth"),
    ]:
        change_field(parent, path, lambda array: array[1:]).save(tmp_path)
        with pytest.raises(InputError, match=re.escape(f"model.{path}: expected axis 0")):
            kregbayes.load(tmp_path)
