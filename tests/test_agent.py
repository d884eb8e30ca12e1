"""The user's own loop."""

import multiprocessing
import os
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from test_every_algorithm import CASES, SMALL
from toys import Chain, Corridor, assert_same_learning

import madqn
from madqn.problems.catalog import open_problem

TWO = spaces.Discrete(2)


def steps_of(run):
    """What the run saw, as an environment gives it."""
    problem, replay = run.trainer.problem, run.trainer.learner.experience.replay
    for step in zip(*(column[0, : run.config.steps].numpy() for column in replay), strict=True):
        if problem.episodic:
            yield [part[0] for part in step]
            continue
        first, count = problem.arms.first_states[problem.arms.types], problem.arms.count
        if problem.arms.coupling == "rested":  # Only the arm that was played is stored.
            step = [np.pad(part, (0, count - 1)) for part in step]
        yield step[0] - first, step[1], step[2], step[3] - first, False, False


@pytest.mark.parametrize("case", CASES)
def test_the_own_loop_learns_what_train_does_from_the_same_transitions(case, tmp_path):
    env, settings = CASES[case]
    settings = SMALL | settings | {"seeds": 1, "eval_episodes": 0}
    run = madqn.train(env, steps=90, **settings)
    agent = madqn.Agent(open_problem(env, {}), **settings)
    for number, step in enumerate(steps_of(run)):
        if run.trainer.problem.arms.coupling != "rested":
            assert np.array_equal(agent.act(step[0]), step[1])
        agent.observe(*step)
        if number == 50:
            agent.save(tmp_path)
            agent = madqn.Agent.load(tmp_path)
    seen = [[0.3], [0.8]] if env is Corridor else None
    assert np.array_equal(agent.q_values(seen), run.q_values(seen))


def test_it_learns_from_actions_that_it_did_not_advise_and_from_any_space():
    actions = spaces.MultiDiscrete([2, 3], start=[5, -1])
    agent = madqn.Agent(spaces.Tuple([TWO, TWO]), actions, gamma=0.5, algo="maql")
    actions.seed(0)
    for _ in range(40):
        taken = actions.sample()
        agent.observe((0, 1), taken, float(list(taken) == [6, 0]), (0, 1), False, False)
    assert agent.act((0, 1), greedy=True).tolist() == [6, 0]
    assert agent.q_values([(0, 1)]).max() == pytest.approx(2, abs=0.01) and agent.steps == 40


@pytest.mark.parametrize("space", [TWO, spaces.Box(0, 1, (1,))], ids=["numbered", "vectors"])
def test_a_mask_given_to_act_binds_the_choice_and_the_targets(space):
    agent = madqn.Agent(
        space, TWO, algo="dqn", gamma=0.5, dueling=False, n_step=1, lr=0.01, tau=1, hidden=8
    )
    seen = np.ones(space.shape, space.dtype)
    agent.act(seen, action_mask=[1, 0])
    agent.trainer.learner.state.online.layers[-1].bias[..., 1] = 100
    for _ in range(200):
        assert agent.act(seen, action_mask=[1, 0]) == 0
        agent.observe(seen, 0, 1.0, seen, False, False)
    assert agent.act(seen, greedy=True, action_mask=[1, 0]) == 0
    assert (
        agent.trainer.learner.q_here()[0, 0] < 10
    )  # Bootstrapping from action 1 gives 50 or more.


def test_a_jump_between_observations_ends_a_return():
    agent = madqn.Agent(spaces.Discrete(9), TWO, algo="dqn")
    for here, there in ((0, 1), (1, 2), (5, 6)):
        agent.observe(here, 0, 0, there)
    assert agent.trainer.learner.experience.replay.truncated[0, :3, 0].tolist() == [0, 1, 0]


def observe_some(agent, steps):
    for step in steps:
        agent.observe(step % 3, step % 2, step / 7, (step + 1) % 3, step % 10 == 9, False)


def observe_and_die(folder, every):
    agent = madqn.Agent(spaces.Discrete(3), TWO, out=folder, checkpoint_every=every, hidden=8)
    observe_some(agent, range(47))
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("every", [1e-3, 1e3])
def test_a_kill_loses_no_transition(every, tmp_path):
    process = multiprocessing.get_context("forkserver").Process(
        target=observe_and_die, args=(tmp_path, every)
    )
    process.start()
    process.join()
    with (tmp_path / "transitions.journal").open("ab") as journal:
        journal.write(b"half a record")
    assert madqn.load(tmp_path).evaluate(episodes=0)["steps"] == [47]
    agent, whole = madqn.Agent.load(tmp_path), madqn.Agent(spaces.Discrete(3), TWO, hidden=8)
    observe_some(agent, range(47, 65))
    observe_some(whole, range(65))
    assert_same_learning(madqn.Agent.load(tmp_path).run, whole.run)


