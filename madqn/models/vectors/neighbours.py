"""Writing any point as a mixture of its nearest prototypes."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core.denormals import flushing_denormals

_NEIGHBOURS = 12
_NEWTON_STEPS = 4
_SLACK = 0.01
"""Keeps the tilt finite where a query lies outside its neighbours."""
_DISTANCES_AT_ONCE = 2**27
_MIXTURES_AT_ONCE = 2**12


class Mixture(NamedTuple):
    """[seeds, queries, neighbours]"""

    members: Tensor
    weights: Tensor

    def of(self, values: Tensor) -> Tensor:
        """[seeds, queries, width] from the prototypes' `values` [seeds, prototypes, width]."""
        seeds = torch.arange(len(values), device=values.device).view(-1, 1, 1)
        return (self.weights[..., None] * values[seeds, self.members]).sum(2)


def nearest(points: Tensor, counts: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Distances and positions [seeds, queries, k] among each seed's first `counts` points.

    Where there are fewer than k, the rest are infinitely far, at position 0.
    """
    search = by_tree if points.is_cpu else by_distances
    distances = queries.new_full((*queries.shape[:2], k), torch.inf)
    positions = torch.zeros_like(distances, dtype=torch.int64)
    for seed, count in enumerate(counts.tolist()):
        found = search(points[seed, :count], queries[seed], min(k, count))
        distances[seed, :, :count], positions[seed, :, :count] = found
    return distances, positions


def by_tree(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    from scipy.spatial import KDTree  # SciPy is slow to import

    with flushing_denormals(False):  # It splits just above a tied 0, or else recurses for ever.
        tree = KDTree(points.numpy())
    distances, positions = tree.query(queries.numpy(), range(1, k + 1))
    return torch.from_numpy(distances).float(), torch.from_numpy(positions)


def by_distances(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """All distances at once, which suits a GPU. With 32 bits, near ones would be lost."""
    parts = queries.double().split(max(_DISTANCES_AT_ONCE // len(points), 1))
    found = [torch.cdist(part, points.double()).topk(k, largest=False) for part in parts]
    distances, positions = map(torch.cat, zip(*found, strict=True))
    return distances.float(), positions


def mixture(points: Tensor, counts: Tensor, queries: Tensor) -> Mixture:
    """Weights whose mean point is the query, as nearly as its neighbours allow.

    Weights by distance alone lose any step that is shorter than the way to the next prototype.
    """
    distances, members = nearest(points, counts, queries, _NEIGHBOURS)
    weights = torch.empty_like(distances, dtype=torch.float64)
    size = _MIXTURES_AT_ONCE if points.is_cpu else queries.shape[1]
    for seed, first in product(range(len(points)), range(0, queries.shape[1], size)):
        some = seed, slice(first, first + size)
        offsets = points[seed][members[some]] - queries[some][:, None]
        weights[some] = _balanced(offsets, distances[some])
    return Mixture(members, weights.div_(weights.sum(2, keepdim=True)))


def _balanced(offsets: Tensor, distances: Tensor) -> Tensor:
    """Tilt inverse-square weights until the offsets cancel, by damped Newton steps.

    Of all weights that do so, these have the least relative entropy.
    """
    reach = distances.nan_to_num(posinf=0).square().mean(1, keepdim=True).sqrt() + 1e-9
    offsets = offsets / reach[..., None]
    prior = -((distances / reach).square() + 1e-3).log()
    weights, tilt = prior.softmax(1), torch.zeros_like(offsets[:, :1].mT)
    identity = torch.eye(offsets.shape[2], device=offsets.device)
    for _ in range(_NEWTON_STEPS):
        mean = weights[:, None] @ offsets
        centred = offsets - mean
        damping = _SLACK + 0.15 * mean.norm(dim=2, keepdim=True)
        curvature = (centred * weights[..., None]).mT @ centred + damping * identity
        tilt = tilt - torch.linalg.solve(curvature, mean.mT + _SLACK * tilt)
        weights = (prior + (offsets @ tilt)[..., 0]).softmax(1)
    return weights
