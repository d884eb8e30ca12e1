"""Files that are easy to misread give the clean file's answer, or are refused with the cause."""

import csv
import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import madqn

EXAMPLES = Path(__file__).parents[1] / "examples"
MACHINE, FLEET, CALLS = (
    (EXAMPLES / f"{name}.csv").read_text() for name in ("machine", "fleet", "calls")
)
MACHINE_VALUE = np.linalg.solve(np.eye(2) - 0.9 * np.array([[0.8, 0.2], [0.9, 0.1]]), [10, -2])[0]
HEADER = "state,action,next_state,probability,reward"
SHORT_LOG = "\n".join(CALLS.splitlines()[:900]) + "\n"


@pytest.fixture
def solve(cli):
    """The JSON answer with what was said beside it, or else the refusal."""

    def run(content, *flags, name="table.csv", gamma=0.9):
        if content is not None:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status, out, said = cli(
            "solve", name, "--json", *(["--gamma", gamma] * bool(gamma)), *flags
        )
        return json.loads(out) | {"said": said} if status == 0 else {"refused": said}

    return run


def edited(text, endings):
    lines = text.splitlines()
    for number, ending in endings.items():
        lines[number - 1] = lines[number - 1].rpartition(",")[0] + "," + ending
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "endings", [{1700: '"45'}, {1700: '"45', 1900: '45"'}, {1700: '"45', 1701: '"45'}]
)
def test_a_stray_quote_does_not_swallow_rows(solve, endings):
    assert "line 1700: a quote" in solve(edited(CALLS, endings))["refused"]


def test_lines_are_counted_past_a_note_of_several(solve):
    text = f'{HEADER},note\na,go,a,1,1,"one,\ntwo\nthree"\na,stop,a,1,ten,\n'
    assert "line 5: reward is 'ten'" in solve(text)["refused"]


def test_ids_that_begin_with_a_hash_are_no_remarks(solve):
    short = SHORT_LOG.replace("age", "age,note").replace("P", "#") + "# a remark, of sorts\n"
    assert solve(short)["visits"] == solve(SHORT_LOG)["visits"]


@pytest.mark.parametrize("slip", ["nwe", "neww", "nw", "ew", "new."])
def test_a_mistyped_next_state_is_refused(solve, slip):
    refusal = solve(MACHINE.replace("service,new", f"service,{slip}"))["refused"]
    assert f"line 6: next_state is '{slip}'" in refusal and "Did you mean new?" in refusal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MACHINE.replace("broken,repair", "borken,repair"), "line 8: state is 'borken'"),
        (FLEET.replace("pump,3,good,repair", "pmup,3,good,repair"), "line 4: type is 'pmup'"),
        (FLEET.replace("3,good,repair", "3,godo,repair"), "line 4: state is 'godo'"),
    ],
    ids=["state", "type", "state of an arm"],
)
def test_a_slip_does_not_take_an_action_away(solve, text, message):
    flags = ["--env-kwargs", '{"budget": 2}'] * text.startswith("type")
    assert message in solve(text, *flags)["refused"]


@pytest.mark.parametrize(
    "states", ["new old sold", "s1 s2 s3", "room_a room_b room_c", "a b c", "1 2 -1"]
)
def test_true_terminal_states_are_kept_and_listed(solve, states):
    first, second, last = states.split()
    answer = solve(f"{HEADER}\n{first},go,{second},1,1\n{second},go,{last},1,1")
    assert (answer["terminal_states"], answer["optimal_value"]) == ([last], pytest.approx(1.9))


def test_a_terminal_state_can_be_declared(solve, cli):
    rows = "fair,run,fair,0.5,1,\nfair,run,fail,0.5,1,"
    assert "column terminated" in solve(f"{HEADER},terminated\n{rows}")["refused"]
    assert solve(f"{HEADER},terminated\n{rows}yes")["optimal_value"] == pytest.approx(1 / 0.55)
    assert "Terminal states: sold" in cli("solve", EXAMPLES / "machine.csv")[1]


