import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from madqn.core.errors import InputError
from madqn.io import parsing, tables

COLUMNS = ("next_state", "reward")


def read(tmp_path, text, optional=()):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    return tables.read_table(path, COLUMNS, optional)


@pytest.mark.parametrize(
    "text",
    [
        "next_state,reward\n007,1.5\nNA,-2\n",
        "\ufeffnext_state,reward\r\n007,1.5\r\nNA,-2",
        "next_state;reward\n007;1,5\nNA;-2\n",
        "sep=;\nnext_state;reward\n007;1,5\nNA;\N{MINUS SIGN}2,0\n",
        "next_state\treward\n007\t1.5\nNA\t-2\n",
        'next_state,reward\n"007","1,5"\n"NA","-2"\n',
        "Rewards, by state, in May\n\n Next State , REWARD \n\n 007 , 1.5\n,\n  \nNA,-2\n\n",
        'reward,note,next-state\n1.5,"two\nlines",007\n# a comment\n-2,,NA,\n',
        "next_state,reward,note\n007,1.5\nnext_state,reward,note\nNA,-2,x\n",
    ],
)
def test_spellings_of_one_table(tmp_path, text):
    table = read(tmp_path, text)
    assert parsing.labels(table.next_state)[1] == ["007", "NA"]
    assert parsing.numbers(table, "reward").tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("next_state,reward\n", "no rows"),
        ("next_state,rewrd\na,1\n", "no column reward. Did you mean rewrd"),
        ("next_state,reward,reward\na,1,2\n", "2 columns named reward"),
        ("title\nnext_state,reward\n\na,1\n \nb,ten\n", "line 6: reward is 'ten'"),
        ("next_state,reward\na,1\nb,\n", "line 3: reward is empty"),
        ("next_state,reward\na,inf\n", "line 2: reward is 'inf'"),
        ("next_state,reward\na,1,5\n", "line 2: 'a,1,5' has 3 cells"),
        ("next_state;reward\na;2\nb;1,234\n", "line 3: reward is '1,234', which could be"),
        ("next_state;reward\na;2.5\nb;1.5\nc;1,5\n", "line 4: .* decimal mark"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parsing.numbers(read(tmp_path, text), "reward")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a;1,234.5\nb;2,000", [1234.5, 2000]),
        ("a;1.234,5\nb;2.000", [1234.5, 2000]),
        ("a;1\N{NO-BREAK SPACE}234,5\nb;1e3", [1234.5, 1000]),
        ("0,5;1,234\nb;2", [1.234, 2]),
        ("0,5;1.200\nb;2", [1200, 2]),
        ("0.5;1,234\nb;2", [1234, 2]),
    ],
)
def test_thousands(tmp_path, rows, expected):
    table = read(tmp_path, f"next_state;reward\n{rows}\n")
    assert parsing.numbers(table, "reward").tolist() == expected


def test_flags_and_missing_numbers(tmp_path):
    table = read(tmp_path, "next_state,reward,end\na,N/A,TRUE\nb,2,no\nc,,\n", ["end", "absent"])
    assert parsing.flags(table, "end").tolist() == [True, False, False]
    np.testing.assert_equal(parsing.numbers(table, "reward", True), [np.nan, 2, np.nan])
    with pytest.raises(InputError, match="line 2: next_state is 'a', but true or false"):
        parsing.flags(table, "next_state")


def test_parquet_and_frames(tmp_path):
    frame = pd.DataFrame({"Next State": [3.0, None, 4.0], "Reward": [1, 2, 3]})
    frame.set_index("Next State").to_parquet(tmp_path / "t.parquet")
    for table in (
        tables.read_table(tmp_path / "t.parquet", COLUMNS),
        tables.from_frame(frame.set_index("Next State"), COLUMNS),
    ):
        codes, names = parsing.labels(table.next_state)
        assert (codes.tolist(), names) == ([0, -1, 1], ["3", "4"])
        assert parsing.numbers(table, "reward").tolist() == [1, 2, 3]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(
        st.tuples(
            st.text('ab,;"|0é', min_size=1), st.floats(allow_nan=False, allow_infinity=False)
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("tables") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([COLUMNS, *rows])
    table = tables.read_table(path, COLUMNS)
    assert list(zip(table.next_state, parsing.numbers(table, "reward"), strict=True)) == rows


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("aé \t\N{NO-BREAK SPACE}", max_size=3), max_size=4), st.integers(0, 2))
def test_trimming_agrees_with_python(cells, first):
    found = parsing.trimmed(pd.Series(cells, dtype=parsing.TEXT).iloc[first:])
    assert found.tolist() == [cell.strip() for cell in cells[first:]]
