"""The behaviour that all learned filters have in common."""

import copy
from datetime import date, timedelta
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import kregbayes
from kregbayes import AutoFilter, Embedding, Hints, KalmanFilter, KernelBayesFilter
from kregbayes.errors import InputError
from tests.filter_settings import EXACT, INDUCING
from tests.systems import TURN, compute_angle_errors, compute_mse, simulate_spiral, simulate_toy

FILTERS = {
    "pkbr": KernelBayesFilter,
    "kbr": lambda **parameters: KernelBayesFilter(method="kbr", **parameters),
    "exact": lambda **parameters: KernelBayesFilter(**EXACT, **parameters),
    "kf": KalmanFilter,
    "auto": AutoFilter,
    "latent": kregbayes.LatentStateFilter,
}
STATES, OBSERVATIONS, CONTROLS = simulate_spiral(600, seed=0, push=0.5)
TIMES = 0.5 * np.arange(600)
TEST_STATES, TEST_OBSERVATIONS, TEST_CONTROLS = simulate_spiral(150, seed=1, push=0.5)


# KBR shares all but its update with pKBR, so the default set saves the time of its fits.
@pytest.fixture(
    params=[pytest.param(x, marks=pytest.mark.extended) if x == "kbr" else x for x in FILTERS]
)
def name(request):
    return request.param


@cache
def fit_cached(name):
    return FILTERS[name]().fit(STATES, OBSERVATIONS, CONTROLS, TIMES)


@pytest.fixture
def model(name):
    return fit_cached(name)


