"""Times, sentinels, names and workbooks, as loggers and spreadsheets write them."""

import re
import resource
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kregbayes.datasets.tables import Tables
from kregbayes.errors import InputError

VALUES = np.random.default_rng(0).normal(20, 2, (60, 2)).round(2)
TABLE = pd.DataFrame(VALUES, columns=["state_x", "obs_a"])


@pytest.fixture
def read_table(tmp_path):
    def read_table(table, **options):
        table.to_csv(tmp_path / "log.csv", index=False)
        return Tables(str(tmp_path / "log.csv"), **options).load(0, test=False).train

    return read_table


@pytest.mark.parametrize("minutes", [5, 60])
@pytest.mark.parametrize("start", ["2025-10-25 22:00", "2025-03-29 22:00"])
def test_time_zone_gives_even_steps_across_a_clock_change(read_table, start, minutes):
    times = pd.date_range(start, periods=60, freq=f"{minutes}min", tz="UTC")
    table = TABLE.assign(time=times.tz_convert("Europe/Berlin").tz_localize(None))
    assert_array_equal(np.diff(read_table(table, time_zone="Europe/Berlin").seconds), 60 * minutes)


def test_time_that_the_zone_skips_is_rejected(read_table):
    table = TABLE.assign(time=pd.date_range("2025-03-30", periods=60, freq="5min"))
    with pytest.raises(InputError, match=r"line 26.*does not exist in dataset.time_zone"):
        read_table(table, time_zone="Europe/Berlin")


@pytest.mark.parametrize("step", [0.1, 0.3, 0.75])
def test_time_stamps_coarser_than_the_rows_give_the_rows_step(read_table, step):
    seconds = read_table(TABLE.assign(time=np.floor(0.41 + step * np.arange(60)))).seconds
    assert_allclose(np.diff(seconds), step, rtol=0.05)


def test_coarse_time_stamps_keep_a_gap(read_table):
    times = np.r_[np.arange(2, 32), np.arange(80, 110)] / 4
    assert_allclose(read_table(TABLE.assign(time=np.floor(times))).seconds, times)


def test_rows_of_different_sensors_at_one_time_stay_simultaneous(read_table):
    is_first, times = np.arange(60) % 2 == 0, np.arange(60) // 2
    sensors = {"obs_a": TABLE.obs_a.where(is_first), "obs_b": TABLE.obs_a.mask(is_first)}
    assert_array_equal(read_table(TABLE.assign(time=times, **sensors)).seconds, times)


@pytest.mark.parametrize("time_of_day", ["", " 10:30", " 10:30:15.5"])
def test_each_suggested_time_format_works(read_table, time_of_day):
    table = TABLE[:3].assign(time=[f"0{day}/02/2023{time_of_day}" for day in (1, 2, 3)])
    with pytest.raises(InputError, match="ambiguous") as error:
        read_table(table)
    formats = re.findall(r"time_format=(\S+\w)", str(error.value))
    assert [read_table(table, time_format=x).seconds[1] / 86400 for x in formats] == [1, 31]


def test_sentinels_are_missing_unless_detection_is_off(read_table, caplog):
    table = TABLE.copy()
    table.iloc[10:14, 0], table.iloc[[3], 1], table.iloc[[5], 1] = -200, -200, 21.5
    recording = read_table(table, missing_values=[21.5])
    assert np.flatnonzero(recording.states.isna()).tolist() == [10, 11, 12, 13]
    assert np.flatnonzero(recording.observations.isna()).tolist() == [3, 5]
    assert "-200 in state_x (4× from row 10), -200 in obs_a (1×" in caplog.text
    assert_array_equal(read_table(table, detect_missing=False).states, table[["state_x"]])


def test_sentinel_of_training_is_missing_in_a_test_file_that_has_no_other_value(tmp_path):
    TABLE.assign(obs_a=TABLE.obs_a.mask(TABLE.index < 3, -200)).to_csv(tmp_path / "a.csv")
    TABLE.assign(obs_a=-200).to_csv(tmp_path / "b.csv")
    dataset = Tables(str(tmp_path / "a.csv"), str(tmp_path / "b.csv")).load(0)
    assert dataset.test.observations["obs_a"].isna().all()


