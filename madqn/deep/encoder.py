"""The user's own module, between the observation and the hidden layers."""

import copy

import torch
from gymnasium import spaces
from torch import Tensor

from madqn.core.errors import InputError, first_line
from madqn.core.spaces import Codec


def placed(module: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """A copy on the device, with nothing left to chance."""
    module = copy.deepcopy(module).to(device, torch.float32).eval()
    for part in module.modules():
        for name, value in vars(part).items():
            if isinstance(value, Tensor):  # `to` moves only parameters and buffers.
                vars(part)[name] = value.to(device)
        if isinstance(part, torch.nn.RNNBase):  # cuDNN has their gradient only in train mode.
            part.train().dropout = 0.0
    return module


class Encoder:
    """Runs a copy of the module with each seed's own weights, which are one row of a tensor.

    It runs in eval mode, since dropout and batch statistics would make Q depend on chance.
    """

    def __init__(self, module: torch.nn.Module, observations: Codec, device: torch.device) -> None:
        self.module = placed(module, device)
        space, self.inputs = observations.space, observations.width
        self.shape = space.shape if isinstance(space, spaces.Box) else (self.inputs,)
        self.width = self._measure(torch.zeros(2, *self.shape, device=device))
        named = dict(self.module.named_parameters())
        self._trained = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        frozen = [tensor for tensor in named.values() if not tensor.requires_grad]
        self.frozen = tuple(tensor.data for tensor in (*frozen, *self.module.buffers()))
        """What training leaves as it is. All seeds share it."""

    def initial(self, seeds: int) -> Tensor | None:
        """[seeds, 1, weights], or None where all are frozen."""
        if not self._trained:
            return None
        weights = [tensor.detach().flatten() for tensor in self._trained.values()]
        return torch.cat(weights).repeat(seeds, 1, 1)

    def __call__(self, weights: Tensor | None, observations: Tensor) -> Tensor:
        """[seeds, batch, width], from flat observations that may end with an action mask."""
        shaped = observations[..., : self.inputs].reshape(*observations.shape[:2], *self.shape)
        features = [
            torch.func.functional_call(self.module, self._named(weights, seed), own).flatten(1)
            for seed, own in enumerate(shaped.clone())  # The module may change its input in place.
        ]
        return torch.stack(features)

    def of_seed(self, weights: Tensor | None, seed: int) -> torch.nn.Module:
        module = placed(self.module, torch.device("cpu")).eval()
        for name, values in self._named(weights, seed).items():
            module.get_parameter(name).data = values.cpu().clone()
        return module

    def _named(self, weights: Tensor | None, seed: int) -> dict[str, Tensor]:
        if weights is None:
            return {}
        parts = weights[seed, 0].split([tensor.numel() for tensor in self._trained.values()])
        return {
            name: part.view(tensor.shape)
            for (name, tensor), part in zip(self._trained.items(), parts, strict=True)
        }

    def _measure(self, batch: Tensor) -> int:
        need = f"The encoder must turn float32 {['batch', *self.shape]} into [batch, features]"
        try:
            features = self.module(batch)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{need}, but: {first_line(error)}") from error
        if not isinstance(features, Tensor) or features.dim() < 2 or len(features) != len(batch):
            raise InputError(f"{need}, but gave {getattr(features, 'shape', type(features))}.")
        return features[0].numel()
