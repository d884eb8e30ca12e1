"""Starting from stored transitions, and learning from them alone."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from gymnasium import spaces
from test_vectors import PLACES, QUICK
from toys import Chain, Corridor, assert_same_learning

import madqn

NAMES = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
SMALL = {"hidden": (16, 16), "compile": "off"}


@pytest.fixture(autouse=True)
def _few_updates(monkeypatch, request):
    if "slow" not in request.keywords:
        monkeypatch.setattr("madqn.agents.pretraining._UPDATES", (300, 300))
        monkeypatch.setattr("madqn.agents.pretraining._ROUNDS", 2)


def collected(env, steps, choose=None):
    rows, (seen, _) = [], env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        action = env.action_space.sample() if choose is None else choose(seen)
        there, reward, terminated, truncated, _ = env.step(action)
        rows.append((seen, action, reward, there, terminated, truncated))
        seen = env.reset()[0] if terminated or truncated else there
    return dict(zip(NAMES, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("algo", ["q", "maql", "madqn"])
def test_data_alone_give_a_good_policy(algo):
    data = collected(gymnasium.make("madqn/Windy-v0", size=4), 3_000)
    found = madqn.train("windy", env_kwargs={"size": 4}, algo=algo, data=data, steps=0).evaluate()
    assert found["steps"] == [0] and found["score"][0] > 0.95


def test_the_environment_is_not_called_and_need_not_be_given(tmp_path):
    class Untouchable(Chain):
        step = None

    data = collected(Chain(3), 20)
    with_env = madqn.train(Untouchable(3), algo="maql", data=data, steps=0, gamma=0.5)
    without = madqn.train(algo="maql", data=data, steps=0, gamma=0.5, out=tmp_path)
    assert_same_learning(with_env, madqn.load(tmp_path))
    assert without.q_values()[0, 2] == pytest.approx([2, 2], abs=0.01)
    assert without.evaluate(env=gymnasium.wrappers.TimeLimit(Chain(3), 4))["return"] == [4]


@pytest.mark.parametrize("algo", ["q", "maql", "dqn", "madqn"])
def test_the_policy_keeps_to_actions_that_the_data_support(algo):
    """Action 0 costs 1. Action 1 was never tried, and action 2 once, with luck."""
    actions = np.append(np.zeros(99, int), 2)
    data = dict(zip(NAMES, (0 * actions, actions, 3 * actions - 1, 0 * actions), strict=False))
    run = madqn.train(Chain(actions=3), algo=algo, data=data, steps=0, gamma=0.5, tau=1, **SMALL)
    assert run.act(0) == 0 and run.q_values()[0, 0, 0] == pytest.approx(-2, abs=0.3)


@pytest.mark.parametrize("algo", ["dqn", "madqn"])
def test_so_it_does_for_vectors(algo):
    """Going right costs 1 a step. Nothing is known of going left, which would seem free."""
    data = collected(Corridor(), 300, lambda seen: 1)
    run = madqn.train(Corridor, algo=algo, data=data, steps=0, tau=0.3, **QUICK)
    assert [run.act(place) for place in PLACES] == [1] * 9
    assert run.q_values(PLACES)[0, 0, 1] == pytest.approx(-(1 - 0.9**9) / 0.1, abs=1)


def test_steps_are_counted_after_the_data_and_a_run_resumes_exactly(tmp_path):
    given = {
        "algo": "maql",
        "data": collected(gymnasium.make("madqn/Gridworld-v0"), 400),
        "seeds": 2,
    }
    whole = madqn.train("gridworld", steps=60, eval_every=20, **given)
    assert whole.metrics.step.tolist() == [20, 20, 40, 40, 60, 60]
    assert whole.trainer.learner.experience.visitation.visits.sum() == 2 * 460
    madqn.train("gridworld", steps=25, out=tmp_path, **given)
    assert_same_learning(madqn.train(resume=tmp_path, steps=60), whole)


def test_every_form_gives_the_same_run(tmp_path, cli):
    data = collected(gymnasium.make("CartPole-v1"), 40)
    data |= {name: data[name].astype(float) for name in ("observation", "next_observation")}
    nested = pd.DataFrame({name: list(column) for name, column in data.items()})
    wide = nested.drop(columns=["observation", "next_observation"])
    for name, stem in (("observation", "obs"), ("next_observation", "next_obs")):
        wide[[f"{stem}_{at}" for at in range(4)]] = data[name]
    np.savez(tmp_path / "data.npz", **data)
    nested.to_parquet(tmp_path / "data.parquet")
    wide.to_csv(tmp_path / "wide.csv", sep=";", decimal=",", index=False)
    nested.map(lambda cell: cell.tolist() if hasattr(cell, "shape") else cell).to_csv(
        tmp_path / "text.csv"
    )
    plural = dict(
        zip(
            ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts"),
            data.values(),
            strict=True,
        )
    )

    def stored(source):
        replay = madqn.train(
            "CartPole-v1", data=source, steps=1, eval_episodes=0, **given
        ).trainer.learner.experience.replay
        return [column[0, :39].tolist() for column in replay]

    given = {"algo": "dqn", "hidden": 2, "learning_starts": 999, "batch_size": 1, "compile": "off"}
    expected = stored(data)
    assert expected[0] == data["observation"][:39, None].tolist()
    files = [tmp_path / name for name in ("data.npz", "data.parquet", "wide.csv", "text.csv")]
    for source in (nested, wide, plural, *files):
        assert stored(source) == expected
    assert cli("train", "--data", "wide.csv", "--steps", 0, "--algo", "dqn", "--hidden", 2)[0] == 0


def test_a_minari_dataset(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = EpisodeBuffer(
        observations=(np.array([0, 1, 2]), np.array([1, 1, 0])),
        actions=np.array([1, 0]),
        rewards=[1.0, 4.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    seen = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])
    with pytest.warns(UserWarning, match="None|not specified"):
        dataset = minari.create_dataset_from_buffers(
            "toy-v0",
            [episode],
            observation_space=seen,
            action_space=spaces.Discrete(2),
            data_format="arrow",
        )
    for source in (dataset, "toy-v0"):
        run = madqn.train(data=source, steps=0, algo="maql", gamma=0.5)
        assert run.q_values([(0, 1)])[0, 0, 1] == pytest.approx(3)


@pytest.mark.parametrize(
    ("env", "first", "second"),
    [("gridworld", "q", "maql"), ("circular", "qwi", "ma-qwi"), ("rested-3", "qgi", "ma-qgi")],
)
def test_another_run_is_data(env, first, second, tmp_path):
    earlier = madqn.train(env, algo=first, epsilon=1, steps=1_000, seeds=3, out=tmp_path)
    runs = [madqn.train(env, algo=second, data=data, steps=0) for data in (earlier, tmp_path)]
    assert_same_learning(*runs)
    visits = [run.trainer.learner.experience.visitation.visits.sum(0) for run in (earlier, runs[0])]
    assert visits[0].equal(visits[1]) and runs[0].evaluate()["score"][0] > 0.9


def test_plain_indices_are_learned_from_data():
    earlier = madqn.train("circular", algo="qwi", steps=3_000)
    assert (
        madqn.train("circular", algo="qwi", data=earlier, steps=0).evaluate()["index_error"][0]
        < 0.1
    )


def test_labels_are_those_of_the_problem():
    rows = [("new", "run", 10, "worn"), ("worn", "service", -2, "new")]
    run = madqn.train(
        ROOT / "examples/machine.csv",
        algo="maql",
        gamma=0.5,
        steps=0,
        data=pd.DataFrame(rows, columns=NAMES[:4]),
    )
    assert run.q_values()[0, 0, 0] == pytest.approx((10 - 1) / 0.75, abs=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": [0, 2, 0]}, "row 1: The action is wrong"),
        ({"reward": [0, 0, np.nan]}, "row 2: The reward is wrong"),
        ({"observation": [0.5, 0, 0]}, "row 0: The observation is wrong"),
        ({"terminated": [0, 2, 0]}, "row 1: The terminated is wrong"),
        ({"reward": [0, 0]}, "reward has 2"),
        ({"termnated": [0, 0, 0]}, "Did you mean terminated"),
        ({"reward": None}, "reward needs one entry a row"),
    ],
)
def test_malformed_data_are_refused_by_row(change, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.train(Chain(), data=dict.fromkeys(NAMES[:4], (0, 0, 0)) | change, steps=0)


def test_a_file_is_refused_by_line(tmp_path):
    (tmp_path / "data.csv").write_text(
        "observation,action,reward,next_observation\n0,0,1,0\n\n0,7,1,0\n"
    )
    with pytest.raises(madqn.InputError, match=r"data\.csv, line 4: The action is wrong"):
        madqn.train(Chain(), data=tmp_path / "data.csv", steps=0)
    with pytest.raises(madqn.InputError, match="Give data"):
        madqn.train(Chain(), steps=0)


def test_an_agent_and_a_sweep_start_from_data():
    data = collected(gymnasium.make("madqn/Gridworld-v0"), 2_000)
    agent = madqn.Agent(spaces.Discrete(24), spaces.Discrete(4), algo="maql", gamma=0.9, data=data)
    assert agent.steps == 0 and agent.run.evaluate(env="gridworld")["score"][0] > 0.9
    spec = {
        "env": "gridworld",
        "algo": "maql",
        "steps": 0,
        "data": data,
        "grid": {"tolerance": [0.01]},
    }
    assert madqn.sweep(spec, workers=0).summary["winner"]["iqm"]["value"] > 0.9


@pytest.mark.slow
def test_cartpole_from_5_000_random_transitions():
    data = collected(gymnasium.make("CartPole-v1"), 5_000)
    run = madqn.train("CartPole-v1", data=data, steps=0, eval_episodes=2, seeds=3)
    assert np.mean(run.evaluate()["return"]) >= 450


@pytest.mark.parametrize(
    ("kind", "space"), [(int, spaces.Discrete(6, start=20)), (float, spaces.Box)]
)
def test_floats_are_measurements_even_where_they_are_whole(kind, space, tmp_path):
    log = pd.DataFrame([(kind(20), 1, 0, kind(25)), (kind(25), 2, 1, kind(20))], columns=NAMES[:4])
    log.to_csv(tmp_path / "log.csv", index=False)
    for source in (log, tmp_path / "log.csv"):
        problem = madqn.train(data=source, algo="dqn", hidden=2).trainer.problem
        assert space in (problem.observations.space, type(problem.observations.space))
        assert problem.actions.space == spaces.Discrete(2, start=1)