@pytest.mark.parametrize("row_name", ["", "{} "])
def test_unquoted_date_and_time_between_spaces_are_one_column(tmp_path, row_name):
    times = "2025-01-01 12:00:00", "2025-01-01 24:00:00", "2025-01-02 12:00:00"
    rows = [f"{row_name.format(k)}{time} {k} 5" for k, time in enumerate(times, 1)]
    (tmp_path / "a.txt").write_text("\n".join(["time state_x obs_a", *rows]))
    recording = Tables(str(tmp_path / "a.txt")).load(0, test=False).train
    assert_array_equal(recording.seconds, [0, 43_200, 86_400])
    assert_array_equal(recording.states["state_x"], [1, 2, 3])


def test_infinity_can_be_the_missing_value(read_table):
    table = TABLE.assign(obs_a=TABLE.obs_a.mask(TABLE.index < 3, np.inf))
    with pytest.raises(InputError, match=r"missing_values=\[inf"):
        read_table(table)
    assert read_table(table, missing_values=[np.inf]).observations["obs_a"].isna().sum() == 3


def test_zero_can_be_the_missing_value(read_table):
    table = TABLE.assign(obs_a=np.arange(60) % 3)
    assert read_table(table, missing_values=0).observations["obs_a"].isna().sum() == 20


@pytest.mark.parametrize("dates", ["2025-01-01", "Monday", ["2025-01-01"] + [None] * 59])
def test_date_column_that_is_not_the_rows_time_is_ignored(read_table, dates):
    assert read_table(TABLE.assign(date=dates)).seconds is None
    times = [f"10:00:{second:02}" for second in range(60)]
    assert_array_equal(read_table(TABLE.assign(date=dates, time=times)).seconds, np.arange(60))


def test_repeated_names_are_numbered(read_table):
    table = pd.concat([TABLE, -TABLE], axis=1).set_axis(list("xyxy"), axis=1)
    recording = read_table(table, states=["x"], observations=["y.1", "x.1"])
    assert_array_equal(recording.states, VALUES[:, :1])
    assert_array_equal(recording.observations, -VALUES[:, ::-1])


def test_workbook_sheet_with_the_columns_is_read(tmp_path):
    workbook, times = openpyxl.Workbook(), pd.date_range("2025-01-01 23:30", periods=60, freq="min")
    workbook.active.append(["Notes", "on the time"])
    sheet = workbook.create_sheet()
    for row in ["Trial 3"], [], ["Date", "Time", "State X", "obs_a"], [None, None, "m", "V"]:
        sheet.append(row)
    for time, values in zip(times, VALUES.tolist(), strict=True):
        sheet.append([time.date(), time.time(), *values])
    sheet["G9"], sheet["D10"] = "a note", None
    workbook.save(path := tmp_path / "log.xlsx")
    recording = Tables(str(path)).load(0, test=False).train
    assert_array_equal(recording.states, VALUES[:, :1])
    assert np.flatnonzero(recording.observations.isna()).tolist() == [5]
    assert_array_equal(recording.seconds, 60 * np.arange(60))
    sheet["D12"] = "high"
    workbook.save(path)
    with pytest.raises(InputError, match=r"log\.xlsx, line 12, column 'obs_a'"):
        Tables(str(path)).load(0)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"log\.xlsx cannot be read as an Excel workbook"):
        Tables(str(path)).load(0)


def test_file_that_exceeds_the_memory_limit_is_refused_before_loading(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"time,state_x,obs_a,obs_b\n" + b"1,1,1,1\n" * 19_000_000)
    result = subprocess.run(
        [sys.executable, "-c", "from kregbayes.datasets.tables import *; Tables('a.csv').load(0)"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2),
    )
    assert "InputError: a.csv has 19,000,000 rows of 4 columns" in result.stderr
