"""A run depends on the values of its settings, and says when one does nothing."""

import pytest
from toys import Corridor, assert_same_learning

import madqn


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"mb_update": madqn.Solve()}, {"mb_update": "solve"}),
        ({"mb_update": madqn.Pooled(0.01)}, {"tolerance": 0.01}),
        ({"mb_update": madqn.Sweeps(3)}, {"k": 3}),
        ({"epsilon_end": 0.05}, {}),
    ],
    ids=str,
)
def test_two_ways_to_say_the_same_give_the_same_run(first, second):
    runs = [madqn.train("gridworld", algo="maql", steps=90, **given) for given in (first, second)]
    assert runs[0].config == runs[1].config
    assert_same_learning(*runs)


@pytest.mark.parametrize(
    ("env", "algo"), [("gridworld", "maql"), (Corridor, "madqn"), ("circular", "ma-qwi")]
)
def test_typing_a_default_changes_nothing(env, algo):
    from madqn.problems.catalog import open_problem
    from madqn.training.defaults import complete

    problem = open_problem(env, {})
    usual = complete({"algo": algo}, problem)
    for name, value in usual.model_dump(exclude_none=True).items():
        assert complete({"algo": algo, name: value}, problem) == usual, name


@pytest.mark.parametrize(
    ("env", "given", "said"),
    [
        ("gridworld", {"algo": "dqn", "exploration": "model"}, "dqn has no model to explore by"),
        ("gridworld", {"algo": "maql", "lr": 0.1}, "maql has no network"),
        ("gridworld", {"algo": "dqn", "alpha": 0.1}, "dqn has no table"),
        ("gridworld", {"algo": "q", "power": 0.5}, "the rate is horizon"),
        ("gridworld", {"algo": "q", "epsilon": 0.1, "epsilon_end": 0}, "epsilon is constant"),
        ("gridworld", {"algo": "maql", "mb_update": "solve", "k": 2}, "mb_update is solve"),
        ("circular", {"algo": "ma-qwi", "beta": 0.1}, "anchor holds the indices"),
    ],
)
def test_a_setting_that_has_no_effect_is_named(env, given, said, caplog):
    name = list(given)[-1]
    runs = [madqn.train(env, steps=60, **given | {name: None}), madqn.train(env, steps=60, **given)]
    assert caplog.messages == [f"{name} has no effect: {said}."]
    assert_same_learning(*runs)


def test_a_saved_config_raises_no_remark_until_it_is_changed(tmp_path, caplog):
    madqn.train("gridworld", algo="maql", steps=5, out=tmp_path)
    madqn.train(config=(file := tmp_path / "config.toml"))
    assert not caplog.messages
    file.write_text(file.read_text().replace("tau = 0.1", "tau = 0.2"))
    madqn.train(config=file)
    assert caplog.messages == ["tau has no effect: maql has no network."]
