"""The rows of metrics.csv, as far as training itself gives them."""

import numpy as np

from madqn.agents.agent import BatchAgent
from madqn.training.evaluation.measures import Measures


class Reporter:
    """Each row has the means since that seed's row before."""

    def __init__(self, agent: BatchAgent) -> None:
        self.agent, seeds = agent, agent.settings.seeds
        self.step, self.episode = np.zeros((2, seeds), np.int64)
        self.returns, self.rewards = np.zeros((2, seeds))
        """Up to the last row: the returns of finished episodes, and all rewards."""

    def row(self, seed: int, reachable_pairs: int) -> Measures:
        agent, learner = self.agent, self.agent.learner
        actor, _, _, known = learner.experience
        step, episode = int(actor.step[seed]) - agent.prior_steps, int(actor.episode[seed])
        row: Measures = {"seed": agent.settings.seed + seed, "step": step, "episode": episode}
        returns = float(actor.earned[seed])
        rewards = returns + float(actor.episode_return[seed])
        if count := episode - self.episode[seed]:
            row["train_return"] = float((returns - self.returns[seed]) / count)
        if (count := step - self.step[seed]) and not learner.problem.time_limit:
            row["train_reward"] = float((rewards - self.rewards[seed]) / count)
        if actor.updates[seed]:
            row["loss"] = float(actor.loss[seed] / actor.updates[seed])
        if known:
            row["coverage"] = int(known.visits[seed].count_nonzero()) / reachable_pairs
        counted = agent.repeats and agent.repeats.in_charge[seed]
        if agent.assist and agent.mb_updates[seed] and not counted:
            metrics = agent.assist.model.metrics().items()
            row |= {name: float(own[seed]) for name, own in metrics if not own[seed].isnan()}
        actor.loss[seed] = actor.updates[seed] = 0
        self.step[seed], self.episode[seed] = step, episode
        self.returns[seed], self.rewards[seed] = returns, rewards
        return row | {"mb_updates": int(agent.mb_updates[seed])}
