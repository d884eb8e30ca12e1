"""Choices that a learner's own step does not make: greedy ones, the user's, and the knapsack's."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from madqn.agents.deep.history import Episodes
from madqn.agents.exploration import Exploration, Situation, only_legal
from madqn.agents.learner import Learner
from madqn.agents.plugins import Plugins, function_of, is_own
from madqn.agents.repeats import Repeats
from madqn.arms.allocation import top_arms
from madqn.arms.dual import decide
from madqn.arms.spending import Budget, budget_of, spend_all
from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.trees import as_arrays

Choice = Callable[[], None]
"""Puts each seed's next action in `experience.actor`."""


def choice_outside_the_step(
    learner: Learner, plugins: Plugins, model: Callable[[], MDP | None]
) -> Choice | None:
    if is_own("exploration", name := learner.settings.exploring.exploration):
        rule = function_of(
            plugins.find("exploration", name), "An exploration rule", "q", "situation"
        )
        return partial(_by_rule, learner, rule, Situation(learner.experience, learner.rules, model))
    if learner.settings.algorithm[:2] == ("network", "budget"):
        return partial(_by_knapsack, learner, _budget(learner))
    return None


def greedy_actions(
    learner: Learner,
    repeats: Repeats | None,
    episode: Episodes,
    seed: int,
    observation: np.ndarray,
    legal: np.ndarray,
) -> np.ndarray:
    """[arms], for one seed and an observation laid out as the actor's is."""
    problem, pricing, gamma = learner.problem, learner.pricing, learner.settings.gamma
    actions = np.zeros(len(observation), np.int64)
    if problem.episodic:
        seen = torch.tensor(observation).to(learner.experience.actor.observation)
        values = learner.q_values(recalled := episode(seen))[seed, 0].cpu()
        values = repeats.recall(seed, values, seen.cpu()) if repeats else values
        actions[:] = np.where(legal, values[0].numpy(force=True), -np.inf).argmax()
        episode.last = recalled, torch.tensor(actions, device=seen.device)
    elif pricing.indexed:
        top_arms(
            pricing.indices(gamma)[seed].numpy(force=True),
            observation,
            int(problem.arms.budget),
            0,
            actions,
        )
    else:
        prices, *terms, add_back = _budget(learner)
        q = np.ascontiguousarray(learner.all_q_values()[seed])
        decide(q, prices[seed], observation, *terms, gamma, add_back, actions)
    return actions


def _by_rule(learner: Learner, rule: Exploration, situation: Situation) -> None:
    experience, q = learner.experience, learner.q_here()
    scores = torch.as_tensor(rule(q.clone(), situation), dtype=torch.float64, device=q.device)
    if scores.shape != q.shape or scores.isnan().any():
        raise InputError(
            f"An exploration rule must give a score that is not NaN for each entry of q, "
            f"{list(q.shape)}, but gave {scores}."
        )
    scores = scores.detach().nan_to_num()[:, None]  # So that only an illegal action has -inf.
    if experience.visitation or learner.problem.masked:
        scores = only_legal(scores, experience.actor.observation, experience)
    luck = streams.draw(situation.moment, streams.TIE + torch.arange(q.shape[1], device=q.device))
    experience.actor.action.copy_(learner.coupling.allocate(scores, luck))


def _by_knapsack(learner: Learner, budget: Budget) -> None:
    actor, rules = learner.experience.actor, learner.rules
    if rules.epsilon_end == 1 and not rules.epsilon_drop:
        q = np.empty((len(actor.step), 0, 0, 0))  # Exploring has no use for values.
    else:
        q = np.ascontiguousarray(learner.all_q_values())
    spend_all(q, budget, rules, host := as_arrays(actor))
    actor.action.copy_(torch.from_numpy(host.action))


def _budget(learner: Learner) -> Budget:
    return budget_of(learner.problem, learner.pricing, learner.settings.prices.add_back)
