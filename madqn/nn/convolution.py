"""The encoder for pictures."""

from gymnasium import spaces
from torch import Tensor, nn

_SMALLEST_SIDE = 5
_LARGEST_GRID = 16


def picture_shape(space: spaces.Space) -> tuple[int, int, int] | None:
    """Channels, height and width, of a Box with three axes or of one of bytes with two."""
    if not isinstance(space, spaces.Box):
        return None
    match space.shape:
        case (first, middle, last):
            shape = (last, first, middle) if channels_last(space.shape) else (first, middle, last)
        case (height, width) if space.low.itemsize == 1:
            shape = (1, height, width)
        case _:
            return None
    return shape if min(shape[1:]) >= _SMALLEST_SIDE else None


class Convolution(nn.Module):
    """Strided layers bring a large picture down to a small grid, and 3 x 3 layers read that."""

    def __init__(self, space: spaces.Box, convolutions: int) -> None:
        super().__init__()
        shape = picture_shape(space)
        assert shape is not None
        self.shape, self.channels_last = shape, channels_last(space.shape)
        channels, side, strides = shape[0], min(shape[1:]), []
        while side > _LARGEST_GRID:
            strides.append(4 if side > 3 * _LARGEST_GRID else 2)
            side = side // strides[-1] - 1
        layers: list[nn.Module] = []
        for depth, stride in enumerate([*strides, 1]):
            size, outputs = max(2 * stride, 3), 32 if depth else 16
            # With no bias and a normalised output, the scale of the pixels does not matter.
            convolution = nn.Conv2d(channels, outputs, size, stride, bias=False)
            layers += [convolution, nn.GroupNorm(1, outputs), nn.ReLU()]
            channels = outputs
        for _ in range(convolutions - 1):
            layers += [nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def forward(self, pictures: Tensor) -> Tensor:
        if self.channels_last:
            pictures = pictures.movedim(-1, 1)
        return self.layers(pictures.reshape(-1, *self.shape))


def channels_last(shape: tuple[int, ...]) -> bool:
    """Pictures are mostly square. Otherwise the channels are the shorter end."""
    if len(shape) != 3:
        return False
    first, middle, last = shape
    return first == middle if middle in (first, last) else last < first
