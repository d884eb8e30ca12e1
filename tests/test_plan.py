import itertools
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from madqn.cli.main import main
from madqn.core.errors import InputError
from madqn.offline import posterior
from madqn.offline.events import Events
from madqn.offline.gains import q_values
from madqn.offline.logs import read_log
from madqn.offline.options import LogOptions, PlanOptions
from madqn.offline.plan import make_plan, plan
from madqn.offline.prior import Prior
from madqn.offline.rewards import estimate_rewards
from madqn.offline.slips import refuse_slips

CALLS = Path(__file__).parents[1] / "examples" / "calls.csv"
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def generate(family="ladder", arms=2_000, periods=12, policy="random", seed=200):
    rng = np.random.default_rng(seed)
    P = synthetic.FAMILIES[family](rng, arms, 2)
    return P, undecided(synthetic.simulate(P, periods, arms // 20, rng, policy))


def undecided(log):
    """Leave the last period to be planned, so that its states are the ones to judge by."""
    return log.assign(action=log.action.mask(log.time == log.time.max()))


def true_indices(P, table, gamma=0.95):
    """Closed form for two states that pay 0 and 1: the one with less effect rests first."""
    good = P[table.arm, :, :, 1]
    each, state = np.arange(len(table)), table.state.to_numpy()
    effect = good[..., 1] - good[..., 0]
    other_acts = (effect[each, 1 - state] > effect[each, state]).astype(int)
    slope = good[each, 1, other_acts] - good[each, 0, other_acts]
    return gamma * effect[each, state] / (1 - gamma * slope)


@pytest.fixture
def hasty(monkeypatch):
    """For tests of everything but the estimates."""
    monkeypatch.setattr(posterior, "_WARM_UP", 10)
    monkeypatch.setattr(posterior, "_LEARNING_DRAWS", 20)
    return {"draws": 20}


def check_honesty(P, table, budget):
    truth = true_indices(P, table)
    assert table["index"][:budget].mean() == pytest.approx(truth[:budget].mean(), rel=0.25)
    assert 0.85 <= ((table.index_low <= truth) & (truth <= table.index_high)).mean() <= 0.97
    best = truth >= np.sort(truth)[-budget]
    assert table.probability.sum() == pytest.approx(budget)
    assert table.probability[: 2 * budget].mean() == pytest.approx(
        best[: 2 * budget].mean(), abs=0.1
    )
    return truth


def test_claims_are_honest_and_beat_the_rule_by_state():
    P, log = generate()
    table = plan(log, 100, draws=200)
    assert list(table.columns[:7]) == [
        "arm",
        "state",
        "action",
        "index",
        "index_low",
        "index_high",
        "probability",
    ]
    assert table.action.tolist() == [1] * 100 + [0] * 1900
    assert table["index"].is_monotonic_decreasing
    assert table.times_acted.sum() == 1_100 and (table.transitions == 11).all()
    truth = check_honesty(P, table, 100)
    assert truth[:100].mean() > 1.1 * truth[table.state == 0].mean()


def test_arms_beyond_the_learning_sample_are_judged_like_those_in_it(monkeypatch):
    halves = np.arange(1_000), np.arange(1_000, 2_000)
    monkeypatch.setattr(posterior, "_split", lambda *_: halves)
    _, log = generate(arms=1_000)
    twins = log.assign(arm=log.arm + 1_000)
    monkeypatch.setattr("madqn.offline.plan._ties", lambda *_: np.arange(2_000))
    table = plan(pd.concat([log, twins]), 100, draws=200).set_index("arm").sort_index()
    for column in ("index", "index_low", "index_high"):
        learned, followed = (table[column].to_numpy()[half] for half in halves)
        assert followed.mean() == pytest.approx(learned.mean(), abs=0.01)
        assert np.corrcoef(learned, followed)[0, 1] > (0.95 if column == "index" else 0.7)


def test_actions_that_went_to_the_worst_arms_are_still_seen_to_help():
    rng = np.random.default_rng(201)
    good = rng.beta(1, 1, (2_000, 1, 1)) * 0.7 + np.array([[0.0, 0.12], [0.1, 0.2]])
    P = np.stack([1 - good, good], -1)
    log = undecided(synthetic.simulate(P, 12, 100, rng, "worst arms"))
    after = log.assign(next=log.groupby("arm").state.shift(-1)).groupby(["state", "action"]).next
    assert (after.mean().unstack().diff(axis=1)[1] < 0).all()  # As the raw frequencies have it.
    table = plan(log, 100, draws=200)
    assert (table["index"][:100] > 0).all()
    acted = table[table.times_acted > 0]
    assert acted["index"].mean() == pytest.approx(true_indices(P, acted).mean(), rel=0.25)


def test_long_records_outweigh_the_prior():
    rng = np.random.default_rng(0)
    P = synthetic.ordered(rng, 6, 2)
    table = plan(undecided(synthetic.simulate(P, 4_000, 3, rng)), 2, draws=200)
    np.testing.assert_allclose(table["index"], true_indices(P, table), atol=0.07)


def test_features_rank_new_arms():
    rng = np.random.default_rng(0)
    responds = np.arange(600) % 2
    good = np.array([[0.2], [0.6]]) + 0.35 * responds[:, None, None] * np.array([0, 1])
    log = synthetic.simulate(np.stack([1 - good, good], -1), 8, 100, rng)
    log["group"] = np.array(["deaf", "keen"])[responds[log.arm]]
    new = pd.DataFrame({"arm": [-1, -2], "time": 7, "state": 0, "group": ["keen", "deaf"]})
    index = plan(pd.concat([log, new]), 10, features="group", draws=100).set_index("arm")["index"]
    assert index[-1] == pytest.approx(0.95 * 0.35 / (1 - 0.95 * 0.4), abs=0.15)
    assert index[-2] == pytest.approx(0, abs=0.15)


def test_worn_engines_come_first_and_a_repair_is_known_where_never_tried():
    rng, state, rows = np.random.default_rng(0), np.arange(60) % 10, []
    for month in range(40):
        replace = (state > 12) & (rng.random(60) < (state - 12) / 30)
        rows.append(
            pd.DataFrame({"arm": range(60), "time": month, "state": state, "action": replace})
        )
        state = np.where(replace, 0, state + rng.choice(3, 60, p=[0.35, 0.6, 0.05]))
    options = PlanOptions(budget=60, state_values=-0.1, action_costs={True: 8}, draws=60)
    found = make_plan(pd.concat(rows), options)
    kept, renewed = (found.table[found.table.pending_action == done] for done in (False, True))
    assert kept.state.corr(kept["index"], method="spearman") > 0.95
    assert len(renewed) and (renewed["index"] < kept["index"].median()).all()
    assert (found.dynamics[:12, 1, 0] > 0.85).all()
    assert 0 < found.chosen < 60 and "is left" in found.cautions[-1]
    assert found.table.action.tolist() == (found.table["index"] > 0).tolist()


def test_three_actions_go_by_gain_for_their_cost():
    good = np.broadcast_to([[0.1, 0.4, 0.7], [0.8, 0.8, 0.8]], (500, 2, 3))
    log = synthetic.simulate(np.stack([1 - good, good], -1), 12, 200, np.random.default_rng(0))
    log["action"] = np.array(["rest", "call", "visit"])[log.action]
    for visit, expected in ((5, "call"), (1.2, "visit")):
        table = plan(log, 36, budget_costs={"rest": 0, "call": 1, "visit": visit}, draws=60)
        chosen = table[table.action != "rest"]
        assert (set(chosen.action), set(chosen.state)) == ({expected}, {0})
        assert len(chosen) == (36 if expected == "call" else 30)


def test_q_values_against_every_policy():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(3), (20, 3, 3)), rng.normal(size=(20, 3, 3))
    states = np.arange(3)
    values = [
        np.linalg.solve(np.eye(3) - 0.9 * P[:, states, policy], R[:, states, policy, None])[..., 0]
        for policy in itertools.product(range(3), repeat=3)
    ]
    np.testing.assert_allclose(q_values(P, R, 0.9).max(-1), np.max(values, 0))


def test_the_gradient_in_the_coefficients_is_that_of_the_likelihood():
    events, rng = Events.count(read_log(CALLS, LogOptions())), np.random.default_rng(0)
    prior = Prior(events, np.arange(3.0), 0)
    prior.respond_like(rng.uniform(0.1, 1, len(events.row)))
    arms = posterior._Arms(prior, np.arange(50), np.zeros((50, 0)), rng)

    def likelihood(at):
        return (
            arms.counts * np.log(events.chances(arms.logits(prior.table(at))), dtype=float)
        ).sum()

    point, direction = rng.normal(0, 0.2, (2, len(prior.mean)))
    gradient = prior.gradient(point, arms.by_column(arms.surprise(prior.table(point))))
    slope = (likelihood(point + 0.01 * direction) - likelihood(point - 0.01 * direction)) / 0.02
    assert gradient @ direction == pytest.approx(slope, rel=1e-3)


def test_rewards_by_arm_are_learned_and_not_credited_to_the_action():
    rng = np.random.default_rng(0)
    P = synthetic.ladder(rng, 400, 2)
    frame = synthetic.simulate(P, 30, 40, rng, "leaning")
    size = 1 + 2 * synthetic.first_states(P)[:, 0]
    noise = rng.normal(0, 0.3, len(frame))
    frame["reward"] = size[frame.arm] * frame.state - 0.2 * frame.action + noise
    log = read_log(frame, LogOptions())
    rewards = estimate_rewards(log, Events.count(log), LogOptions())
    chances = np.ones((len(rewards.events.row), 400))
    R = np.mean([rewards.draw(chances, np.arange(400), np.zeros(4), rng) for _ in range(50)], 0)
    assert abs(R[:, 1, 0] - size).mean() < 0.4 * abs(size.mean() - size).mean()
    assert (R[..., 1] - R[..., 0]).mean() == pytest.approx(-0.2, abs=0.04)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(-2, 2)), max_size=12),
    st.integers(1, 8),
    st.sampled_from([0, 1, 2.5, 99]),
)
def test_tiny_logs_get_a_finite_plan_within_the_budget(hasty, rows, periods, budget):
    frame = pd.DataFrame([(0, 0, 0), (0, 1, 0), *rows], columns=["state", "action", "reward"])
    frame = frame.assign(arm=frame.index // periods, time=frame.index % periods, next_state=0)
    table = plan(frame, budget, **hasty)
    assert np.isfinite(table[["index", "index_low", "index_high"]]).all(axis=None)
    assert table.probability.between(0, 1).all() and (table.action != 0).sum() <= budget
    assert sorted(table.arm) == sorted(set(frame.arm))


def test_ties_are_shown_and_broken_by_the_seed(hasty):
    rows = [(arm, time, time % 2, time == 0, time % 2) for arm in range(40) for time in range(3)]
    log = pd.DataFrame(rows, columns=["arm", "time", "state", "action", "reward"])
    first, again, other = (plan(log, 10, seed=seed, spend_all=True, **hasty) for seed in (0, 0, 1))
    assert (first.tied == 40).all() and first["index"].nunique() == 1
    np.testing.assert_allclose(first.probability, 0.25)
    assert first.equals(again) and set(first.arm[:10]) != set(other.arm[:10])


def test_excluded_and_resting_arms_get_no_action(hasty):
    log = pd.read_csv(CALLS)
    resting = set(log.arm[(log.action == "call") & (log.time >= "2025-03-17")])
    table = plan(log, 1_000, rest=2, exclude=["P001"], spend_all=True, **hasty)
    assert set(table.arm[table.action == "none"]) == resting | {"P001"}
    assert (table.probability == (table.note == "")).all()


def test_the_form_of_a_log_changes_nothing(tmp_path, hasty):
    log = pd.read_csv(CALLS)
    messy = pd.concat([log, log[:50]]).sample(frac=1, random_state=0).rename(columns=str.title)
    messy.to_parquet(tmp_path / "log.parquet")
    messy["Time"] = pd.to_datetime(messy.Time).dt.strftime("%d.%m.%Y")
    (tmp_path / "log.csv").write_text("Calls\n\n" + messy.to_csv(sep=";", decimal=",", index=False))
    expected = plan(log, 30, **hasty).drop(columns="last_seen")
    values = {"state_values": "lapsed=0,patchy=0.5,regular=1"}
    for source, more in ((tmp_path / "log.parquet", {}), (tmp_path / "log.csv", values)):
        pd.testing.assert_frame_equal(plan(source, 30, **more, **hasty)[expected.columns], expected)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"budget": -1}, "budget=-1"),
        ({}, {"gamma": 1}, "gamma=1"),
        ({}, {"feature": "age"}, "Did you mean features"),
        ({}, {"exclude": "P0001"}, "no arm 'P0001'. Did you mean P001"),
        ({}, {"state_values": "lapsed=0"}, "needs a number for the state 'patchy'"),
        ({}, {"state_values": 1}, "states that are numbers"),
        ({}, {"budget_costs": "call=0"}, "above 0"),
        ({}, {"features": "arm"}, "300 different labels"),
        ({"action": "none"}, {}, "fewer than two actions"),
        ({"action": lambda log: log.index % 2 + 1}, {}, "--passive"),
        ({"arm": lambda log: log.index}, {}, "no transition"),
        ({"state": lambda log: log.index}, {}, "different states"),
        ({"reward": np.nan}, {}, "--state-values lapsed="),
    ],
)
def test_mistakes_are_named(change, options, message):
    with pytest.raises(InputError, match=message):
        plan(pd.read_csv(CALLS).assign(**change), **{"budget": 5} | options)


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.assign(reward=np.random.default_rng(0).lognormal(0, 1.5, len(log))),
        lambda log: log.assign(reward=np.where(log.index % 700, 0, 500)),
        lambda log: log.replace({"P001": "ab", "P002": "aB"}),
        lambda log: log.drop(index=log.index[log.arm == "P001"][1:]).assign(
            state=lambda log: log.state.mask(log.arm == "P001", "dead"),
            reward=lambda log: log.reward.mask(log.arm == "P001", -100),
        ),
    ],
    ids=["heavy tails", "rare sales", "two arms", "one death"],
)
def test_what_is_rare_for_a_reason_is_no_slip(change):
    refuse_slips(read_log(change(pd.read_csv(CALLS)), LogOptions()))


