"""Testing an environment's published `P` against the transitions that it really made."""

import numpy as np

from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.problems.stepped import SteppedEnv

_PROBE_STEPS = 20_000


class Audit:
    """Counts how often each outcome of the model came about."""

    def __init__(self, problem: Problem) -> None:
        assert problem.outcomes is not None
        self.problem, self.outcomes = problem, problem.outcomes
        self.counts = np.zeros(len(self.outcomes.reward), np.int64)
        self.starts = np.zeros(self.outcomes.states, np.int64)
        self.truncation: int | None = None
        """The length at which the environment was seen to cut off its episodes."""
        self.objection = ""
        """Why the model is not the environment's, once that is known."""
        self.objection_told = False
        self._pairs = np.repeat(np.arange(self.outcomes.legal.size), np.diff(self.outcomes.offsets))
        # P may list an outcome more than once. All count as the first.
        self._positions: dict[tuple[int, int, bool], list[int]] = {}
        self._chances = np.zeros(len(self.counts))
        columns = (self._pairs, self.outcomes.next_state, self.outcomes.terminated)
        for at, key in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            self._positions.setdefault(key, []).append(at)
            self._chances[self._position(key, self.outcomes.reward[at])] += (
                self.outcomes.probability[at]
            )

    def note_start(self, state: int) -> None:
        self.starts[state] += 1

    def note_step(
        self, state: int, next_state: int, reward: float, terminated: bool, env: SteppedEnv
    ) -> None:
        pair = state * self.outcomes.actions + env.actions[-1]
        if (at := self._position((pair, next_state, terminated), reward)) is not None:
            self.counts[at] += 1
        elif not self.objection:
            outcome = self._outcome(pair, next_state, reward, terminated)
            self.objection = f"P does not have it that {outcome}"
        if env.truncated:
            if self.truncation not in (None, len(env.actions)):
                self.objection = self.objection or "its episodes are cut off at varying lengths"
            self.truncation = len(env.actions)

    def test(self, level: float) -> str:
        """The objection, if any. A true model meets one with a chance of at most `level`."""
        if self.objection:
            return self.objection
        from scipy.special import bdtr  # SciPy is slow to import

        tries = np.append(
            np.bincount(self._pairs, self.counts)[self._pairs],
            np.full(len(self.starts), self.starts.sum()),
        ).astype(np.int64)
        counts = np.append(self.counts, self.starts)
        chances = np.append(self._chances, self.outcomes.start).clip(0, 1)
        tails = np.minimum(bdtr(counts, tries, chances), bdtr(tries - counts, tries, 1 - chances))
        # An outcome's upper tail is its rival's lower one, so one test an outcome covers a coin.
        tested = np.count_nonzero((tries > 0) & (chances > 0) & (chances < 1))
        if tails[worst := int(tails.argmin())] * 2 * max(tested - 1, 1) < level:
            self.objection = (
                f"{self._event(worst)} {counts[worst]:,} times in {tries[worst]:,}, "
                f"and its chance should be {chances[worst]:.3g}"
            )
        return self.objection

    def _position(self, key: tuple[int, int, bool], reward: float) -> int | None:
        for at in self._positions.get(key, ()):
            if abs(self.outcomes.reward[at] - reward) <= 1e-6 * abs(reward):
                return at
        return None

    def _event(self, at: int) -> str:
        if at >= len(self.counts):
            return f"episodes started in state {self._state(at - len(self.counts))}"
        own = self.outcomes
        return self._outcome(
            self._pairs[at], own.next_state[at], own.reward[at], own.terminated[at]
        )

    def _outcome(self, pair: int, next_state: int, reward: float, terminated: bool) -> str:
        state, action = divmod(int(pair), self.outcomes.actions)
        return (
            f"in state {self._state(state)}, action {self.problem.actions.decode(action)} paid "
            f"{reward:g} and {'ended in' if terminated else 'led to'} state "
            f"{self._state(next_state)}"
        )

    def _state(self, number: int) -> object:
        return self.problem.observations.decode(int(number))


def require_truthful(problem: Problem) -> None:
    """Where nothing is trained, a random walk provides the transitions."""
    audit, env = Audit(problem), SteppedEnv(problem)
    legal, generator = audit.outcomes.legal, np.random.default_rng(0)
    state, episode, ended = 0, 0, True
    for luck in generator.random((_PROBE_STEPS, problem.action_count)):
        if ended:
            state, episode = env.reset(0, episode), episode + 1
            audit.note_start(state)
        next_state, reward, terminated, ended = env.step(int((luck * legal[state]).argmax()))
        audit.note_step(state, next_state, reward, terminated, env)
        state = next_state
    if objection := audit.test(level=1e-3):
        raise InputError(
            f"The true model of {problem.name} is not known, because its step does not follow "
            f"its P: {objection}."
        )