@pytest.mark.parametrize("name", ["done", "Terminal", "is_terminal"])
def test_the_usual_names_for_an_ending(solve, name):
    assert solve(f"{HEADER},{name}\na,go,a,1,1,true")["optimal_value"] == pytest.approx(1)
    log = pd.DataFrame({"time": range(9), "state": 0, "action": 0, "reward": 1, name: True})
    assert solve(log.to_csv(index=False))["value"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["termnated", "truncated", "horizon", "strat", "cots", "gama"])
def test_a_column_that_would_matter_is_not_ignored(solve, name):
    assert name in solve(f"{HEADER},{name}\na,go,a,1,1,1")["refused"]


def test_other_columns_are_listed(solve):
    answer = solve(f"{HEADER},terminal,host,dose\na,go,a,1,1,T5,x,1")
    assert answer["optimal_value"] == pytest.approx(10)
    assert "ignoring terminal, host, dose" in answer["said"]


def test_plural_columns_of_arms(solve):
    flags = "--env-kwargs", '{"budget": 2.5}'
    plural = FLEET.replace("count", "counts").replace("cost", "costs")
    assert solve(plural, *flags)["upper_bound"] == solve(FLEET, *flags)["upper_bound"]


def test_a_time_limit_in_a_log_is_neither_a_move_nor_an_end(solve):
    episode = ["a,go,1,0,0", "a,go,1,1,1", "b,go,0,0,0", "b,go,0,1,1"]
    rows = [f"{time},{row}" for time, row in enumerate(episode * 3)]
    answer = solve("\n".join(["time,state,action,reward,done,truncated", *rows]))
    assert answer["values"] == pytest.approx([10, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("arrays", "key"),
    [
        ({"P": [[[1]]], "R": [[1]]}, "optimal_value"),
        ({"P": [[1]], "R": [1], "active": 1}, "upper_bound"),
    ],
)
def test_settings_among_arrays(solve, arrays, key):
    def saved(**more):
        np.savez("model.npz", **arrays, **more)
        return solve(None, name="model.npz", gamma=None)

    answer = saved(gamma=0.5, weights=[1])
    assert answer[key] == pytest.approx(2) and "ignoring weights" in answer["said"]
    assert "horizon, but a model has no time limit" in saved(horizon=3)["refused"]
    assert "Did you mean gamma" in saved(gama=0.5)["refused"]


def test_gamma_in_a_table(solve):
    text = f"{HEADER},gamma\na,go,a,1,1,0.5"
    assert [solve(text, gamma=g)["optimal_value"] for g in (None, 0.9)] == pytest.approx([2, 10])


def workbook(*texts):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="xlsxwriter") as book:
        pd.DataFrame({"about": ["the machine"]}).to_excel(book, sheet_name="notes")
        for at, text in enumerate(texts):
            frame = pd.read_csv(io.StringIO(text), parse_dates=["time"] * ("time" in text))
            frame.to_excel(book, sheet_name=f"part {at}", index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", text)
    return buffer.getvalue()


FORMS = {
    "ansi.csv": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "unicode.txt": lambda text: text.replace(",", "\t").encode("utf-16"),
    "table.csv.gz": lambda text: gzip.compress(text.encode()),
    "table.zip": zipped,
    "table.xlsx": workbook,
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("text", [MACHINE, SHORT_LOG], ids=["model", "log"])
def test_every_form_gives_the_clean_answer(solve, name, text):
    text = text.replace("worn", "usé €5").replace("lapsed", "arrêté")
    assert solve(FORMS[name](text), name=name) | {"said": ""} == solve(text) | {"said": ""}


def test_a_second_sheet_or_a_cut_archive_is_refused(solve):
    assert "part 0, part 1" in solve(workbook(MACHINE, MACHINE), name="two.xlsx")["refused"]
    for name in ("table.csv.gz", "table.zip", "table.xlsx"):
        assert "cannot be read" in solve(FORMS[name](MACHINE)[:-20], name=name)["refused"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_settings_as_notepad_saves_them(cli, encoding):
    Path("usé.csv").write_text(MACHINE)
    Path("run.toml").write_bytes('env = "usé.csv"\nalgo = "q"\rsteps = 1\r\n'.encode(encoding))
    assert cli("train", "--config", "run.toml", "--out", "run")[0] == 0


def test_numbers_as_a_spreadsheet_shows_them(solve):
    text = MACHINE.replace("0.8,10", "80%,$10.00").replace("0.2,10", "20.000 %,$10.00")
    text = text.replace("0.9,-2", "0.9,($2.00)").replace("0.1,-2", "0.1,2-") + "Total,,,5,3,\n"
    assert solve(text)["optimal_value"] == pytest.approx(MACHINE_VALUE)


def test_months_as_excel_shows_them(solve):
    def log(times):
        rows = [f"{time},{state},go,1" for state, time in enumerate(times.split())]
        return solve("\n".join(["time,state,action,reward", *rows]))

    assert log("Nov-23 Dec-23 Jan-24 Mar-24 Apr-24")["states"] == ["0", "1", "3"]
    assert "a day with no year" in log("Jul-17 Jul-24 Jul-31 Aug-07")["refused"]


def test_a_model_under_other_names(solve):
    text, columns = MACHINE.replace(HEADER, "from,do,to,chance,gain"), HEADER.split(",")
    names = dict(zip(columns, ["from", "do", "to", "chance", "gain"], strict=True))
    pairs = [f"{role}={name}" for role, name in names.items()]
    assert solve(text, "--columns", ",".join(pairs))["values"][0] == pytest.approx(MACHINE_VALUE)
    for source in ("table.csv", pd.read_csv("table.csv")):
        assert madqn.solve(source, 0.9, columns=names).values[0] == pytest.approx(MACHINE_VALUE)
    del pairs[3]
    assert "no column probability" in solve(text, "--columns", ",".join(pairs))["refused"]


@pytest.mark.parametrize("header", ["s,a,r,sp", "s,a,r,s'", "obs,action,rewards,next_obs"])
def test_samples_with_no_time(solve, header):
    rows = ["x,go,1,x", "y,go,0,x", "x,go,1,y", "y,stay,0,y"] * 10
    answer = solve("\n".join([header, *rows]))
    by_hand = np.linalg.solve(np.eye(2) - 0.9 * np.array([[0.5, 0.5], [1, 0]]), [1, 0])
    assert (answer["policy"], answer["values"]) == (["go", "go"], pytest.approx(by_hand))


def test_a_log_from_python(solve):
    expected = solve(SHORT_LOG, "--action-costs", "call=0.3")
    for source in ("table.csv", Path("table.csv"), pd.read_csv("table.csv")):
        found = madqn.solve(source, 0.9, action_costs={"call": 0.3})
        assert (list(found.policy), list(found.values)) == (expected["policy"], expected["values"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.text('ab ,;"#\né€', max_size=8), min_size=1, max_size=6),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(",;\t"),
)
def test_no_note_changes_the_answer(tmp_path_factory, notes, encoding, separator):
    path = tmp_path_factory.mktemp("notes") / "chain.csv"
    rows = [(at, "go", at + 1, 1, 1, note) for at, note in enumerate(notes)]
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows([[*HEADER.split(","), "note"], *rows])
    assert madqn.solve(str(path), 0.5).values[0] == pytest.approx(2 - 0.5 ** (len(notes) - 1))


def test_labels_in_another_code_page_stay_distinct(solve):
    text = MACHINE.replace("worn", "ť").replace("broken", "Ť")
    assert solve(text.encode("cp1250"))["optimal_value"] == pytest.approx(MACHINE_VALUE)
