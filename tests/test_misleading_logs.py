"""Logs that invite a wrong plan, each with an answer known from how it was made."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import madqn

CALLS = Path(__file__).parents[1] / "examples" / "calls.csv"
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def as_log(states, actions):
    """From [periods, arms]. A state pays its number, and periods with no actions are left open."""
    time, arm = np.indices(np.shape(states)).reshape(2, -1)
    log = pd.DataFrame({"arm": arm, "time": time, "state": np.ravel(states)})
    return log.assign(action=pd.Series(np.ravel(actions)), reward=log.state)


def record(good, periods, pick, rng, season=lambda time: 0):
    """`good` [arms, states, actions] is the chance of state 1 next; `pick` sees the history."""
    arms = np.arange(len(good))
    usual = good[:, 0, 0] / (1 - good[:, 1, 0] + good[:, 0, 0])
    states, actions = [(rng.random(len(arms)) < usual).astype(int)], []
    for time in range(periods):
        actions.append(np.isin(arms, pick(time, states, actions)).astype(int))
        chance = good[arms, states[-1], actions[-1]] + season(time)
        states.append((rng.random(len(arms)) < chance).astype(int))
    return as_log(states, actions)


def at_random(arms, budget, rng, start=0):
    return lambda time, *_: rng.choice(arms, budget * (time >= start), replace=False)


def indices(good, states):
    """Whittle's, in closed form: of the two states, the one with less effect rests first."""
    arms, effect = np.arange(len(good)), good[..., 1] - good[..., 0]
    other_acts = (effect[arms, 1 - states] > effect[arms, states]).astype(int)
    slope = good[arms, 1, other_acts] - good[arms, 0, other_acts]
    return 0.95 * effect[arms, states] / (1 - 0.95 * slope)


def patients(rng):
    """A call helps the ill, of whom some die; rows stop after the one that says so."""
    P = np.array([[[1, 0, 0]] * 2, [[0.08, 0.72, 0.2], [0.04, 0.46, 0.5]], [[0, 0.3, 0.7]] * 2])
    states, actions = [rng.integers(1, 3, 400)], []
    for _ in range(8):
        actions.append(np.where(states[-1] > 0, rng.random(400) < 0.2, 0))
        below = P[states[-1], actions[-1]].cumsum(1)[:, :-1]
        states.append((below < rng.random((400, 1))).sum(1))
    log = as_log(states, actions)
    log = log[log.groupby("arm").state.shift() != 0]
    return log.assign(state=np.array(["dead", "ill", "well"])[log.state], reward=log.state / 2)


@pytest.mark.parametrize("form", ["rows stop", "rows go on", "next_state", "terminated"])
def test_the_dead_get_no_action_and_do_not_revive(form):
    log = patients(np.random.default_rng(0))
    dead = log[log.state == "dead"]
    following = log.groupby("arm").state.shift(-1)
    if form == "rows go on":
        later = [dead.assign(time=dead.time + step) for step in range(1, 9)]
        log = pd.concat([log, *later]).query("time <= 8")
    elif form == "next_state":
        log = log.assign(next_state=following).query("state != 'dead'")
    elif form == "terminated":
        log = log.assign(terminated=following == "dead").query("state != 'dead'")
    table = madqn.plan(log, 40, draws=40).set_index("arm")
    assert (table.action[dead.arm] == 0).all()
    assert table.state[table.action == 1].tolist() == ["ill"] * 40
    # The true model gives a call to the ill an index of 0.82.
    assert table["index"][:40].mean() == pytest.approx(0.82, rel=0.35)


@pytest.mark.parametrize("seed", [2, 3])
def test_a_placebo_gains_nothing_where_the_state_is_a_quartile_of_the_reward(seed):
    rng = np.random.default_rng(seed)
    level = rng.normal(0, 1, 200) + rng.normal(0, 0.1, (12, 200))
    quartile = np.searchsorted(np.quantile(level, [0.25, 0.5, 0.75]), level)
    log = as_log(quartile, (rng.random((11, 200)) < 0.1).astype(int)).assign(reward=level.ravel())
    # The quartiles are 0.8 apart in every period, and arms keep to theirs for many.
    assert madqn.plan(log, 20, draws=60)["index"][:20].mean() < 0.6


def outreach(rng, arms=200):
    """A call closes 60% of the way to certainty for some people, and 5% for the others."""
    alone = rng.uniform([0.05, 0.6], [0.3, 0.92], (arms, 2))
    closed = np.where(rng.random((arms, 1)) < 0.3, 0.6, 0.05)
    return np.stack([alone, alone + closed * (1 - alone)], -1)


@pytest.mark.slow
def test_a_log_made_by_following_the_plans_gives_calibrated_ones(cli):
    excess, covered = [], []
    for seed in range(100, 104):
        rng = np.random.default_rng(seed)
        good = outreach(rng)

        def follow(time, states, actions, rng=rng):
            if time < 6:
                return rng.choice(200, 20, replace=False)
            return madqn.plan(as_log(states, actions), 20, draws=20, seed=time).arm[:20]

        record(good, 30, follow, rng).to_csv("log.csv", index=False)
        _, out, _ = cli("plan", "log.csv", "--budget", 20, "--out", "plan.csv")
        claimed = float(re.search(r"best rule by state +(\S+)", out)[1])
        table = pd.read_csv("plan.csv").sort_values("arm")
        truth = indices(good, table.state.to_numpy())
        excess.append(
            claimed - truth[table.action == 1].sum() + 20 * truth[table.state == 0].mean()
        )
        covered.append(((table.index_low <= truth) & (truth <= table.index_high)).mean())
    assert abs(np.mean(excess)) < 3 and np.mean(covered) > 0.87


