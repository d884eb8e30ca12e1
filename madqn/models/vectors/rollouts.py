"""Targets for every action, along paths that a network's policy takes through the dynamics."""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.models.model import Imagined, Reader
from madqn.models.vectors.ensemble import Ensemble
from madqn.nn.moments import Moments

LENGTH = 32
_LAMBDA = 0.95
_EXPLORING = 0.1


def rollout_targets(
    dynamics: Ensemble,
    moments: Moments,
    reader: Reader,
    starts: Tensor,
    luck: Tensor,
    gamma: float,
) -> Imagined:
    """`starts` [seeds, LENGTH, paths, width] has a stored observation for each step of each path,
    from which it starts anew if it has ended. `luck` is [seeds, LENGTH, paths].

    A pair's target is one step of the model. What the rest of the path then shows of the
    network's error, as a lambda-return, is added for all actions alike: so values look far ahead,
    and the gaps between actions carry none of the path's noise.
    """
    actions, width = dynamics.actions.shape[1], moments.mean.shape[2]
    seeds, paths = (torch.arange(size, device=luck.device) for size in luck.shape[::2])
    every = torch.arange(actions, device=luck.device).repeat(len(seeds), len(paths))
    at = seeds[:, None], paths
    greedy_starts = reader.greedy(starts.flatten(1, 2))[0].view_as(luck)
    seen, greedy, steps = starts[:, 0], greedy_starts[:, 0], []
    for step in range(LENGTH):
        noise, explore, pick, end = (streams.draw(luck[:, step], lane) for lane in range(4))
        state = torch.cat([moments.standardised(seen[..., :width]), reader.history(seen)], 2)
        (moved, reward, survival), doubt = dynamics.every_action(state, noise)
        ahead = reader.following(
            seen.repeat_interleave(actions, 1), every, moments.restored(moved.flatten(1, 2))
        )
        best, value = (part.view_as(reward) for part in reader.greedy(ahead))
        taken = greedy.where(explore > _EXPLORING * streams.RANGE, streams.below(pick, actions))
        confidence = 1 / (1 + doubt)
        goes_on = end < survival[(*at, taken)] * confidence * streams.RANGE
        targets = reward + gamma * survival * value
        steps.append((seen, targets, confidence, greedy, value[(*at, taken)], goes_on))
        anew = (step + 1) % LENGTH
        ahead = ahead.unflatten(1, (-1, actions))[(*at, taken)]
        seen = ahead.where(goes_on[..., None], starts[:, anew])
        greedy = best[(*at, taken)].where(goes_on, greedy_starts[:, anew])
    for (_, targets, _, _, value, goes_on), (_, later, _, greedy, _, _) in zip(
        steps[-2::-1], steps[:0:-1], strict=True
    ):
        error = (later[(*at, greedy)] - value) * goes_on
        targets += gamma * _LAMBDA * error[..., None]
    seen, targets, weight = (torch.cat(part, 1) for part in list(zip(*steps, strict=True))[:3])
    return Imagined(seen, targets, weight, torch.ones_like(weight))