def test_two_agents_never_write_over_each_other(tmp_path):
    def agent(**given):
        return madqn.Agent(spaces.Discrete(3), TWO, algo="q", **given)

    first = agent(out=tmp_path)
    observe_some(first, range(3))
    stale = madqn.Agent.load(tmp_path)
    with pytest.raises(madqn.InputError, match="Another run is using"):
        observe_some(stale, [3])
    observe_some(first, [3])
    first.close()
    for write in (
        lambda: observe_some(stale, [3]),
        lambda: agent().save(tmp_path),
        lambda: agent(out=tmp_path),
    ):
        with pytest.raises(madqn.InputError, match="already holds a run"):
            write()
    assert madqn.Agent.load(tmp_path).steps == 4


def test_an_agent_and_a_run_go_on_as_each_other(tmp_path):
    agent = madqn.Agent(spaces.Discrete(3), TWO, algo="maql", gamma=0.5, out=tmp_path)
    observe_some(agent, range(5))
    del agent
    with pytest.raises(madqn.InputError, match="has no environment"):
        madqn.train(resume=tmp_path, steps=9)
    env = gymnasium.wrappers.TimeLimit(Chain(3), 4)
    assert madqn.train(env, resume=tmp_path, steps=9).evaluate()["return"] == [4]
    agent = madqn.Agent.load(tmp_path)
    observe_some(agent, range(5))
    assert agent.steps == 14 and agent.run.evaluate(env=env)["return"] == [4]


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("circular", {"algo": "ma-qwi", "active": 1, "types": [0, 0, 0]}),
        ("rested-3", {"algo": "ma-qgi", "active": 1, "types": "aa"}),
    ],
)
def test_indices_from_spaces_alone(name, given):
    env = madqn.ArmsEnv(problem := open_problem(name, {}))
    given["types"] = list(given["types"])
    agent, (seen, _) = (
        madqn.Agent(env.observation_space, env.action_space, **given),
        env.reset(seed=0),
    )
    for _ in range(4_000):
        there, _, _, _, info = env.step(action := agent.act(seen))
        agent.observe(seen, action, info["rewards"], there)
        seen = there
        assert not info["mended"]
    assert agent.run.indices()[0] == pytest.approx(
        madqn.solve_arms(problem)["exact_indices"], abs=0.1
    )


def test_a_budget_from_spaces_alone(tmp_path):
    given = {"budget": 3, "costs": [0, 1, 3], "reward_range": (0, 4), "algo": "ma-lagrange-q"}
    agent = madqn.Agent(spaces.MultiDiscrete([1, 1]), spaces.MultiDiscrete([2, 3]), **given)
    for _ in range(60):
        first, second = action = agent.act([0, 0])
        assert (first, second) in {(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)}
        agent.observe([0, 0], action, [2 * first, (0, 2, 3)[second]], [0, 0])
    agent.save(tmp_path)
    assert madqn.Agent.load(tmp_path).act([0, 0], greedy=True).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((3, 0, 0, 0), "The observation is wrong"),
        ((0, 2, 0, 0), "The action is wrong"),
        ((0, 0, np.nan, 0), "The reward is wrong"),
        ((0, 0, 0, 0.5), "The next_observation is wrong"),
        ((0, 0, 0, 0, "no"), "The terminated is wrong"),
    ],
)
def test_a_bad_transition_is_refused_and_changes_nothing(step, message, tmp_path):
    agent = madqn.Agent(TWO, TWO, algo="q", out=tmp_path)
    with pytest.raises(madqn.InputError, match=message):
        agent.observe(*step)
    assert madqn.Agent.load(tmp_path).steps == agent.steps == 0


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        ((TWO, spaces.Box(0, 1, (4,))), {}, "4 real numbers"),
        ((3, 2), {}, "two Gymnasium spaces"),
        ((TWO, TWO), {"seeds": 2}, "one seed"),
        ((TWO, TWO), {"algo": "qwi"}, "MultiDiscrete"),
        ((spaces.MultiBinary(2),) * 2, {"algo": "qwi"}, "one of active and budget"),
        ((spaces.MultiBinary(2),) * 2, {"budget": 1}, "reward_range"),
    ],
)
def test_a_bad_agent_is_refused(arguments, given, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.Agent(*arguments, **given)


def test_saving_elsewhere_and_in_place_survives_a_restart(tmp_path):
    agent = madqn.Agent(spaces.Discrete(3), TWO, algo="q", out=tmp_path / "live")
    for steps in (range(5), range(5, 12)):
        observe_some(agent, steps)
        agent.save(tmp_path / "backup")
        agent.close()
        agent.run.save(tmp_path / "live")
        agent = madqn.Agent.load(tmp_path / "live")
    observe_some(agent, [12])
    assert [madqn.Agent.load(tmp_path / name).steps for name in ("live", "backup")] == [13, 12]