def test_picking_those_with_a_bad_record_does_not_make_a_placebo_work():
    rng = np.random.default_rng(100)
    good = outreach(rng, 1_500)[..., [0, 0]]

    def unlucky(time, states, _):
        return np.argsort(np.mean(states, 0) + 0.01 * rng.random(1_500))[: 150 * (time > 5)]

    table = madqn.plan(record(good, 12, unlucky, rng), 150, draws=60)
    assert table["index"][table.times_acted > 0].mean() < 0.08


@pytest.mark.parametrize("shape", ["step", "ramp", "reward"])
def test_a_season_is_not_credited_to_a_placebo(shape):
    rng = np.random.default_rng(100)
    good = rng.uniform([0.1, 0.45], [0.3, 0.65], (600, 2))[..., None].repeat(2, -1)
    season = {"step": lambda t: 0.3 * (t >= 8), "ramp": lambda t: t / 45, "reward": lambda t: 0}
    log = record(good, 16, at_random(600, 120, rng, start=8), rng, season[shape])
    if shape == "reward":
        log["reward"] += 0.5 * (log.time >= 8) + rng.normal(0, 0.3, len(log))
    index = madqn.plan(log, 60, draws=60)["index"]
    assert abs(index.mean()) < 0.06 and index[:60].mean() < 0.25


def test_an_effect_is_measured_apart_from_a_season_that_hides_it():
    rng = np.random.default_rng(100)
    good = np.broadcast_to([[0.5, 0.7], [0.7, 0.9]], (600, 2, 2))
    log = record(good, 16, at_random(600, 120, rng, start=8), rng, lambda time: -0.3 * (time >= 8))
    table = madqn.plan(log, 60, draws=60)
    assert table["index"].mean() == pytest.approx(0.95 * 0.2 / (1 - 0.95 * 0.2), abs=0.05)


def test_a_plan_starts_from_what_the_last_action_leads_to():
    rng = np.random.default_rng(0)
    good = np.broadcast_to([[0.1, 0.9], [0.8, 0.8]], (200, 2, 2))
    log = record(good, 10, at_random(200, 40, rng), rng).dropna()
    table = madqn.plan(log, 30, draws=60).set_index("arm").sort_index()
    last = log[log.time == 9].set_index("arm")
    assert not ((table.action == 1) & (last.action == 1)).any()
    needy = 1 - good[0, last.state, last.action.astype(int)]
    expected = needy * indices(good, np.zeros(200, int))
    assert abs(table["index"] - expected).mean() < 0.15 * expected.mean()


@pytest.mark.parametrize("change", ["late", "next year", "weekdays", "open period"])
def test_those_just_called_rest_however_the_last_rows_are_dated(change):
    log = pd.read_csv(CALLS, parse_dates=["time"])
    last = log[log.time == log.time.max()]
    if change == "weekdays":
        log["time"] += pd.to_timedelta(log.arm.str[1:].astype(int) % 5, "D")
    elif change == "open period":
        log = pd.concat([log, last.assign(time=last.time + pd.Timedelta(days=7), action=None)])
    else:
        row = last.index[last.action == "call"][0]
        log.loc[row, "time"] += pd.Timedelta(days=4 if change == "late" else 365)
    table = madqn.plan(log, 30, rest=1, draws=20)
    assert set(table.arm[table.note == "resting"]) == set(last.arm[last.action == "call"])


@pytest.mark.parametrize(
    ("column", "slip"),
    [
        ("reward", 999),
        ("reward", -99),
        ("arm", "p005"),
        ("arm", "P5"),
        ("state", "regulr"),
        ("state", "?"),
        ("action", "cal"),
    ],
)
def test_a_slip_is_refused_with_its_line(cli, column, slip):
    log = pd.read_csv(CALLS)
    row = log.index[log.arm == "P005"][5]
    log.loc[row, column] = slip
    log.to_csv("log.csv", index=False)
    status, _, err = cli("plan", "log.csv", "--budget", 30, "--exclude", "P005", "--draws", 20)
    assert status == 2 and re.search(rf"line {row + 2}: the {column} '?{re.escape(str(slip))}", err)


@pytest.mark.parametrize(("distinct", "periods"), [(100, 10), (150, 40)])
def test_measurements_as_states_are_refused_with_advice_that_works(distinct, periods):
    rng = np.random.default_rng(0)
    states = rng.permutation(np.resize(rng.random(distinct).round(6), 12 * periods))
    log = as_log(states.reshape(periods, 12), rng.integers(2, size=(periods, 12)))
    with pytest.raises(madqn.InputError, match=f"{distinct} different states.*Bin them") as refusal:
        madqn.plan(log, 3, draws=20)
    binned = eval(re.search(r"pd\.qcut.*\)", str(refusal.value))[0])
    assert len(madqn.plan(log.assign(state=binned), 3, draws=20)) == 12