def assert_same(first, second):
    np.testing.assert_allclose(first.mean, second.mean, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(first.covariance, second.covariance, rtol=1e-9, atol=1e-12)


def assert_valid(estimates):
    assert np.isfinite(estimates.mean).all()
    scales = np.where(estimates.std > 0, estimates.std, 1.0)
    correlation = estimates.covariance / scales[..., :, None] / scales[..., None, :]
    np.testing.assert_allclose(correlation, np.swapaxes(correlation, -1, -2), atol=1e-6)
    assert np.linalg.eigvalsh(correlation).min() > -1e-6


def test_filter_is_accurate_and_calibrated_and_smoothing_lowers_the_mse(model):
    true_states, *inputs = simulate_spiral(400, seed=1, push=0.5)
    filtered, smoothed = model.filter(*inputs), model.smooth(*inputs)
    assert compute_mse(filtered, true_states) < 0.2 * true_states.var()
    assert compute_mse(smoothed, true_states) < 0.9 * compute_mse(filtered, true_states)
    for estimates in filtered, smoothed:
        lower, upper = estimates.interval(0.9)
        assert 0.8 < np.mean((lower < true_states) & (upper > true_states)) < 0.98


def test_online_equals_batch(model):
    rng = np.random.default_rng(0)
    observations, controls = (
        np.where(rng.random(item.shape) < 0.3, np.nan, item)
        for item in (TEST_OBSERVATIONS, TEST_CONTROLS)
    )
    times = np.cumsum(rng.choice([0, 0.25, 0.5, 0.5, 2], 150))
    batch = model.filter(observations, controls, times, initial=TEST_STATES[0])
    stream = model.start(initial=TEST_STATES[0])
    for row in range(150):
        assert_same(stream.step(observations[row], controls[row], times[row]), batch[row])
    np.testing.assert_allclose(stream.posterior.mean(), batch.mean[-1], atol=0.05)


def test_a_later_row_changes_no_earlier_estimate(model):
    expected = model.filter(TEST_OBSERVATIONS, TEST_CONTROLS)
    assert_same(expected[:40], model.filter(TEST_OBSERVATIONS[:40], TEST_CONTROLS[:40]))


def test_sequences_are_filtered_independently(model):
    results = model.filter(np.split(TEST_OBSERVATIONS, [1, 30]), np.split(TEST_CONTROLS, [1, 30]))
    assert [len(item.mean) for item in results] == [1, 29, 120]
    assert_same(results[2], model.filter(TEST_OBSERVATIONS[30:], TEST_CONTROLS[30:]))


def test_a_reloaded_model_equals_the_original(model, tmp_path):
    model.save(tmp_path / "a model")
    loaded = kregbayes.load(tmp_path / "a model")
    assert loaded.get_params() == model.get_params()
    assert_same(
        loaded.filter(TEST_OBSERVATIONS, TEST_CONTROLS),
        model.filter(TEST_OBSERVATIONS, TEST_CONTROLS),
    )
    assert_same(
        loaded.smooth(TEST_OBSERVATIONS, TEST_CONTROLS),
        model.smooth(TEST_OBSERVATIONS, TEST_CONTROLS),
    )


def test_forecast_equals_missing_observations_and_does_not_change_the_stream(model):
    stream = model.start()
    for row in range(20):
        estimate = stream.step(TEST_OBSERVATIONS[row], TEST_CONTROLS[row])
    forecast = stream.forecast(30, TEST_CONTROLS[20:50])
    masked = np.vstack([TEST_OBSERVATIONS[:20], np.full((30, 3), np.nan)])
    assert_same(forecast, model.filter(masked, TEST_CONTROLS[:50])[20:])
    assert forecast.std[-1].mean() > 1.5 * estimate.std.mean()
    assert_same(
        stream.step(TEST_OBSERVATIONS[20], TEST_CONTROLS[20]),
        model.filter(TEST_OBSERVATIONS, TEST_CONTROLS)[20],
    )


def test_estimates_are_equivariant_to_units_offsets_and_column_order(name, model):
    def change_states(states):
        return (states * [1e-5, 300] + [2e-3, -1e5])[:, ::-1]

    def change_observations(observations):
        return (observations * [1e6, -1e-3, 1] + [1e9, 0, 273])[:, [2, 0, 1]]

    changed = FILTERS[name]().fit(
        change_states(STATES), change_observations(OBSERVATIONS), 40 * CONTROLS + 7, 1e3 * TIMES
    )
    estimates = changed.filter(change_observations(TEST_OBSERVATIONS), 40 * TEST_CONTROLS + 7)
    expected = model.filter(TEST_OBSERVATIONS, TEST_CONTROLS)
    restored = (estimates.mean[:, ::-1] - [2e-3, -1e5]) / [1e-5, 300]
    np.testing.assert_allclose(restored, expected.mean, atol=1e-3)
    np.testing.assert_allclose(estimates.std[:, ::-1] / [1e-5, 300], expected.std, rtol=1e-2)


def test_angles_support_any_period_and_keep_the_training_range(name):
    (angles, observations), (_, test_observations) = simulate_toy(400, 0), simulate_toy(100, 1)
    radians = FILTERS[name](periods={0: TURN}).fit(angles, observations).filter(test_observations)
    centred = (np.degrees(angles) + 180) % 360 - 180
    degrees = FILTERS[name](periods={0: 360}).fit(centred, observations).filter(test_observations)
    assert np.abs(degrees.mean).max() <= 180
    assert np.abs(compute_angle_errors(radians, np.radians(degrees.mean))).mean() < 0.02


@pytest.mark.extended
def test_constant_and_duplicate_channels_raise_the_mse_by_under_15_percent(name, model):
    def add_channels(observations):
        return np.c_[observations, observations[:, 0], np.full((len(observations), 2), [7, np.nan])]

    other = FILTERS[name]().fit(STATES, add_channels(OBSERVATIONS), CONTROLS)
    baseline_mse = compute_mse(model.filter(TEST_OBSERVATIONS, TEST_CONTROLS), TEST_STATES)
    assert (
        compute_mse(other.filter(add_channels(TEST_OBSERVATIONS), TEST_CONTROLS), TEST_STATES)
        < 1.15 * baseline_mse
    )


@pytest.mark.extended
def test_missing_training_states_raise_the_mse_by_under_20_percent(name, model):
    states = np.where(np.arange(600)[:, None] % 50 < 8, np.nan, STATES)
    estimates = (
        FILTERS[name]().fit(states, OBSERVATIONS, CONTROLS).filter(TEST_OBSERVATIONS, TEST_CONTROLS)
    )
    assert compute_mse(estimates, TEST_STATES) < 1.2 * compute_mse(
        model.filter(TEST_OBSERVATIONS, TEST_CONTROLS), TEST_STATES
    )


def test_dataframes_are_matched_by_name_and_dates_are_times(name, model):
    dates = pd.Series(pd.to_datetime(TIMES + 1.7e9, unit="s", utc=True))
    named = FILTERS[name]().fit(
        pd.DataFrame(STATES, columns=["x", "y"]),
        pd.DataFrame(OBSERVATIONS, columns=["a", "b", "c"]),
        pd.Series(CONTROLS[:, 0]),
        dates,
    )
    shuffled = pd.DataFrame(TEST_OBSERVATIONS, columns=["a", "b", "c"]).assign(note="text")[
        ["c", "note", "a", "b"]
    ]
    expected = model.filter(TEST_OBSERVATIONS, TEST_CONTROLS)
    assert_same(named.filter(shuffled, TEST_CONTROLS, dates[:150].dt.tz_localize(None)), expected)
    assert_same(named.start().step(shuffled.iloc[0], TEST_CONTROLS[0], dates[0]), expected[0])
    with pytest.raises(InputError, match=r"lacks the columns \['b'\]"):
        named.filter(shuffled.drop(columns="b"), TEST_CONTROLS)


@pytest.mark.parametrize("settings", [EXACT, INDUCING], ids=["exact", "inducing"])
def test_hints_and_priors_from_dataframes_are_matched_by_name(settings):
    states, observations = pd.DataFrame(STATES, columns=["x", "y"]), pd.DataFrame(OBSERVATIONS)
    model = KernelBayesFilter(**settings).fit(states, observations)
    expected = model.start(Embedding(STATES[:9])).step(
        TEST_OBSERVATIONS[0], hint=Hints(STATES[3], OBSERVATIONS[3])
    )
    states, observations = states.iloc[:, ::-1], observations.iloc[:, ::-1]
    for rows in 3, [3]:
        hint = Hints(states.iloc[rows], observations.iloc[rows])
        assert_same(
            model.start(Embedding(states[:9])).step(TEST_OBSERVATIONS[0], hint=hint), expected
        )
    with pytest.raises(InputError, match=r"lacks the columns \['y'\]"):
        model.filter(observations, hints=states.rename(columns={"y": "Y"}))
    with pytest.raises(InputError, match="two columns named '0'"):
        model.filter(pd.concat([observations, observations[0]], axis=1))


def test_pandas_na_is_treated_as_missing():
    observations = pd.DataFrame(OBSERVATIONS).mask(OBSERVATIONS > 1)
    model = KalmanFilter().fit(STATES, observations)
    for table in observations.convert_dtypes(), observations.convert_dtypes().astype(object):
        assert_same(model.filter(table[:30]), model.filter(observations[:30]))
        row = int(np.argmax(observations[0].isna()))
        assert_same(model.start().step(table.iloc[row]), model.start().step(observations.iloc[row]))


@pytest.mark.parametrize("settings", [EXACT, INDUCING], ids=["exact", "inducing"])
def test_a_sequence_may_have_none_for_its_states_or_hints(settings):
    def fit_model(missing):
        model = KernelBayesFilter(**settings | {"hint_weight": None})
        return model.fit(
            [missing, TEST_STATES, TEST_STATES],
            [TEST_OBSERVATIONS, TEST_OBSERVATIONS, TEST_OBSERVATIONS],
            hints=[missing, missing, TEST_STATES + 0.1],
        )

    assert_same(
        fit_model(None).filter(TEST_OBSERVATIONS, hints=TEST_STATES),
        fit_model(TEST_STATES * np.nan).filter(TEST_OBSERVATIONS, hints=TEST_STATES),
    )


def test_sequences_may_be_plain_lists_with_dates():
    days = [[date(2024, 1, 30) + timedelta(row) for row in range(length)] for length in (3, 5)]
    model = KalmanFilter().fit(STATES, OBSERVATIONS, times=86400 * np.arange(600))
    results = model.filter(
        [TEST_OBSERVATIONS[:3].tolist(), TEST_OBSERVATIONS[:5].tolist()], times=days
    )
    assert_same(results[1], model.filter(TEST_OBSERVATIONS[:5]))


@pytest.mark.parametrize(
    "template",
    [KernelBayesFilter(**EXACT), KernelBayesFilter(**INDUCING), KalmanFilter()],
    ids=["exact", "inducing", "kf"],
)
def test_outlier_in_training_states_is_treated_as_missing(template, caplog):
    def fit_and_filter(value):
        states = STATES.copy()
        states[300, 1] = value
        return clone(template).fit(states, OBSERVATIONS).filter(TEST_OBSERVATIONS)

    assert_same(fit_and_filter(-9999), fit_and_filter(np.nan))
    assert "row 300" in caplog.text


@pytest.mark.parametrize("settings", [EXACT, INDUCING], ids=["exact", "inducing"])
def test_estimates_are_independent_of_the_time_origin(settings):
    milliseconds = np.cumsum(np.random.default_rng(0).choice([96, 128, 128, 128, 160, 256], 600))

    def estimate_states(origin):
        times = origin + milliseconds / 1000
        return (
            KernelBayesFilter(**settings)
            .fit(STATES, OBSERVATIONS, times=times)
            .filter(TEST_OBSERVATIONS, times=times[:150])
        )

    expected = estimate_states(0)
    assert_same(estimate_states(641.885), expected)
    assert_same(estimate_states(1.7e9), expected)


def test_time_unit_mismatch_logs_a_warning(caplog):
    fit_cached("kf").filter(TEST_OBSERVATIONS, TEST_CONTROLS, 3 * TIMES[:150])
    assert not caplog.text
    fit_cached("kf").filter(TEST_OBSERVATIONS, TEST_CONTROLS, 1000 * TIMES[:150])
    assert "1e+03 training steps apart" in caplog.text


def test_inputs_are_neither_modified_nor_referenced(name):
    arguments = [array[:100].copy() for array in (STATES, OBSERVATIONS, CONTROLS)]
    arguments[1][5, 1] = arguments[2][9] = np.nan
    originals = copy.deepcopy(arguments)
    model = FILTERS[name]().fit(*arguments)
    expected = model.filter(arguments[1][:30], arguments[2][:30])
    np.testing.assert_equal(arguments, originals)
    for argument in arguments:
        argument[:] = 0
    model.start().posterior.points[:] = 0
    assert_same(model.filter(originals[1][:30], originals[2][:30]), expected)


def test_scikit_learn_clone_copies_the_parameters_without_the_fit(model):
    cloned = clone(model)
    assert cloned.get_params() == model.get_params()
    with pytest.raises(InputError, match="not fitted"):
        cloned.start()
    assert cloned.set_params(periods={0: 1}).periods == {0: 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.filter(TEST_OBSERVATIONS), "fitted with controls"),
        (lambda model: model.start().step(TEST_OBSERVATIONS[0]), "fitted with controls"),
        (lambda model: model.start().forecast(3), "fitted with controls"),
        (lambda model: model.start().forecast(3, CONTROLS[:2]), "2 rows for 3 steps"),
        (lambda model: model.start().forecast(0), "steps must be"),
        (lambda model: model.filter(TEST_OBSERVATIONS.T, TEST_CONTROLS), "transposed"),
        (
            lambda model: model.filter(TEST_OBSERVATIONS, TEST_CONTROLS[1:]),
            "149 rows, but observations has 150",
        ),
        (
            lambda model: model.filter([TEST_OBSERVATIONS, TEST_OBSERVATIONS], TEST_CONTROLS),
            "1 sequences, but observations has 2",
        ),
        (
            lambda model: model.filter(TEST_OBSERVATIONS, TEST_CONTROLS, -TIMES[:150]),
            "decreases at row 1",
        ),
        (
            lambda model: model.filter(TEST_OBSERVATIONS * np.inf, TEST_CONTROLS),
            "inf in row 0, column 0",
        ),
        (lambda model: model.start().step([1, np.inf, 0], 0), "inf in row 0, column 1"),
        (lambda model: model.filter([["a", "b", "c"]], [0]), "table of numbers"),
        (lambda model: model.filter(TEST_OBSERVATIONS + 1j, TEST_CONTROLS), "complex"),
        (
            lambda model: model.fit(STATES, pd.DataFrame({"a": pd.to_datetime(TIMES)})),
            "belong in times",
        ),
        (
            lambda model: model.filter(
                [TEST_OBSERVATIONS, TEST_OBSERVATIONS], [TEST_CONTROLS, None]
            ),
            "controls is None for sequence 1",
        ),
        (
            lambda model: model.start().step(TEST_OBSERVATIONS[0], 0, time=[1, 2]),
            "one number or date",
        ),
        (
            lambda model: model.start().step(TEST_OBSERVATIONS[0], 0, time=[1, [2]]),
            "one number or date",
        ),
        (
            lambda model: model.start().step(TEST_OBSERVATIONS[0], 0, time=np.nan),
            "time must be complete",
        ),
        (
            lambda model: model.filter(TEST_OBSERVATIONS[:2], [0, 0], np.arange(2).astype("m8[M]")),
            "no fixed duration",
        ),
        (
            lambda model: model.filter(TEST_OBSERVATIONS[:2], [0, 0], [{}, {}]),
            "times must be a table of numbers",
        ),
        (
            lambda model: model.filter(
                [TEST_OBSERVATIONS, TEST_OBSERVATIONS.T], [TEST_CONTROLS] * 2
            ),
            "Sequence 1: .*transposed",
        ),
        (lambda model: model.start().step({"a": "text", "b": 0, "c": 0}, 0), "table of numbers"),
        (lambda model: model.filter(TEST_OBSERVATIONS[:0], TEST_CONTROLS[:0]), "empty"),
        (lambda model: model.start([1, 2, 3]), "3 values, but the model takes 2"),
        (lambda model: model.start(Embedding([1, 2, 3])), "2 columns"),
        (
            lambda model: model.filter(TEST_OBSERVATIONS, TEST_CONTROLS).interval(90),
            "between 0 and 1",
        ),
        (
            lambda model: model.fit(STATES, OBSERVATIONS).filter(TEST_OBSERVATIONS, TEST_CONTROLS),
            "without controls",
        ),
        (
            lambda model: model.fit(STATES, OBSERVATIONS).filter(
                TEST_OBSERVATIONS, times=TIMES[:150]
            ),
            "without times",
        ),
        (lambda model: model.fit(STATES.T, OBSERVATIONS.T), "transposed"),
        (lambda model: model.fit(STATES[:4], OBSERVATIONS[:4]), "Too little training data"),
        (lambda model: model.fit(STATES, OBSERVATIONS * np.nan), "No training row has both"),
        (
            lambda model: model.set_params(periods={2: 1}).fit(STATES, OBSERVATIONS),
            "names column 2",
        ),
        (
            lambda model: model.fit(np.broadcast_to(0.0, (10**6, 400)), OBSERVATIONS),
            "the limit is 100",
        ),
        (lambda model: model.set_params(ridge=1), "not among the parameters"),
        (
            lambda model: model.fit(STATES, np.broadcast_to(0.0, (10**8, 9))),
            "the limit is 20,000,000",
        ),
    ],
)
def test_invalid_argument_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call(copy.copy(fit_cached("exact")))


