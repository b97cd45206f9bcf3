"""Files with different columns are joined by time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kregbayes.datasets.tables import Tables
from kregbayes.errors import InputError

TIMES = np.arange(20) + 0.25
SENSORS = pd.DataFrame({"time": TIMES, "obs_a": -TIMES})
TRUTH = pd.DataFrame({"timestamp": np.arange(21.0), "state_x": 2 * np.arange(21.0)})


@pytest.fixture
def read_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_tables(tables, train=None, **options):
        for name, table in tables.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            table.to_csv(tmp_path / f"{name}.csv", index=False)
        paths = train or [f"{name}.csv" for name in tables]
        return Tables(paths, **options).load(0, test=False).train

    return read_tables


def convert_to_dates(table, zone=None):
    name = table.columns[0]
    dates = pd.to_datetime(table[name] + 86_390 + 20_000 * 86_400, unit="s", utc=bool(zone))
    return table.assign(**{name: dates.dt.tz_convert(zone) if zone else dates})


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        convert_to_dates,
        lambda table: convert_to_dates(table, "UTC" if table is TRUTH else "Asia/Tokyo"),
        lambda table: convert_to_dates(table).astype(str).replace(r"^\S+ ", "", regex=True),
    ],
    ids=["numbers", "dates", "zones", "times of day"],
)
def test_true_states_are_interpolated_to_the_observations(read_tables, convert):
    recording = read_tables({"truth": convert(TRUTH), "sensors": convert(SENSORS)})
    assert_allclose(recording.states["state_x"], 2 * TIMES)
    assert_array_equal(recording.observations["obs_a"], -TIMES)
    assert list(recording.labels) == ["time"] and len(recording.sequences()) == 1


def test_angles_take_the_shorter_arc_and_a_sentinel_run_is_a_dropout(read_tables):
    truth = TRUTH.assign(state_x=(351 + 8.0 * np.arange(21)) % 360)
    truth.loc[10:12, "state_x"] = -9999
    states = read_tables({"a": truth, "b": SENSORS}, periods={"State X": 360}).states["state_x"]
    assert_allclose(states, np.where(abs(TIMES - 11) < 2, np.nan, (351 + 8 * TIMES) % 360))


def test_second_sensor_and_faster_controls_use_no_later_sample(read_tables):
    slow = pd.DataFrame({"time": [3.3, 7.75], "obs_b": [1, 2]})
    controls = pd.DataFrame({"time": np.arange(0, 20, 0.5), "ctrl_u": np.arange(40)})
    recording = read_tables({"slow": slow, "u": controls, "truth": TRUTH, "fast": SENSORS})
    assert_array_equal(recording.seconds[[3, 7, 8, 9]], [3.3, 7.25, 7.75, 8.25])
    assert_array_equal(recording.labels["time"], recording.seconds)
    assert recording.observations["obs_b"].dropna().to_dict() == {3: 1, 8: 2}
    assert_array_equal(recording.observations["obs_a"].dropna(), -TIMES)
    assert_array_equal(recording.controls["ctrl_u"][[0, 1, 8]], [0, 1.5, 15])


def test_sequences_are_joined_by_label(read_tables):
    def repeat_table(table, labels, factor):
        second = table.assign(sequence=labels[1], **{table.columns[1]: table.iloc[:, 1] * factor})
        return pd.concat([table.assign(sequence=labels[0]), second])

    other = SENSORS.rename(columns={"obs_a": "obs_b"})
    tables = [repeat_table(*x) for x in ((TRUTH, "BA", 3), (SENSORS, "ab", 1), (other, "ba", 5))]
    recording = read_tables(dict(zip("xyz", tables, strict=True)))
    assert_allclose(recording.states["state_x"], np.r_[6 * TIMES, 2 * TIMES])
    assert_array_equal(recording.observations["obs_b"], np.r_[-5 * TIMES, -TIMES])
    assert_array_equal(recording.sequence, np.repeat([0, 1], 20))


@pytest.mark.parametrize("train", ["runs/*", "runs/*/*/*.csv", ["runs/a", "runs/b"]])
def test_each_directory_is_one_sequence(read_tables, train):
    tables = {}
    for factor, run in (1, "a"), (3, "b"):
        tables[f"runs/{run}/imu/data"] = SENSORS
        tables[f"runs/{run}/truth/data"] = TRUTH.assign(state_x=factor * TRUTH["state_x"])
    recording = read_tables(tables, train)
    assert_allclose(recording.states["state_x"], np.r_[2 * TIMES, 6 * TIMES])
    assert_array_equal(recording.sequence, np.repeat([0, 1], 20))


def test_directory_chains_the_parts_of_a_log_and_ignores_other_tables(read_tables):
    notes = pd.DataFrame({"author": ["me"]})
    tables = {"run/10": SENSORS[8:], "run/9": SENSORS[:8], "run/truth": TRUTH, "run/notes": notes}
    assert_allclose(read_tables(tables, "run").states["state_x"], 2 * TIMES)
    with pytest.raises(InputError, match=r"overlapping times.*'run/\*\.csv'"):
        read_tables({"run/11": SENSORS}, "run")


@pytest.mark.parametrize(
    ("start", "time_format"),
    [("2024-01-11", "%m/%d/%Y %H:%M"), ("2024-01-11", "%H:%M"), ("2024-01-11 22:00", "%H:%M")],
)
def test_parts_are_chained_by_their_dates_or_times_of_day(read_tables, start, time_format):
    step = 4 * 3600 if "%d" in time_format else 80 * 60 if len(start) == 10 else 1200
    times = pd.date_range(start, periods=18, freq=f"{step}s").strftime(time_format)
    table = pd.DataFrame({"time": times, "state_x": range(18), "obs_a": range(18)})
    parts = {f"run/{name}": table[6 * k : 6 * k + 6] for k, name in enumerate("bca")}
    parts["run/c"] = parts["run/c"].rename(columns={"obs_a": "Obs A"})
    recording = read_tables(parts, "run")
    assert_array_equal(recording.observations, np.arange(18)[:, None])
    assert_array_equal(np.diff(recording.seconds), step)


def test_ambiguous_date_beside_iso_dates_needs_the_suggested_format(read_tables):
    sensors = convert_to_dates(SENSORS.assign(time=TIMES + 60))
    sensors["time"] = sensors["time"].dt.strftime("%m/%d/%Y %H:%M:%S.%f")
    tables = {"a": convert_to_dates(TRUTH.assign(timestamp=TRUTH["timestamp"] + 60)), "b": sensors}
    with pytest.raises(InputError, match=r"b\.csv.*ambiguous.*time_format=%m/%d/%Y"):
        read_tables(tables)
    assert_allclose(read_tables(tables, time_format="%m/%d/%Y").states["state_x"], 2 * TIMES)


def test_times_of_day_are_local_beside_dates(read_tables):
    sensors = convert_to_dates(SENSORS).astype(str).replace(r"^\S+ ", "", regex=True)
    recording = read_tables({"a": convert_to_dates(TRUTH), "b": sensors}, time_zone="Europe/Berlin")
    assert_allclose(recording.states["state_x"], 2 * TIMES)


def test_control_in_both_files_needs_its_file_name(read_tables):
    tables = {"a": TRUTH.assign(ctrl_u=1), "b": SENSORS.assign(ctrl_u=2)}
    with pytest.raises(InputError, match=r"'ctrl_u' in two files.*FILE\.ctrl_u"):
        read_tables(tables)
    assert (read_tables(tables, controls=["b.ctrl_u"]).controls["b.ctrl_u"] == 2).all()


def test_file_name_selects_among_equal_column_names(read_tables):
    tables = {
        "mocap": TRUTH.set_axis(["t", "x"], axis=1),
        "gps": SENSORS.set_axis(["s", "x"], axis=1),
    }
    recording = read_tables(tables, states=["mocap.x"], observations=["gps.x"], time=["t", "s"])
    assert_allclose(recording.states["mocap.x"], -2 * recording.observations["gps.x"])


@pytest.mark.parametrize(
    ("truth", "sensors", "message"),
    [
        (TRUTH[["state_x"]], SENSORS, r"truth\.csv has no time column"),
        (TRUTH.assign(timestamp=TRUTH["timestamp"] + 100), SENSORS, "same origin, unit"),
        (TRUTH.assign(timestamp=TRUTH["timestamp"] * 1000), SENSORS, "same origin, unit"),
        (convert_to_dates(TRUTH, "UTC"), convert_to_dates(SENSORS), "dataset.time_zone="),
    ],
)
def test_files_on_different_clocks_are_rejected(read_tables, truth, sensors, message):
    with pytest.raises(InputError, match=message):
        read_tables({"truth": truth, "sensors": sensors})