def test_outliers_can_be_kept(hasty):
    log = pd.read_csv(CALLS)
    log.loc[5, "arm"] = "p006"
    assert len(plan(log, 5, keep_outliers=True, **hasty)) == 301


def test_a_step_that_a_long_scale_has_only_just_reached_is_not_absorbing():
    rows = [(0, time, time, 0) for time in range(8)] + [(1, 0, 0, 1), (1, 1, -1, 0)]
    log = read_log(pd.DataFrame(rows, columns=["arm", "time", "state", "action"]), LogOptions())
    assert Events.count(log).absorbing.tolist() == [True] + [False] * 8


def test_actions_still_count_where_states_never_change_but_rewards_do(hasty):
    rng = np.random.default_rng(0)
    time, arm = np.indices((10, 60)).reshape(2, -1)
    log = pd.DataFrame(
        {"arm": arm, "time": time, "state": arm % 2, "action": rng.random(600) < 0.3}
    )
    table = plan(log.assign(reward=log.state * log.action + rng.normal(0, 0.1, 600)), 30, **hasty)
    np.testing.assert_allclose(table["index"], table.state, atol=0.1)


def test_a_programme_with_no_controls_is_pointed_out(hasty):
    log = generate(arms=100)[1].assign(action=lambda log: log.time >= 6)
    assert "from when it was taken" in " ".join(
        make_plan(log, PlanOptions(budget=5, **hasty)).cautions
    )


