"""statisticalrl's problems as tables, and its learners on them."""

import json
import sys
import time

import numpy as np
import statisticalrl_environments.register as environments
from statisticalrl_learners.MDPs_discrete import IMED_RL, KLUCRL, PSRL, UCRL3

LEARNERS = {
    "PSRL": lambda states, actions: PSRL.PSRL(states, actions, delta=0.05),
    "UCRL3": lambda states, actions: UCRL3.UCRL3_lazy(states, actions, delta=0.05),
    "KL-UCRL": lambda states, actions: KLUCRL.KLUCRL(states, actions, delta=0.05),
    "IMED-RL": IMED_RL.IMEDRL,
}


def tables(env):
    P, R = np.zeros((env.nS, env.nA, env.nS)), np.zeros((env.nS, env.nA))
    deviation = np.zeros_like(R)
    for state, action in np.ndindex(R.shape):
        for chance, next_state, ends in env.P[state][action]:
            P[state, action] += chance * (env.isd if ends else np.arange(env.nS) == next_state)
        law = env.R[state][action]
        R[state, action] = law.mean()
        deviation[state, action] = law.std() if hasattr(law, "std") else 0
    found = {"P": P, "R": R, "deviation": deviation, "start": np.asarray(env.isd)}
    return {name: table.tolist() for name, table in found.items()}


def earned(env, learner, steps, seed, deadline):
    """The sum of the mean rewards of the pairs taken, or None once time is up."""
    np.random.seed(seed)  # noqa: NPY002, the learners draw from the global generator
    agent, (state, _) = LEARNERS[learner](env.nS, env.nA), env.reset(seed=seed)
    agent.reset(state)
    total = 0.0
    for _ in range(steps):
        if time.process_time() > deadline:
            return None
        action = agent.play(state)
        next_state, reward, ended, _, info = env.step(action)
        agent.update(state, action, reward, next_state)
        total += info["mean"]
        state = env.reset(seed=int(env.np_random.integers(2**31)))[0] if ended else next_state
    return total


def main(problem, learner=None, steps=0, seeds=0, seconds=(0, 0)):
    env = environments.make(problem)
    if learner is None:
        return tables(env)
    start, (first, others) = time.process_time(), seconds
    totals = (
        earned(env, learner, steps, seed, start + (others if seed else first))
        for seed in range(seeds)
    )
    return [total for total in totals if total is not None]


print(json.dumps(main(**json.loads(sys.argv[1]))))