def test_linalg_error_is_not_reported_as_an_input_error(monkeypatch):
    def raise_linalg_error(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("kregbayes.filters.sequences.fill_controls", raise_linalg_error)
    with pytest.raises(np.linalg.LinAlgError):
        fit_cached("kf").filter(
            [TEST_OBSERVATIONS, TEST_OBSERVATIONS], [TEST_CONTROLS, TEST_CONTROLS]
        )


@given(
    name=st.sampled_from(list(FILTERS)),
    seed=st.integers(0, 10**6),
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    column_counts=st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(0, 2)),
    missing_rate=st.sampled_from([0, 0.1, 0.6]),
    has_times=st.booleans(),
    has_angle=st.booleans(),
)
def test_random_input_gives_valid_estimates_or_an_input_error(
    name, seed, lengths, column_counts, missing_rate, has_times, has_angle
):
    rng, row_count = np.random.default_rng(seed), sum(lengths)

    def generate_tables(column_count, missing_fraction):
        values = rng.standard_t(rng.choice([1, 30]), (2, row_count, column_count)).cumsum(axis=1)
        values = values.round(rng.choice([0, 9]))
        scales = rng.choice([0, 1e-30, 1e-6, 1, 1, 1, 1e9, 1e40], column_count)
        values = values * scales + rng.choice([0, 0, 1e6], column_count)
        values[rng.random(values.shape) < missing_fraction] = np.nan
        return [
            np.split(item, np.cumsum(lengths)[:-1]) if column_count else None for item in values
        ]

    states, observations, controls = map(
        generate_tables, column_counts, (missing_rate / 4, missing_rate, missing_rate), strict=True
    )
    times = [np.cumsum(rng.choice([0, 1e-3, 1, 1, 1, 7, 1e5], n)) for n in lengths]
    times = times if has_times else None
    model, error_message = FILTERS[name](periods={0: 360} if has_angle else None), None
    try:
        model.fit(states[0], observations[0], controls[0], times)
    except InputError as error:
        error_message = str(error)
    if error_message:
        assert error_message.startswith(
            ("Too little", "No training row", "times never", "Every obs")
        )
        return
    for method in model.filter, model.smooth:
        for estimates in method(observations[1], controls[1], times):
            assert_valid(estimates)
