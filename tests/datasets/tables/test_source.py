import gzip
import hashlib
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kregbayes.datasets.tables import Tables
from kregbayes.datasets.tables.formats.base import MAX_TABLE_COLUMNS
from kregbayes.errors import InputError

CLEAN = """\
sequence,time,state_x,obs_a,obs_b,ctrl_u
walk,0,0.5,1234.5,-1,0
walk,1.5,0.25,,2,1
run,0,-0.125,7,3,1
run,43200,0.75,8.5,4,0
"""
STATES = [[0.5], [0.25], [-0.125], [0.75]]
OBSERVATIONS = [[1234.5, -1], [np.nan, 2], [7, 3], [8.5, 4]]
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
PROPERTY_SETTINGS = settings(max_examples=150)


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="train.csv"):
        path = tmp_path / "my data [1]" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write_file


def read_training_split(path, **options):
    return Tables(path, **options).load(0, test=False).train


def join_lines(*rows):
    return "\n".join(rows) + "\n"


def replace_times(*times):
    cells = [row.split(",") for row in ROWS]
    return join_lines(
        HEADER,
        *(",".join([row[0], time, *row[2:]]) for row, time in zip(cells, times, strict=True)),
    )


def assert_equals_clean_recording(recording):
    assert_array_equal(recording.states, STATES)
    assert_array_equal(recording.observations, OBSERVATIONS)
    assert_array_equal(recording.controls, [[0], [1], [1], [0]])
    assert_array_equal(recording.sequence, [0, 0, 1, 1])
    assert_array_equal(recording.seconds, [0, 1.5, 0, 43200])


