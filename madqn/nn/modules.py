"""A plain `torch.nn.Module`, such as a user writes, run with each seed's own weights."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from madqn.core.errors import InputError, first_line


def placed(module: nn.Module, device: torch.device) -> nn.Module:
    """A copy on the device."""
    module = copy.deepcopy(module).to(device, torch.float32)
    for part in module.modules():
        for name, value in vars(part).items():
            if isinstance(value, Tensor):  # `to` moves only parameters and buffers.
                vars(part)[name] = value.to(device)
    return module.eval()


class SeedModules:
    """A seed's weights are one row of a tensor. All seeds share what is not trained."""

    def __init__(
        self, modules: Sequence[nn.Module], shape: tuple[int, ...], what: str, device: torch.device
    ) -> None:
        """`modules` has each seed's first weights, and `shape` is that of one input."""
        self.module, self.shape = placed(modules[0], device), shape
        self.width = self._measure(torch.zeros(2, *shape, device=device), what)
        named = dict(self.module.named_parameters())
        self._trained = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        self.initial = None
        """[seeds, 1, weights], or None where all are frozen."""
        if self._trained:
            rows = [
                [own.get_parameter(name).detach().flatten() for name in self._trained]
                for own in modules
            ]
            self.initial = torch.stack([torch.cat(row) for row in rows])[:, None].to(
                device, torch.float32
            )
        self.module.requires_grad_(False)
        self._set_mode(noisy=False)

    @property
    def frozen(self) -> list[Tensor]:
        fixed = [
            tensor for name, tensor in self.module.named_parameters() if name not in self._trained
        ]
        return [tensor.data for tensor in (*fixed, *self.module.buffers())]

    def __call__(
        self, weights: Tensor | None, inputs: Tensor, noise: Tensor | None = None
    ) -> Tensor:
        """[seeds, batch, width], from flat inputs that may end with an action mask.

        With `noise` [seeds, 1] the module is in train mode, and its random numbers come from that.
        """
        size = torch.Size(self.shape).numel()
        # A copy, since the module may change its input in place.
        shaped = inputs[..., :size].to(torch.float32, copy=True).unflatten(2, self.shape)
        keys = [None] * len(shaped) if noise is None else noise[:, 0].tolist()
        self._set_mode(noisy=noise is not None)
        with torch.random.fork_rng([inputs.device] if inputs.is_cuda else [], noise is not None):
            return torch.stack(
                [self._one(weights, seed, shaped[seed], key) for seed, key in enumerate(keys)]
            )

    def of_seed(self, weights: Tensor | None, seed: int) -> nn.Module:
        module = placed(self.module, torch.device("cpu"))
        for name, values in self._named(weights, seed).items():
            module.get_parameter(name).data = values.cpu().clone()
        return module

    def _one(self, weights: Tensor | None, seed: int, batch: Tensor, key: int | None) -> Tensor:
        if key is not None:
            (torch.cuda if batch.is_cuda else torch.default_generator).manual_seed(key)
        # Noise that it draws into a buffer must not change what autograd or other seeds hold.
        buffers = {
            name: kept.clone() for name, kept in self.module.named_buffers() if key is not None
        }
        return torch.func.functional_call(
            self.module, self._named(weights, seed) | buffers, batch
        ).flatten(1)

    def _set_mode(self, noisy: bool) -> None:
        for part in self.module.modules():
            # Batch statistics would make Q depend on the batch.
            part.training = noisy and not isinstance(part, _NormBase)
            if isinstance(part, nn.RNNBase):  # cuDNN has their gradient only in train mode.
                part.training, part.dropout = True, 0.0

    def _named(self, weights: Tensor | None, seed: int) -> dict[str, Tensor]:
        if weights is None:
            return {}
        parts = weights[seed, 0].split([tensor.numel() for tensor in self._trained.values()])
        return {
            name: part.view(tensor.shape)
            for (name, tensor), part in zip(self._trained.items(), parts, strict=True)
        }

    @torch.no_grad()
    def _measure(self, batch: Tensor, what: str) -> int:
        need = f"The {what} must turn float32 {['batch', *self.shape]} into [batch, outputs]"
        try:
            outputs = self.module(batch)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{need}, but: {first_line(error)}") from error
        if not isinstance(outputs, Tensor) or outputs.dim() < 2 or len(outputs) != len(batch):
            raise InputError(f"{need}, but gave {getattr(outputs, 'shape', type(outputs))}.")
        return outputs[0].numel()
