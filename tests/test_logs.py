import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from madqn.core.errors import InputError
from madqn.offline.logs import read_log
from madqn.offline.options import LogOptions

HEADER = "arm,time,state,action,reward\n"


def read(tmp_path, rows, header=HEADER, **options):
    (tmp_path / "log.csv").write_text(header + rows + "\n")
    return read_log(tmp_path / "log.csv", LogOptions(**options))


def moves(log):
    labels = log.arms, log.states, log.actions, log.states
    columns = log.arm, log.state, log.action, log.next_state
    names = [
        np.array(of.names)[codes[log.moved]] for of, codes in zip(labels, columns, strict=True)
    ]
    return sorted(zip(*(column.tolist() for column in names), strict=True))


def timed(tmp_path, times, **options):
    rows = "\n".join(f'a,"{time}",{state},0,1' for state, time in enumerate(times))
    return [int(move[1]) for move in moves(read(tmp_path, rows, **options))]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["007", "7", "NA"]), st.integers(0, 8)),
        st.tuples(st.sampled_from(["ill", "well"]), st.sampled_from(["call", "none"])),
        min_size=1,
    ),
    st.randoms(),
)
def test_transitions_are_those_of_neighbouring_periods(record, random):
    rows = [(*key, *value) for key, value in record.items()]
    rows += rows[::3]
    random.shuffle(rows)
    frame = pd.DataFrame(rows, columns=["arm", "time", "state", "action"])
    expected = [
        (arm, *value, record[arm, time + 1][0])
        for (arm, time), value in record.items()
        if (arm, time + 1) in record
    ]
    assert moves(read_log(frame, LogOptions(period=1))) == sorted(expected)


@pytest.mark.parametrize(
    "times",
    [
        (1, 2, 3, 5, 6),
        (10, 20, 30, 50, 60),
        ("week 9", "week 10", "week 11", "week 13", "week 14"),
        ("2024-01-01", "2024-01-08", "2024-01-15", "2024-01-29", "2024-02-05"),
        ("2024-01-01 09:00", "2024-01-09 15:30", "2024-01-15", "2024-01-30", "2024-02-05"),
        ("01/01/2024", "08/01/2024", "15/01/2024", "29/01/2024", "05/02/2024"),
        ("1/1/24", "1/8/24", "1/15/24", "1/29/24", "2/5/24"),
        ("01.01.2024", "01.02.2024", "01.03.2024", "01.05.2024", "01.06.2024"),
        ("Jan 1, 2024", "Jan 8, 2024", "Jan 15, 2024", "Jan 29, 2024", "Feb 5, 2024"),
        (20240117, 20240124, 20240131, 20240214, 20240221),
        (202311, 202312, 202401, 202403, 202404),
        ("2023-12", "2024-01", "2024-02", "2024-04", "2024-05"),
        ("2023-W51", "2023-W52", "2024-W01", "2024-W03", "2024-W04"),
        ("2023Q3", "2023Q4", "2024Q1", "2024Q3", "2024Q4"),
    ],
    ids=lambda times: str(times[1]),
)
def test_no_transition_crosses_the_missed_period(tmp_path, times):
    assert timed(tmp_path, times) == [0, 1, 3]


def test_a_weekend_is_no_gap_in_a_log_of_working_days(tmp_path):
    days = pd.bdate_range("2024-01-01", periods=12).delete(7).strftime("%Y-%m-%d")
    assert timed(tmp_path, days) == [0, 1, 2, 3, 4, 5, 7, 8, 9]


def test_dates_that_read_two_ways_need_a_format(tmp_path):
    times = "01/01/2024", "01/02/2024", "01/04/2024", "01/05/2024"
    with pytest.raises(InputError, match="line 3: time is '01/02/2024', day or month first"):
        timed(tmp_path, times)
    assert timed(tmp_path, times, date_format="%d/%m/%Y") == [0, 2]
    with pytest.raises(InputError, match="line 3: time is 'soon'"):
        timed(tmp_path, ("2024-01-01", "soon"))


def test_what_is_skipped_is_counted(tmp_path):
    rows = "a,1,Ill,0,0\na,1,ill,0,0\na,2,ill,,0\na,3,Well.,1,\na,5,well,0,1\nb,1,,0,0\nTotal,,,,1"
    log = read(tmp_path, rows + "\na,6,well,0,0")
    assert (log.arms.names, log.states.names) == (["a"], ["ill", "well"])
    assert {reason: (rows, where) for reason, rows, where in log.skipped} == {
        "no arm, time or state": (2, "line 7, 8"),
        "a copy of another row": (1, "line 2"),
        "no transition: the next period is missing": (1, "line 5"),
        "no transition: the action is empty": (1, "line 4"),
        "no reward": (1, "line 5"),
    }


def test_rows_that_disagree(tmp_path):
    rows = "a,1,ill,0,0\na,2,ill,0,0\na,1,well,0,1"
    with pytest.raises(InputError, match="lines 2 and 4 both have arm a and time 1"):
        read(tmp_path, rows)
    assert moves(read(tmp_path, rows, keep_last=True)) == [("a", "well", "0", "ill")]


def test_empty_cells_beside_one_action_mean_none(tmp_path):
    log = read(tmp_path, "a,1,0,,0\na,2,0,call,0\na,3,1,,1\na,4,NA,,")
    assert moves(log) == [("a", "0", "call", "1"), ("a", "0", "none", "0")]


def test_columns_are_mapped(tmp_path):
    header, rows = "Bus ID,period,state,bin,action\n", "b,1,Ohio,3,0\nb,2,Ohio,4,0"
    log = read(tmp_path, rows, header, columns="arm=bus_id,time=period,state=bin")
    assert moves(log) == [("b", "3", "0", "4")]
    with pytest.raises(InputError, match=r"no column arm, time.*--columns"):
        read(tmp_path, rows, header)
    with pytest.raises(InputError, match="'period' is not one of arm, time"):
        read(tmp_path, rows, header, columns="period=time")