def test_labels_stay_text_in_files_and_on_the_page(tmp_path, capsys, hasty):
    log = pd.read_csv(CALLS).replace({"P001": "=1+1", "P002": "007", "lapsed": "<b>x</b>"})
    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "gone.csv").write_text("Arm\n007\n")
    words = ["plan", tmp_path / "log.csv", "--budget", 30, "--draws", 20]
    words += ["--exclude-file", tmp_path / "gone.csv", "--report", tmp_path / "page.html"]
    for name in ("plan.csv", "plan.xlsx"):
        main([*map(str, words), "--out", str(tmp_path / name)])
    assert "Act on 30 of 300 arms" in capsys.readouterr().out
    saved = pd.read_csv(tmp_path / "plan.csv", dtype=str)
    assert "'=1+1" in set(saved.arm) and saved.iloc[-1][["arm", "note"]].tolist() == [
        "007",
        "excluded",
    ]
    with zipfile.ZipFile(tmp_path / "plan.xlsx") as book:
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")
        assert b"<t>007</t>" in book.read("xl/sharedStrings.xml")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;b&gt;x" in page and "<b>x" not in page and "the next period is missing" in page


def test_the_log_is_never_overwritten(tmp_path, capsys):
    log = tmp_path / "log.csv"
    log.write_bytes(CALLS.read_bytes())
    (tmp_path / "same.csv").hardlink_to(log)
    for flag, name in itertools.product(("--out", "--report"), ("log.csv", "same.csv")):
        with pytest.raises(SystemExit, match="2"):
            main(["plan", str(log), "--budget", "3", flag, str(tmp_path / name)])
        assert "would overwrite" in capsys.readouterr().err
    assert log.read_bytes() == CALLS.read_bytes()


def test_planning_needs_no_torch():
    code = "import sys, madqn.reports.plan_page, madqn.cli.plan; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