VALID_VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "titles": 'sep=;\n"Trial 3, obs_a is new;;;;;\ntime;12:00\n\n' + EUROPEAN,
    "empty rows": join_lines("", HEADER, ",,,,,", *ROWS[:2], "", "  ", *ROWS[2:], ",,,,,", ""),
    "index": join_lines("," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))),
    "extra columns": join_lines(HEADER + ",note,note", *(row + ',"a,\nb",c' for row in ROWS)),
    "spaces": CLEAN.replace(",", " , "),
    "other names": join_lines("Séquence,TIME,State X,OBS_a,Obs bé,ctrl__u", *ROWS),
    "a label in another case": CLEAN.replace("walk", "Walk", 1),
    "signs and booleans": CLEAN.replace("-1,0", "−1,FALSE").replace("2,1", "+2e0,true"),
    "no trailing newline": CLEAN.strip(),
    **{
        f"missing as {token}": CLEAN.replace(",,", f",{token},")
        for token in ("NA", "NaN", "#N/A", "-", "#DIV/0!")
    },
    "ISO dates": replace_times(
        "2024-03-05 00:00", "2024-03-05T00:00:01.5", "2024-03-05", "2024-03-05 12:00:00"
    ),
    "ISO dates with zones": replace_times(
        *(
            "2024-03-05T00:00Z",
            "2024-03-05T00:00:01.5Z",
            "2024-03-04 19:00-05",
            "2024-03-05 13:00:00+01:00",
        )
    ),
    **{
        f"date and time joined by {joint}": replace_times(
            *(
                f"2024/03/05{joint}{x}"
                for x in ("00:00:00.0", "00:00:01.5", "00:00:00.0", "12:00:00.0")
            )
        )
        for joint in "/_-"
    },
    "date and time columns": replace_times(
        *(
            "13/03/2024,23.00.00",
            "13/03/2024,23:00:01.5",
            "13/03/2024,23.00.00",
            "14/03/2024,11.00.00",
        )
    ).replace("time", "Date,Time"),
    "a date beside a complete time": join_lines(
        HEADER + ",date", *(x + ",2024-03-05" for x in ROWS)
    ),
    "times of day across midnight": replace_times("23:59:59", "0:00:00.5", "23:59:59", "11:59:59"),
    **{
        f"time as {name}": CLEAN.replace("time", name)
        for name in ("TIMESTAMP", "%time", "Time (s)")
    },
    "whitespace": "# a log\n# "
    + CLEAN.replace(",,", ",nan,").replace(",", " \t  ").replace("\n", " \r\n "),
    "units": join_lines(HEADER, "-,s,m,1/s,%,1", ",,Smp,Avg,Avg,Smp", *ROWS),
    "no units": join_lines(HEADER, "-,-,-,-,-,-", *ROWS),
    "full-width digits": CLEAN.replace("8.5", "８．５"),
    "tabs, and a name with a space": join_lines(
        "Run time\t" + HEADER, *("0 s\t" + x for x in ROWS)
    ).replace(",", "\t"),
    "statistics below an index": join_lines(
        "id," + HEADER,
        *(f"{k},{x}" for k, x in enumerate(ROWS * 1)),
        "Standard deviation,run,43201,1,1,1,1",
    ),
    "comments": join_lines(HEADER, *ROWS[:2], "# restart, at 12:00", "# a,b,c,d,e,f", *ROWS[2:]),
    "footer": CLEAN + join_lines("", "End of log", "4,rows written,no error", "END,,stopped,,,"),
    "summary": CLEAN + join_lines("Total,,1,1250,8,2", "Mean,,0.3,400,2,0.5"),
    "repeated header": join_lines(HEADER, *ROWS[:2], HEADER, *ROWS[2:]),
    "truncated last line": CLEAN + "run,43201,0.",
    "trailing delimiters": join_lines(HEADER, *(row + ",," for row in ROWS)),
    "trailing delimiter in the header": join_lines(HEADER + ",", *ROWS),
    "row names": join_lines(
        re.sub(r"\w+", r'"\g<0>"', HEADER), *(f'"r{k}",{x}' for k, x in enumerate(ROWS))
    ),
    "dotted dates": replace_times(
        *(f"05.03.2024 {time}" for time in ("00:00:00", "00:00:01.5", "00:00:00", "12:00:00"))
    ),
    "slashed dates within a day": replace_times(
        *(f"3/5/2024 {time}" for time in ("00:00:00", "00:00:01.5", "00:00:00", "12:00:00"))
    ),
    "US dates": replace_times(
        *("3/13/24 1:00 PM", "3/13/24 1:00:01.5 PM", "3/13/24 1:00:00 PM", "3/14/24 1:00 AM")
    ),
    "year first, with points": replace_times(
        *("2024.03.05 18:00", "2024.03.05 18:00:01.5", "2024.03.05 18:00", "2024.03.06 06:00")
    ),
    "dates with a decimal comma and UTC": replace_times(
        *(f'"2024-03-05 {time} UTC"' for time in ("00:00:00", "00:00:01,5", "00:00:00", "12:00:00"))
    ),
    "month names": replace_times(
        *("31-Mar-2024", "31-Mar-2024 00:00:01.5", "31-Mar-2024", "31-Mar-2024 12:00")
    ),
    "numpy.savetxt": "# " + CLEAN,
    "zero-width characters": CLEAN.replace("sequence", "\ufeff\ufeffsequence").replace(
        "obs", "\u200bobs"
    ),
    "notes that look like names": join_lines(
        HEADER + ",n" * 7, *(row + ",obs ok" * 7 for row in ROWS)
    ),
    "times of day": replace_times("9:00:00", "9:00:01.5", "09:00:00", "21:00:00"),
}


@pytest.mark.parametrize("text", VALID_VARIANTS.values(), ids=VALID_VARIANTS)
def test_format_variants_give_the_same_recording(write_file, text):
    assert_equals_clean_recording(read_training_split(write_file(text)))


def test_parquet_and_gzip_give_the_same_recording(write_file, tmp_path):
    table = pd.read_csv(write_file(CLEAN))
    table["time"] = pd.Timestamp("2024-03-05", tz="UTC") + pd.to_timedelta(table["time"], "s")
    table.astype({"sequence": "category", "ctrl_u": bool}).set_index("time").to_parquet(
        tmp_path / "a.parquet"
    )
    assert_equals_clean_recording(read_training_split(str(tmp_path / "a.parquet")))
    assert_equals_clean_recording(
        read_training_split(write_file(gzip.compress(CLEAN.encode()), "a.csv.gz"))
    )


