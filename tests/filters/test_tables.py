"""A DataFrame gives the result that the command gives on the same table."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kregbayes import KalmanFilter, KernelBayesFilter, load
from kregbayes.datasets.tables import Tables
from kregbayes.errors import InputError
from kregbayes.filters.training_tables import DataTables
from kregbayes.pipeline.runner import fit_filter
from tests.systems import simulate_spiral

STATES, OBSERVATIONS, CONTROLS = ["state_x", "state_y"], ["obs_a", "obs_b", "obs_c"], ["ctrl_u"]


def build_table(row_count, seed):
    """Three interleaved sequences, with uneven times and sparse hints."""
    rng, tables = np.random.default_rng(seed), []
    for index, label in enumerate(["walk", "run", "jump"]):
        values = np.hstack(simulate_spiral(row_count, seed + index, push=0.5))
        table = pd.DataFrame(values, columns=STATES + OBSERVATIONS + CONTROLS)
        times = np.cumsum(rng.choice([0.5, 0.5, 0.5, 1.5], row_count))
        hints = table["state_x"].where(rng.random(row_count) < 0.3)
        tables.append(table.assign(sequence=label, time=times, hint_x=hints))
    return pd.concat(tables).sort_index(kind="stable")


TRAIN, TEST = build_table(60, seed=0), build_table(12, seed=10)


IS_WALK = (TEST["sequence"] == "walk").to_numpy()
WALK, RUN = TEST[IS_WALK], TEST[TEST["sequence"] == "run"]


def split_table(table, columns):
    return [group[columns] for _, group in table.groupby("sequence", sort=False)]


@cache
def fit_on_split_tables(filter_type):
    arguments = (
        split_table(TRAIN, columns) for columns in (STATES, OBSERVATIONS, CONTROLS, "time")
    )
    return filter_type().fit(*arguments)


@cache
def fit_on_arrays(filter_type):
    names = STATES, OBSERVATIONS, CONTROLS, "time"
    arguments = ([table.to_numpy() for table in split_table(TRAIN, columns)] for columns in names)
    return filter_type().fit(*arguments)


def list_row_formats(table):
    """The rows of `table` as Series, as dicts and as one-row DataFrames."""
    return [
        [row for _, row in table.iterrows()],
        table.to_dict("records"),
        [table.iloc[[index]] for index in range(len(table))],
    ]


def estimate_on_split_arrays(method, *, use_hints=False):
    """The means for `TEST`, from one call on plain arrays for each sequence."""
    means = np.empty((len(TEST), 2))
    for label in TEST["sequence"].unique():
        mask = (TEST["sequence"] == label).to_numpy()
        arrays = [TEST.loc[mask, names].to_numpy() for names in (OBSERVATIONS, CONTROLS, "time")]
        hints = np.c_[TEST.loc[mask, "hint_x"], np.full(mask.sum(), np.nan)] if use_hints else None
        means[mask] = method(*arrays, hints).mean
    return means


@pytest.mark.parametrize("method_name", ["filter", "smooth"])
@pytest.mark.parametrize("filter_type", [KalmanFilter, KernelBayesFilter])
def test_a_table_equals_its_sequences_passed_separately(filter_type, method_name):
    method = getattr(fit_on_split_tables(filter_type), method_name)
    expected = estimate_on_split_arrays(method, use_hints=filter_type is KernelBayesFilter)
    for estimates in method(TEST, TEST), method(TEST), *method([TEST, TEST]):
        assert_allclose(estimates.mean, expected)


@pytest.mark.parametrize(
    "model", [KalmanFilter(), KernelBayesFilter(hint_weight=None)], ids=["kf", "kregbayes"]
)
def test_fit_filter_and_smooth_equal_the_command(model, tmp_path):
    def reformat_labels(table):
        labels = table["sequence"].where(table.index % 2 == 0, table["sequence"].str.upper())
        dates = pd.to_datetime(table["time"] + 1.7e9, unit="s").astype(str)
        return table.assign(sequence=labels, time=dates).rename(columns={"sequence": "Sequence"})

    paths = [str(tmp_path / name) for name in ("train.csv", "test.csv")]
    for table, path in zip((TRAIN, TEST), paths, strict=True):
        reformat_labels(table).to_csv(path, index=False)
    dataset = Tables(*paths).load(0)
    fitted = fit_filter(type(model)(**model.get_params()), dataset.train, use_hints=True)
    train, test = map(pd.read_csv, paths)
    model.fit(train, train)
    for smooth, method in (False, model.filter), (True, model.smooth):
        expected = fitted.estimate(dataset.test, smooth=smooth)
        assert_allclose(method(test, test).mean, expected.mean, atol=1e-6)
        assert_allclose(method(test, test).std, expected.std, atol=1e-6)


@pytest.mark.parametrize(
    "arguments",
    [
        (TRAIN, TRAIN, TRAIN, TRAIN),
        (TRAIN[STATES], TRAIN[["sequence", "time", *OBSERVATIONS]], TRAIN[CONTROLS]),
        (TRAIN[["sequence", *STATES]], TRAIN[OBSERVATIONS], TRAIN[CONTROLS], TRAIN["time"]),
        ([TRAIN], [TRAIN]),
        (TRAIN, TRAIN, TRAIN[[*CONTROLS, "sequence", "time"]]),
        (TRAIN, TRAIN, TRAIN[[*CONTROLS, "sequence"]]),
        ([TRAIN], [TRAIN], [TRAIN[["time", "sequence", *CONTROLS]]]),
    ],
)
def test_fit_splits_a_table_by_its_labels(arguments):
    expected = estimate_on_split_arrays(fit_on_split_tables(KalmanFilter).filter)
    assert_allclose(estimate_on_split_arrays(KalmanFilter().fit(*arguments).filter), expected)


@pytest.mark.parametrize("in_list", [False, True])
def test_time_column_selected_as_an_observation_is_data(in_list, caplog):
    states, observations, _ = simulate_spiral(60, seed=0)
    table = pd.DataFrame(observations, columns=["time", "obs_b" if in_list else "b", "c"])
    model = KalmanFilter().fit(*(([states], [table]) if in_list else (states, table)))
    expected = KalmanFilter().fit(states, observations).filter(observations)
    assert_allclose(model.filter(table).mean, expected.mean)
    assert "'time' of observations is used as data" in caplog.text


def test_an_explicit_argument_takes_precedence_over_a_column():
    model = fit_on_split_tables(KalmanFilter)
    estimates = model.filter(TEST.assign(time="unknown"), times=TEST["time"].to_numpy())
    assert_allclose(estimates.mean, estimate_on_split_arrays(model.filter))


def test_model_fitted_on_arrays_selects_columns_by_prefix():
    model = fit_on_arrays(KalmanFilter)
    expected = estimate_on_split_arrays(model.filter)
    assert_allclose(model.filter(TEST, TEST).mean, expected)
    for rows in list_row_formats(WALK):
        stream = model.start()
        assert_allclose([stream.step(row, row).mean for row in rows], expected[IS_WALK])
    forecast = stream.forecast(3, WALK[CONTROLS][:3].to_numpy())
    assert_allclose(stream.forecast(3, WALK[:3]).mean, forecast.mean)


def test_hint_columns_are_ignored_without_state_names():
    model = fit_on_arrays(KernelBayesFilter)
    table = TEST.drop(columns="hint_x").assign(hint_y=TEST["state_y"], hint_x=TEST["state_x"])
    expected = estimate_on_split_arrays(model.filter)
    assert_allclose(model.filter(table, table).mean, expected)
    assert_allclose(model.start().step(table.iloc[0], table.iloc[0]).mean, expected[0])


def test_a_model_from_the_command_keeps_its_column_names_and_use_hints(tmp_path):
    fit_on_split_tables(KernelBayesFilter).save(tmp_path)
    model = load(tmp_path)
    model.origin_ = {"use_hints": False, "roles": {"sequence": "trial", "time": "clock"}}
    table = TEST.rename(columns={"sequence": "trial", "time": "clock"})
    assert_allclose(model.filter(table).mean, estimate_on_split_arrays(model.filter))


def test_stream_reads_named_rows_and_rejects_a_second_sequence():
    model = fit_on_split_tables(KernelBayesFilter)
    expected = estimate_on_split_arrays(model.filter, use_hints=True)[IS_WALK]
    for rows in list_row_formats(WALK):
        stream = model.start()
        assert_allclose([stream.step(row).mean for row in rows], expected)
    with pytest.raises(InputError, match=r"from 'walk' to 'run'.*model.start"):
        stream.step(RUN.iloc[-1])
    with pytest.raises(InputError, match=r"from 'walk' to 'run'.*model.start"):
        stream.forecast(3, RUN[:3])


@pytest.mark.parametrize("is_observed", [True, False])
def test_step_uses_the_labels_of_the_control_row(is_observed):
    model = fit_on_split_tables(KalmanFilter)
    observations = WALK[OBSERVATIONS] * (1 if is_observed else np.nan)
    expected = model.filter(observations.to_numpy(), WALK[CONTROLS], WALK["time"]).mean
    stream = model.start()
    means = [
        stream.step(row[OBSERVATIONS] if is_observed else None, row).mean
        for _, row in WALK.iterrows()
    ]
    assert_allclose(means, expected)
    with pytest.raises(InputError, match="from 'walk' to 'run'"):
        stream.step(None, RUN.iloc[-1])


def test_step_rejects_rows_with_different_labels():
    with pytest.raises(InputError, match="different 'time' columns"):
        fit_on_split_tables(KalmanFilter).start().step(WALK.iloc[1], WALK.iloc[0])


def test_step_accepts_hint_columns_as_the_hint_argument():
    model = fit_on_split_tables(KernelBayesFilter)
    expected = estimate_on_split_arrays(model.filter, use_hints=True)[IS_WALK]
    for columns in ["hint_x"], list(WALK):
        stream = model.start()
        means = [
            stream.step(row[OBSERVATIONS].to_numpy(), row["ctrl_u"], row["time"], row[columns]).mean
            for _, row in WALK.iterrows()
        ]
        assert_allclose(means, expected)


def test_step_matches_by_name_when_the_keys_change_between_rows():
    model = fit_on_split_tables(KernelBayesFilter)
    rows = [row.dropna().sample(frac=1, random_state=index) for index, row in WALK.iterrows()]
    stream = model.start()
    assert_allclose([stream.step(row.to_dict()).mean for row in rows], model.filter(WALK).mean)


def test_forecast_ignores_the_time_column():
    stream = fit_on_split_tables(KalmanFilter).start()
    stream.step(WALK.iloc[0])
    expected = stream.forecast(5, WALK[CONTROLS][1:6].to_numpy())
    assert_allclose(stream.forecast(5, WALK[1:6]).mean, expected.mean)


@pytest.mark.parametrize("dtypes", [[], ["str"], ["str", "category"], ["category"]])
def test_dates_equal_seconds_in_any_dtype(dtypes):
    model, dates = fit_on_split_tables(KalmanFilter), pd.to_datetime(WALK["time"] + 1.7e9, unit="s")
    for dtype in dtypes:
        dates = dates.astype(dtype)
    table, expected = WALK.assign(time=dates), model.filter(WALK).mean
    assert_allclose(model.filter(table).mean, expected)
    for rows in list_row_formats(table):
        stream = model.start()
        assert_allclose([stream.step(row).mean for row in rows], expected)


def test_row_counter_in_the_sequence_column_logs_a_warning(caplog):
    model = fit_on_split_tables(KalmanFilter)
    model.filter([TEST, WALK[:1]])
    assert not caplog.records
    model.filter(WALK.assign(sequence=range(len(WALK))))
    assert "different label in each of 12 rows" in caplog.text


@pytest.mark.parametrize(("list_type", "warning_count"), [(list, 1), (DataTables, 0)])
def test_labels_used_as_data_log_at_most_one_warning(list_type, warning_count, caplog):
    table, names = TRAIN.assign(sequence=pd.factorize(TRAIN["sequence"])[0]), ["time", "sequence"]
    model = KalmanFilter().fit(split_table(table, STATES), list_type(split_table(table, names)))
    assert model.layout_.observations.names == names
    assert len(caplog.records) == warning_count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TEST.assign(sequence=TEST["sequence"].where(TEST.index != 1)),), "no label in row 3"),
        ((TEST, TEST.assign(sequence="walk")), "different 'sequence' columns"),
        ((TEST, TEST[CONTROLS][1:]), "35 rows, but observations has 36"),
        ((TEST.assign(time="01/02/2024"),), "neither numbers nor ISO 8601.*times="),
        ((TEST.assign(time=20240301 + TEST.index),), "dates or numbers.*times="),
        ((TEST.assign(time=np.nan),), "'time' must be complete"),
        ((TEST.drop(columns="sequence"),), "decreases.*sequence column"),
        ((pd.concat([TEST, TEST["hint_x"]], axis=1),), "'hint_x' twice"),
        ((TEST.assign(sequence=[[1]] * len(TEST)),), "'sequence' must hold text or numbers"),
        ((TEST.assign(hint_z=0.0),), "unique state for the column 'hint_z'"),
    ],
)
def test_ambiguous_table_raises_an_error_with_a_suggestion(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_on_split_tables(KernelBayesFilter).filter(*arguments)


def test_score_pools_the_sequences_of_a_table():
    model = fit_on_split_tables(KalmanFilter)
    squared_errors = (estimate_on_split_arrays(model.filter) - TEST[STATES]) ** 2
    expected = pytest.approx(-(squared_errors.mean() / TEST[STATES].var(ddof=0)).mean())
    assert model.score(TEST, TEST) == expected
    assert model.score(TEST[["sequence", *STATES[::-1]]], TEST.drop(columns="sequence")) == expected
    assert model.score(*[split_table(TEST, list(TEST))] * 2) == expected
    assert fit_on_arrays(KalmanFilter).score(TEST, TEST, TEST) == expected


def test_fit_rejects_tables_of_which_only_some_have_times():
    tables = [TRAIN, TRAIN.drop(columns="time")]
    with pytest.raises(InputError, match="Table 0 has times, but table 1 has none"):
        KalmanFilter().fit(tables, tables)
