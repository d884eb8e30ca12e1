"""Problems from other packages. All but MiniGrid are simulated from their models."""

from dataclasses import replace

import gymnasium
import numpy as np
import peers
from gymnasium.spaces import MultiDiscrete

from madqn.core.arrays import outcomes_from_arrays
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.core.spaces import Codec
from madqn.problems.catalog import open_problem
from madqn.problems.masks import with_mask


def taxi_in_parts():
    """Row, column, passenger and destination, which is how Taxi numbers its states."""
    return replace(open_problem("Taxi-v4", {}), observations=Codec(MultiDiscrete([5, 5, 5, 4])))


def sepsis(admissible=True):
    tables = _kept("icu-sepsis", _sepsis_tables)
    terminal = np.arange(716) >= 713
    outcomes = outcomes_from_arrays(tables["P"], tables["R"], tables["start"], terminal)
    problem = Problem.from_outcomes("icu-sepsis", outcomes, gamma=1.0, time_limit=500)
    return with_mask(problem, tables["admissible"].__getitem__) if admissible else problem


def _sepsis_tables():
    from icu_sepsis import ICUSepsisEnv

    model = ICUSepsisEnv().dynamics
    admissible = [np.isin(np.arange(25), own) for own in model["admissible_actions"]]
    tables = {"P": model["tx_mat"], "R": model["r_mat"], "start": model["d_0"]}
    return tables | {"admissible": admissible}


def statisticalrl(name):
    """A noisy reward takes five values, with the package's mean and variance and a bell shape."""
    tables = _kept(
        name, lambda: peers.run("statisticalrl", "statisticalrl_regret.py", problem=name)
    )
    P, noise = tables["P"], np.arange(-2, 3)
    state, action, next_state = (index[:, None] for index in P.nonzero())
    chance = P[state, action, next_state] * np.array([1, 4, 6, 4, 1]) / 16
    reward = tables["R"][state, action] + tables["deviation"][state, action] * noise
    outcomes = Outcomes.collect(
        P.shape[:2], state, action, next_state, chance, reward, start=tables["start"]
    )
    return Problem.from_outcomes(name, outcomes)


def minigrid(name):
    """A factory of the level. Drawing a view is most of a step's cost, so each is drawn once."""
    views = {}

    def make():
        env = gymnasium.make(f"minigrid:MiniGrid-{name}-v0", disable_env_checker=True)
        level, draw = env.unwrapped, env.unwrapped.gen_obs

        def view():
            things = (thing and thing.encode() for thing in (level.carrying, *level.grid.grid))
            if (scene := (*level.agent_pos, level.agent_dir, *things)) not in views:
                views[scene] = draw()
            return views[scene]

        level.gen_obs = view
        return env

    return make


def _kept(name, export):
    """The arrays are exported once, so that a machine without the package can be given them."""
    path = peers.FOLDER / "tables" / f"{name}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **export())
    return dict(np.load(path))