INVALID_VARIANTS = {
    "text": (CLEAN.replace("8.5", "high"), r"line 5, column 'obs_a': 'high' is not a number"),
    "text below a title": (
        "Title\n" + CLEAN.replace("run,0", "\n,,,,,\nrun,0").replace("8.5", "high"),
        r"line 8, column 'obs_a'",
    ),
    "infinity": (CLEAN.replace("8.5", "-Inf"), r"line 5, column 'obs_a': '-Inf' is infinite"),
    "decreasing time": (
        replace_times("2", "1", "0", "1"),
        r"line 3, column 'time'.*must not decrease.*Sort",
    ),
    "no time": (
        replace_times("0", "", "0", "1"),
        r"line 3, column 'time': an empty cell has no time",
    ),
    "invalid date": (replace_times(*["2024-03-05"] * 3, "soon"), r"line 5.*'soon' is not a time"),
    "day or month": (
        replace_times("01/02/2024", "02/02/2024", "03/02/2024", "04/02/2024"),
        r"order of day, month and year is ambiguous.*time_format",
    ),
    "date overflow": (
        replace_times("1700-01-01 00:00:00.000000001", *["2200-01-01"] * 3),
        r"line 2, column 'time'.*out of range",
    ),
    "decimal or thousands": ('state_x,obs_a\n1,"1,234"\n', r"line 2.*dataset.decimal=comma"),
    "decimal or thousands point": ("state_x;obs_a\n1;1.234\n2;987\n", r"line 2.*thousands point"),
    "unclosed quote": ('state_x,obs_a,n\n1,2,"a\n3,4,b\n5,6,c', r"line 2: an unclosed quote"),
    "unclosed quote, long": (
        'state_x,obs_a,n\n1,2,"a\n' + "3,4,b\n" * 50_000,
        r"line 2: an unclosed quote",
    ),
    "ditto marks": ('state_x,n,obs_a\n0,a,0\n1,",2\n3,",4\n', r"line 3: an unclosed quote"),
    "a wider table below": (
        CLEAN + join_lines(HEADER + ",obs_c", "a,1,1,1,1,1,1"),
        r"line 7: the row",
    ),
    "UTF-16 without a BOM": (CLEAN.encode("utf-16-le"), "UTF-8"),
    "no sequence": (CLEAN.replace("run,0", ",0"), r"line 4, column 'sequence'"),
    "two logs": (CLEAN + CLEAN, r"line 7, column 'time'.*must not decrease"),
    "another column order below": (
        CLEAN + join_lines("sequence,time,state_x,obs_b,obs_a,ctrl_u", "c,0,1,1,1,1"),
        r"line 6, column 'state_x': 'state_x' is not a number",
    ),
    "text in a step without a time": ("state_x,obs_a\n1,2\nERR,ERR\n3,4\n", r"line 3.*'ERR'"),
    "some zones": (
        replace_times("2024-03-05 00:00", *["2024-03-05T01:00Z"] * 3),
        r"line 3.*has a time zone, unlike the first row.*time_zone",
    ),
    "now": (replace_times(*["2024-03-05"] * 3, "now"), r"line 5.*'now' is a word"),
    "75 minutes": (replace_times(*["00:10:00"] * 3, "00:75:00"), r"line 5.*above 59"),
    "no header": (join_lines(*ROWS), "has no header: line 1 holds numbers"),
    "no header, whitespace": ("1 2 3\n4 5 6\n", "has no header"),
    "quoted rows": (
        join_lines(*(f'"{x}"' for x in (HEADER, *ROWS))),
        "each row in one quoted cell",
    ),
    "unknown names below a title": (
        "Log\nRate,10\nt,a,b\n0,1,2\n",
        "its columns are 't', 'a', 'b'",
    ),
    "decimal commas between commas": (
        "time,state_x,obs_a\n1,2,3,5\n2,2,3,7\n",
        "line 2: the row has 4",
    ),
    "no state": (CLEAN.replace("state_x", "x"), r"no column whose name begins with state_.*'x'"),
    "no observation": (CLEAN.replace("obs_", ""), r"dataset.observations="),
    "hint without a state": (CLEAN.replace("ctrl_u", "hint_y"), r"'hint_y'"),
    "short row": (CLEAN + "run,50000\n", r"line 6: the row has 2 cells, but the header has 6"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "Latin-1": (CLEAN.replace("obs_b", "obs_é").encode("latin-1"), "UTF-8"),
    "empty": ("\n", "is empty"),
    "header only": (HEADER + "\n", "no rows"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_VARIANTS.values(), ids=INVALID_VARIANTS)
def test_invalid_or_ambiguous_file_error_names_the_location(write_file, content, message):
    with pytest.raises(InputError, match=r"train\.csv.*" + message):
        read_training_split(write_file(content))


def test_decimal_and_time_format_options_resolve_ambiguity(write_file):
    path = write_file('time,state_x,obs_a\n01/02/2024,1,"1,234"\n02/02/2024,2,5\n')
    european = read_training_split(path, decimal="comma", time_format="%d/%m/%Y")
    american = read_training_split(path, decimal="point", time_format="%m/%d/%Y")
    assert (european.observations.iloc[0, 0], european.seconds[1]) == (1.234, 86400)
    assert (american.observations.iloc[0, 0], american.seconds[1]) == (1234, 31 * 86400)


@pytest.mark.parametrize(
    "options",
    [
        {"time_format": "%Q"},
        {"time_format": "%d %d"},
        {"decimal": ","},
        {"time_zone": "Mars/Base"},
        {"quaternions": ["a", "b", "c", "d"]},
    ],
)
def test_invalid_option_error_names_the_key(write_file, options):
    with pytest.raises(InputError, match=rf"dataset\.{next(iter(options))}"):
        read_training_split(write_file(CLEAN), **options)


def test_path_with_a_null_character_is_rejected():
    with pytest.raises(InputError, match=r"dataset\.train.*null character"):
        read_training_split("a\0/*.csv")


def test_unknown_parquet_time_zone_raises_input_error(tmp_path):
    times = pa.array([0, 1], pa.timestamp("s", "No/Zone"))
    table = pa.table({"time": times, "state_x": [1, 2], "obs_a": [1, 2]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet, row 1, column 'time'.*No/Zone"):
        read_training_split(str(tmp_path / "a.parquet"))


def test_out_of_range_parquet_date_in_a_state_column_raises_input_error(tmp_path):
    table = pa.table({"state_x": pa.array([2**31 - 1], pa.date32()), "obs_a": [1]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"row 1, column 'state_x'.*is not a number"):
        read_training_split(str(tmp_path / "a.parquet"))


def test_test_file_uses_the_training_column_names_and_order(write_file):
    test = write_file(join_lines("OBS_B;Ctrl U;obs_A;obs_new", "1;2;3;4"), "test.csv")
    dataset = Tables(write_file(CLEAN), test, periods={"STATE_X": 360}).load(0)
    assert dataset.test.observations.to_dict("list") == {"obs_a": [3], "obs_b": [1]}
    assert dataset.test.states is None
    assert dataset.periods == {"state_x": 360}
    assert dataset.digests[write_file(CLEAN)] == hashlib.sha256(CLEAN.encode()).hexdigest()
    with pytest.raises(InputError, match=r"test\.csv has no column 'obs_b'"):
        Tables(write_file(CLEAN), write_file("obs_a,ctrl_u\n1,2\n", "test.csv")).load(0)


def test_explicit_roles_override_the_naming_convention(write_file):
    path = write_file(
        join_lines(
            "Log", "Trial,t,Heading (°),1,hint_heading (°),obs_z", "a,0,10,2,,3", "b,0,20,4,15,5"
        )
    )
    roles = {"states": ["heading (°)"], "observations": ["1"], "sequence": "trial", "time": "t"}
    recording = read_training_split(path, **roles)
    assert recording.observations.to_dict("list") == {"1": [2, 4]}
    assert_array_equal(recording.hints["heading (°)"], [np.nan, 15])
    assert recording.labels.to_dict("list") == {"Trial": ["a", "b"], "t": [0, 0]}
    with pytest.raises(InputError, match="one role"):
        read_training_split(path, states=["t"], observations=["t"])


def test_no_sequence_spans_two_files(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text(join_lines(HEADER.upper(), *ROWS[2:]))
    recording = read_training_split(str(tmp_path / "*.csv"))
    assert [list(rows) for rows in recording.sequences()] == [[0, 1], [2, 3], [4, 5]]
    assert list(recording.labels) == ["file", "sequence", "time"]
    with pytest.raises(InputError, match=r"b\.csv is in both"):
        Tables(str(tmp_path / "*.csv"), str(tmp_path / "b.csv")).load(0)
    with pytest.raises(InputError, match=r"no file .*c\.csv"):
        read_training_split([str(tmp_path / "a.csv"), str(tmp_path / "c.csv")])


def test_last_rows_are_held_out_only_if_the_test_split_is_requested(write_file):
    source = Tables(write_file(join_lines("state_x,obs_a", *(f"{i},{i}" for i in range(10)))))
    dataset = source.load(0)
    assert (len(dataset.train), list(dataset.test.states["state_x"])) == (8, [8, 9])
    assert len(source.load(0, test=False).train) == 10
    with pytest.raises(InputError, match=r"dataset\.test="):
        source.load(0, train=False)


@pytest.mark.parametrize("text", ["obs_a,obs_b\n1,1\n,\n3,3\n", "obs_a\n1\n\n3\n"])
def test_empty_row_in_an_observation_only_file_is_a_missing_observation(write_file, text):
    recording = Tables(test=write_file(text)).load(0, train=False).test
    assert_array_equal(recording.observations["obs_a"], [1, np.nan, 3])


def test_row_with_only_an_index_is_a_time_step(write_file):
    recording = read_training_split(write_file(",state_x,obs_a\n0,1,1\n1,,\n,,\n2,3,3\n"))
    assert_array_equal(recording.states["state_x"], [1, np.nan, 3])


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (("20240131", "20240201"), 86400),
        (("20240131235959", "20240201000000"), 1),
        (("20240131", "20240132"), 1),
        (("9:59", "10:00"), 60),
    ],
)
def test_compact_time_formats_give_the_expected_step(write_file, times, step):
    recording = read_training_split(
        write_file(join_lines("time,state_x,obs_a", *(f"{time},1,1" for time in times)))
    )
    assert np.diff(recording.seconds) == step


def test_nanosecond_time_labels_are_exact(write_file):
    recording = read_training_split(write_file("time,state_x,obs_a\n1700000000000000001,1,1\n"))
    assert recording.labels["time"].tolist() == [1700000000000000001]


def test_extra_column_in_a_later_training_file_is_rejected(write_file):
    files = [
        write_file("state_x,obs_a\n1,2\n"),
        write_file("state_x,obs_a,obs_b\n1,2,3\n", "more.csv"),
    ]
    with pytest.raises(InputError, match=r"more\.csv has the column 'obs_b'"):
        read_training_split(files)
    assert len(read_training_split(files, observations=["obs_a"])) == 2


def test_skipped_rows_are_reported(write_file, caplog):
    read_training_split(write_file(VALID_VARIANTS["empty rows"]))
    assert "skipped 2 empty rows" in caplog.text


def test_file_above_a_size_limit_is_rejected(write_file):
    columns = ",".join(f"obs_{i}" for i in range(MAX_TABLE_COLUMNS + 2))
    with pytest.raises(InputError, match="100,000 columns"):
        read_training_split(write_file(columns + "\n"))
    with pytest.raises(InputError, match="20,000,000 rows"):
        read_training_split(write_file(b"state_x,obs_a\n" + b",\n" * 20_000_001))


@PROPERTY_SETTINGS
@given(
    values=st.lists(
        st.tuples(st.floats(-1e99, 1e99), st.floats(-1e99, 1e99) | st.just(np.nan)),
        min_size=1,
        max_size=8,
    ),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("|", ".")]),
    missing=st.sampled_from(["", "NA", "null"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    index=st.booleans(),
)
def test_pandas_csv_round_trip_is_exact(write_file, values, dialect, missing, line_end, index):
    text = pd.DataFrame(values, columns=["state_x", "obs_a"]).to_csv(
        sep=dialect[0], decimal=dialect[1], na_rep=missing, lineterminator=line_end, index=index
    )
    recording = read_training_split(write_file(text), detect_missing=False)
    assert_array_equal(np.hstack([recording.states, recording.observations]), values)


@PROPERTY_SETTINGS
@given(
    text=st.sampled_from(list(VALID_VARIANTS.values())),
    start=st.integers(0, 200),
    length=st.integers(0, 30),
    insert=st.text(',;"\n\r\t .-:/e019aZé\0', max_size=6),
)
def test_corrupt_file_gives_a_valid_recording_or_an_input_error_with_its_path(
    write_file, text, start, length, insert
):
    path = write_file(text[:start] + insert + text[start + length :])
    try:
        recording = read_training_split(path)
    except InputError as error:
        assert path in str(error)
    else:
        assert len(recording.states) == len(recording) > 0
        assert not np.isinf(recording.observations.to_numpy()).any()
