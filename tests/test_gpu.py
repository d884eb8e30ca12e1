import numpy as np
import pytest
import torch
from toys import assert_same_learning

import madqn

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

RUNS = [
    ("windy", "dqn"),
    ("windy", "madqn"),
    ("Blackjack-v1", "madqn"),
    ("CartPole-v1", "dqn"),
    ("rested-3", "ma-dgn"),
    ("circular", "qwinn"),
    ("coupled", "ma-lagrange-dqn"),
]


@pytest.mark.parametrize("mode", ["off", "on"])
@pytest.mark.parametrize(("env", "algo"), RUNS)
def test_a_gpu_learns_what_the_cpu_does(env, algo, mode, tmp_path):
    settings = {"algo": algo, "seeds": 2, "epsilon": 1, "eval_every": 100}
    cpu = madqn.train(env, steps=100, device="cpu", **settings)
    madqn.train(env, steps=100, device="cuda", compile=mode, out=tmp_path, **settings)
    seen = [np.zeros(4)] if env == "CartPole-v1" else None
    expected = cpu.q_values(seen)
    close = np.isclose(
        madqn.load(tmp_path).q_values(seen), expected, atol=0.05 * abs(expected).max()
    )
    assert close.mean() > 0.95


def test_a_gpu_run_resumes_exactly(tmp_path):
    settings = {"algo": "dqn", "seeds": 2, "device": "cuda"}
    madqn.train("windy", steps=53, out=tmp_path, **settings)
    assert_same_learning(
        madqn.train(resume=tmp_path, steps=99), madqn.train("windy", steps=99, **settings)
    )
