"""Exploring by the model's posterior, and forgetting when the world changes."""

import gymnasium
import numpy as np
import pytest
import torch

import madqn


@pytest.mark.parametrize(("epsilon", "distinct"), [(0, 1), (1, 3)])
def test_a_state_with_no_plan_is_left_to_the_network(epsilon, distinct):
    spaces = gymnasium.spaces.MultiDiscrete([2, 2]), gymnasium.spaces.Discrete(3)
    given = {"epsilon_start": epsilon, "epsilon_end": epsilon, "learning_starts": 99}
    agent = madqn.Agent(*spaces, exploration="model", embedding=False, hidden=4, **given)
    known = agent.run.trainer.learner.experience.visitation
    known.quota[:], known.sampled_q[:] = 0, torch.nan
    known.sampled_q[0, 0] = torch.tensor([1.0, 3.0, 2.0])
    planned, unplanned, taken = np.array([0, 0]), np.array([1, 1]), set()
    for _ in range(8):
        taken.add(action := agent.act(unplanned))
        agent.observe(unplanned, action, 0.0, unplanned, False, False)
    assert len(taken) == distinct and agent.act(planned) == 1
    agent.observe(planned, 1, 0.0, unplanned, False, False)
    assert known.sampled_q[0, 0].tolist() == [1, 3, 2]
