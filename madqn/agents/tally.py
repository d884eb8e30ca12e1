"""One seed's counts over observations that repeat: a table agent whose states are contexts."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from madqn.agents.recalled import Recalled
from madqn.core import streams
from madqn.core.experience import NEVER, Transition
from madqn.core.trees import as_arrays
from madqn.models.memory import Trail, advanced, arrived, padded

if TYPE_CHECKING:
    from madqn.agents.agent import BatchAgent

Table = Callable[[np.ndarray, int, Transition | None, bool], "BatchAgent"]
"""Makes the agent, from the legal actions of each state, the size of its replay buffer, any steps
to start from, and whether those are all that it will get."""

_LEAST_STATES, _LEAST_BUFFER = 256, 1_024
_SPELL, _SPELLS = 50, 4
"""Where the state is hidden, the posterior leads for one spell of so many steps in every few."""


class Tally:
    def __init__(self, splits: Iterable[Trail], memory: int, dtype: torch.dtype) -> None:
        self.splits, self.memory, self._dtype = set(splits), memory, dtype
        """The contexts that are told apart by the observation before them."""
        self.states: dict[Trail, int] = {}
        self.trail: Trail = ()
        """Where the last step led, unless it ended an episode."""
        self._idle: dict[int, dict[int, float | None]] = {}
        """For each observation and tried action, the reward if it has never changed anything."""
        self._recalled: Recalled | None = None

    def count(
        self,
        log: Transition,
        trails: tuple[list[Trail], list[Trail]],
        legal: np.ndarray,
        table: Table,
        offline: bool,
    ) -> None:
        """Start from a log. `trails` and `legal` [2, steps, actions] are before and after each."""
        here, there = (np.array([self._state(trail) for trail in own]) for own in trails)
        allowed = np.ones((max(2 * len(self.states), _LEAST_STATES), legal.shape[2]), bool)
        allowed[there[~log.terminated]] = legal[1, ~log.terminated]
        allowed[here] = legal[0]
        for step in zip(*(column.tolist() for column in log), strict=True):
            self._note(Transition(*step))
        untried = allowed.copy()
        untried[here, log.action] = False
        steps = [step for own, at in self.states.items() for step in self._idling(own, untried[at])]
        columns = zip(log._replace(observation=here, next_observation=there), *steps, strict=True)
        data = Transition._make(
            np.array([*given, *own], own.dtype)[:, None] for own, *given in columns
        )
        self._adopt(table(allowed, max(len(data.reward), _LEAST_BUFFER), data, offline))
        self._note_plan()
        self.trail = () if log.terminated[-1] or log.truncated[-1] else trails[1][-1]

    @property
    def is_full(self) -> bool:
        """Whether there may be no room for the states of another step."""
        return len(self.states) + 2 > self._known.legal.shape[1]

    def act(self, fingerprint: int, legal: np.ndarray) -> int:
        """Nothing is learned, so a new state only borrows the next number.

        Where the state is hidden, much that the posterior hopes for cannot be reached. So what is
        at hand is tried at once, and the plan is mostly followed, which brings out its mistakes.
        """
        context = self._context(arrived(self.trail, fingerprint))
        state = self._actor.observation[0, 0] = self.states.get(context, len(self.states))
        if self.splits and self.agent.settings.guided:
            if (untried := legal & (self._known.visits[0, state] == 0)).any():
                return self._any_of(np.flatnonzero(untried))
            if self._actor.step[0] // _SPELL % _SPELLS:
                return self._planned_action(fingerprint, state, np.flatnonzero(legal))
        before, self._known.legal[0, state] = self._known.legal[0, state].copy(), legal
        self.agent.act()
        self._known.legal[0, state] = before
        return int(self._actor.action[0, 0])

    def observe(self, step: Transition, legal: np.ndarray, next_legal: np.ndarray) -> None:
        """`step` is one, with fingerprints for observations."""
        trail = arrived(self.trail, step.observation)
        here, fresh = self._state(trail), len(self.states)
        there = self._state(trail := advanced(trail, step.next_observation, self.memory))
        self.trail = () if step.terminated or step.truncated else trail
        self._known.legal[0, here] = legal
        if is_new := there == fresh and not step.terminated:
            self._known.legal[0, there] = next_legal
        self._note(step)
        self._feed(step._replace(observation=here, next_observation=there))
        for idling in self._idling(self._context(trail), next_legal) if is_new else ():
            self._feed(idling)

    def recalled(self) -> Recalled:
        """The Q of the last plan, at the contexts that it covers.

        An observation that it covers only in longer contexts gets the row of the most visited.
        """
        if self._recalled is None:
            rows = {own: at for own, at in self.states.items() if self._planned[at]}
            for context, at in sorted(rows.items(), key=lambda row: -self._planned[row[1]]):
                rows.setdefault(context[:1], at)
            contexts, q = padded([*rows], self.memory), self._q[[*rows.values()]]
            self._recalled = Recalled(torch.from_numpy(contexts), torch.from_numpy(q), self._dtype)
        return self._recalled

    def describe(self) -> str:
        seen, split = (len({own[0] for own in some}) for some in (self.states, self.splits))
        memory = f", {split:,} of them with memory" * bool(split)
        return f"counts over {seen:,} repeating observation{'s' * (seen > 1)}{memory}"

    def saved(self) -> dict[str, Tensor]:
        agent = self.agent
        assert agent.assist is not None
        lists = {"splits": sorted(self.splits), "states": [*self.states], "trail": [self.trail]}
        idle = {(seen, at): paid for seen, own in self._idle.items() for at, paid in own.items()}
        arrays = {name: padded(own, self.memory) for name, own in lists.items()} | {
            "idle.pairs": np.array([*idle]),
            "idle.rewards": np.array([*idle.values()], float),
            "planned": self._planned,
            "prior_steps": np.array(agent.prior_steps),
        }
        return (
            {name: torch.from_numpy(array) for name, array in arrays.items()}
            | {f"table.{name}": kept for name, kept in agent.learner.saved().items()}
            | {f"model.{name}": kept for name, kept in agent.assist.model.saved().items()}
        )

    def restore(self, saved: dict[str, Tensor], table: Table) -> None:
        splits, states, (self.trail,) = (
            [tuple(filter(None, row)) for row in saved[name].tolist()]
            for name in ("splits", "states", "trail")
        )
        self.splits, self.states = set(splits), {own: at for at, own in enumerate(states)}
        idle = zip(saved["idle.pairs"].tolist(), saved["idle.rewards"].tolist(), strict=True)
        for (seen, action), paid in idle:
            self._idle.setdefault(seen, {})[action] = None if np.isnan(paid) else paid
        size = saved["table.replay.reward"].shape[1] - 1
        agent = table(saved["table.pairs.legal"][0].numpy(), size, None, False)
        assert agent.assist is not None
        for name, kept in agent.learner.saved().items():
            kept.copy_(saved[f"table.{name}"])
        agent.assist.model.restore(group(saved, "model."))
        agent.prior_steps, self._planned = int(saved["prior_steps"]), saved["planned"].numpy()
        self._adopt(agent)
        if self.is_full:  # Compiled code indexes with their numbers unchecked.
            raise ValueError("it has more states than its table")

    def _planned_action(self, fingerprint: int, state: int, legal: np.ndarray) -> int:
        """While the plan has no preference, any action that does something."""
        if np.ptp(q := self._q[state, legal]):
            return int(legal[q.argmax()])
        idle = self._idle.get(fingerprint, {})
        return self._any_of([action for action in legal if idle.get(action) is None] or legal)

    def _any_of(self, actions: list[int] | np.ndarray) -> int:
        moment = streams.moment(int(self._actor.key[0]), int(self._actor.step[0]))
        return int(actions[streams.below(streams.draw(moment, streams.TIE), len(actions))])

    def _note(self, step: Transition) -> None:
        idle = self._idle.setdefault(step.observation, {})
        stays = step.next_observation == step.observation and not step.terminated
        is_idle = stays and idle.get(step.action, step.reward) == step.reward
        idle[step.action] = step.reward if is_idle else None

    def _idling(self, context: Trail, untried: np.ndarray) -> list[Transition]:
        """What has done nothing at an observation need not be tried in each of its contexts."""
        state = self.states[context]
        return [
            Transition(state, action, reward, state, False, False)
            for action, reward in self._idle.get(context[0], {}).items()
            if reward is not None and untried[action]
        ]

    def _feed(self, step: Transition) -> None:
        agent, actor, timestep = self.agent, self._actor, self._timestep
        actor.observation[0, 0], actor.action[0, 0] = step.observation, step.action
        timestep.next_observation[0, 0] = timestep.restart[0, 0] = step.next_observation
        timestep.reward[0, 0], timestep.terminated[0, 0] = step.reward, step.terminated
        timestep.ended[0] = step.terminated or step.truncated
        agent.observe()
        if actor.step[0] == actor.until_step[0]:
            agent.settle()
            if agent.due.any():
                agent.assist_due()
                self._note_plan()
            self._plan_stops()

    def _note_plan(self) -> None:
        """A longer context is covered only once it has more than its observation's idle steps."""
        self._planned, self._recalled = self._known.visits[0].sum(1), None
        for context, state in self.states.items() if self.splits else ():
            idle = self._idle.get(context[0], {}).values()
            if context[1:] and self._planned[state] <= sum(paid is not None for paid in idle):
                self._planned[state] = 0

    def _adopt(self, agent: "BatchAgent") -> None:
        self.agent, self._q = agent, agent.learner.saved()["q"][0, 0].numpy()
        self._actor, _, self._timestep, self._known = as_arrays(agent.learner.experience)
        self._plan_stops()

    def _plan_stops(self) -> None:
        self.agent.plan_stops(np.array([NEVER // 2]), np.array([NEVER]), 0)

    def _state(self, trail: Trail) -> int:
        return self.states.setdefault(self._context(trail), len(self.states))

    def _context(self, trail: Trail) -> Trail:
        length = 1
        while length < len(trail) and trail[:length] in self.splits:
            length += 1
        return trail[:length]


def group(saved: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    found = ((key, kept) for key, kept in saved.items() if key.startswith(prefix))
    return {key.removeprefix(prefix): kept for key, kept in found}
