"""Making the step fast: compiled on the CPU, and compiled inside a CUDA graph on a GPU."""

import hashlib
import logging
import os
import platform
import shutil
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import llvmlite.binding
import torch
from torch import Tensor

from madqn.core.caching import cache_folder
from madqn.core.errors import InputError, first_line
from madqn.core.memory import is_out_of_memory
from madqn.core.trees import leaves, map_leaves, with_leaves

Repeat = Callable[[int], None]
"""Takes that many steps."""

_SECONDS_TO_COMPILE = 20
_STEPS_TO_TIME = 20
_SOURCES = (
    *(
        "agents/deep/*.py",
        "agents/exploration.py",
        "agents/replay.py",
        "arms/couplings.py",
        "nn/*.py",
    ),
    *(
        f"core/{name}.py"
        for name in ("coupling", "experience", "formulas", "pricing", "simulator", "streams")
    ),
)
"""The files that become part of a compiled step."""
_STEPS_A_GRAPH = 10
_CPU_OPTIONS = {
    "cpp.threads": 1,  # A second thread makes steps this small several times slower.
    "reorder_for_locality": False,  # It moves reads after writes, which copies whole tables.
    "realize_opcount_threshold": 6,  # Keep random draws instead of hashing again at each use.
    "realize_reads_threshold": 1,
    "assert_indirect_indexing": False,
    "size_asserts": False,
}

_log = logging.getLogger("madqn")


class Step(torch.nn.Module):
    """A function that changes trees of tensors in place, in the flat form that compilers take."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        super().__init__()

        self.call = lambda tensors: function(*with_leaves(arguments, tensors))
        self.eager = lambda: function(*arguments)
        self.tensors = lambda: leaves(arguments)
        shapes = map_leaves(lambda tensor: (tensor.shape, tensor.stride(), tensor.dtype), arguments)
        self.signature = f"{function.__name__}{shapes}"

    def forward(self, *tensors: Tensor) -> tuple[()]:
        self.call(tensors)
        return ()


class Runner:
    """Runs a step in the fastest way that `mode` and the machine allow.

    `mode` is auto, on or off; or None for a step with code that needs plain torch.
    """

    def __init__(self, step: Step, mode: str | None) -> None:
        self.step, self.mode = step, mode
        self._faster: Repeat | None = None
        self._eager_steps, self._eager_seconds = 0, 0.0
        self.compiled = False
        self._settled = mode is None
        self.expected = -1
        """For its owner to note when it last called `prepare`."""

    def prepare(self, steps: int) -> None:
        """Compile, if that beats taking this many steps eagerly. It may call the step."""
        if self._settled or steps <= 0:
            return
        on_cpu = self.step.tensors()[0].is_cpu
        # On the CPU both forms give the same bits, so the choice may depend on the run's length.
        worthwhile = not on_cpu or self._is_slow(steps) or self._package.exists()
        if self.mode == "auto" and not worthwhile:
            return
        self._settled = True
        if self.mode != "off":
            try:
                self._faster = self._load() if on_cpu else _graphed(just_in_time(self.step))
                self.compiled = True
                return
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                reason = f"The step cannot be compiled here: {first_line(error)}"
                if self.mode == "on":
                    raise InputError(f"{reason} Use --compile auto or off.") from error
                _log.warning("%s Going on without.", reason)
        if not on_cpu:
            self._faster = _graphed(self.step.eager)

    def repeat(self, times: int) -> None:
        (self._faster or self._eagerly)(times)

    def _eagerly(self, times: int) -> None:
        began = time.perf_counter()
        with torch.inference_mode(self.mode is not None):
            _looped(self.step.eager)(times)
        self._eager_steps += times
        self._eager_seconds += time.perf_counter() - began

    def _is_slow(self, steps: int) -> bool:
        timed = self._eager_steps >= _STEPS_TO_TIME
        return timed and steps * self._eager_seconds / self._eager_steps > _SECONDS_TO_COMPILE

    @cached_property
    def _package(self) -> Path:
        # Virtual machines hide features of a CPU, and may share a home folder.
        cpu = (
            llvmlite.binding.get_host_cpu_name(),
            llvmlite.binding.get_host_cpu_features().flatten(),
        )
        machine = (torch.__version__, platform.libc_ver(), cpu)
        digest = hashlib.sha256(f"{self.step.signature}{machine}".encode()).hexdigest()[:24]
        return cache_folder(*_SOURCES) / f"{digest}.pt2"

    def _load(self) -> Repeat:
        """The step is built ahead of time, so later runs load it without importing the compiler."""
        if not _is_whole(self._package):
            _build(self.step, self._package)
        loader = torch._C._aoti.AOTIModelPackageLoader(str(self._package), "model", True, 1, -1)
        tensors = self.step.tensors()
        return _looped(lambda: loader.run(tensors))


def _is_whole(package: Path) -> bool:
    try:
        with zipfile.ZipFile(package) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def _build(step: Step, package: Path) -> None:
    if not any(map(shutil.which, [os.environ["CXX"]] if "CXX" in os.environ else ["c++", "cl"])):
        raise FileNotFoundError("there is no C++ compiler.")
    _log.info("Compiling the step. Later runs of the same shape will reuse it.")
    package.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=package.parent) as folder,
        warnings.catch_warnings(action="ignore"),
    ):
        program = torch.export.export(_traced(step), tuple(step.tensors()))
        built = Path(folder, package.name)
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(built), inductor_configs=dict(_CPU_OPTIONS)
        )
        built.replace(package)


def _traced(step: Step) -> torch.nn.Module:
    """The step as plain operations, with those that autograd makes written out."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(step, tracing_mode="fake")(*step.tensors())


def just_in_time(step: Step) -> Callable[[], Any]:
    tensors, graph = step.tensors(), _traced(step)
    options: dict[str, Any] = {"reorder_for_locality": False}
    compiled = torch.compile(graph, fullgraph=True, dynamic=False, options=options)
    return lambda: compiled(*tensors)


def _graphed(function: Callable[[], Any]) -> Repeat:
    """Capture the kernels of one call, and of several, to launch them without Python."""
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        _looped(function)(3)
    torch.cuda.current_stream().wait_stream(warm_up)
    one, several = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    for graph, calls in ((one, 1), (several, _STEPS_A_GRAPH)):
        with torch.cuda.graph(graph):
            _looped(function)(calls)

    def repeat(times: int) -> None:
        _looped(several.replay)(times // _STEPS_A_GRAPH)
        _looped(one.replay)(times % _STEPS_A_GRAPH)

    return repeat


def _looped(function: Callable[[], Any]) -> Repeat:
    def repeat(times: int) -> None:
        for _ in range(times):
            function()

    return repeat
