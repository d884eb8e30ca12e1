"""Running a learner against environments that Python steps."""

import numpy as np
import torch

from madqn.core.experience import running
from madqn.core.learner import Learner
from madqn.core.trees import as_arrays, leaves, map_leaves
from madqn.problems.stepper import Stepper


class Driver:
    def __init__(self, learner: Learner, played: list[list[int]]) -> None:
        """`played` has the actions of each seed's unfinished episode."""
        config, experience = learner.config, learner.experience
        self.learner = learner
        self.stepper = Stepper(learner.problem, config.seed_range, config.action_mask)
        legal = experience.atlas.legal if experience.atlas and config.action_mask else None
        self._shared = (experience.walk, experience.arrival, legal)
        # On the CPU these are the learner's own tensors, and nothing is copied.
        self._host = map_leaves(torch.Tensor.cpu, self._shared)
        self._walk, self._arrival, self._legal = as_arrays(self._host)
        self.stepper.begin(self._walk, self._legal, played)
        self._copy(self._host, self._shared)

    def advance(self) -> None:
        self.learner.choose()
        while True:
            self._copy(self._shared[0], self._host[0])
            if not (active := np.flatnonzero(running(self._walk)).tolist()):
                return
            self.stepper.step(active, self._walk, self._arrival, self._legal)
            self._copy(self._host[1:], self._shared[1:])
            self.learner.absorb()

    def _copy(self, source: object, target: object) -> None:
        if self.learner.device.type != "cpu":
            for old, new in zip(leaves(target), leaves(source), strict=True):
                old.copy_(new)
