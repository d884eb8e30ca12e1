"""Whether the processor treats the tiniest numbers as zero."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def flushing_denormals(flushing: bool) -> Iterator[None]:
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(flushing)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)
