"""A stand-in for a GPU: `with gpu(): madqn.train(..., device="cuda")` on a CPU build of torch.

Its tensors report a second device and hold real data. It refuses NumPy views, mixed devices and
integer matrix products and, during capture, host syncs and copies. A graph records kernels without
running their writes, and replays them on the same memory, as a real one does.

Importing it changes torch for good, so it needs a process of its own.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from madqn.agents import devices

_setup_privateuseone_for_python_backend("gpu")  # A CPU build has no device guard for cuda itself.

aten = torch.ops.aten
GPU = torch.device("gpu", 0)
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.dot}
SYNCING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
capturing = []


class OnGPU(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        self = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=GPU
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnGPU({self.held})"


def mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)(mapped(function, part) for part in value)
    return function(value) if isinstance(value, torch.Tensor) else value


def flat(value):
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in flat(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def gru_cell(of_input, of_state, state, input_bias=0, state_bias=0):
    given, own = (of_input + input_bias).chunk(3, 1), (of_state + state_bias).chunk(3, 1)
    reset, keep = ((given[at] + own[at]).sigmoid() for at in range(2))
    new = (given[2] + reset * own[2]).tanh()
    return new.lerp(state, keep), torch.cat([reset, keep, new, state, own[2]], 1)


def gru_cell_backward(slope, workspace, has_bias):
    reset, keep, new, state, own = workspace.chunk(5, 1)
    of_new = slope * (1 - keep) * (1 - new**2)
    gates = [of_new * own * reset * (1 - reset), slope * (state - new) * keep * (1 - keep)]
    of_input, of_state = (torch.cat([*gates, last], 1) for last in (of_new, of_new * reset))
    return of_input, of_state, slope * keep, of_input.sum(0), of_state.sum(0)


GPU_ONLY = {
    aten._thnn_fused_gru_cell: gru_cell,
    aten._thnn_fused_gru_cell_backward: gru_cell_backward,
}


def run(op, args, kwargs):
    tensors, target = flat([args, list(kwargs.values())]), kwargs.get("device")
    own = [tensor for tensor in tensors if isinstance(tensor, OnGPU)]
    to_gpu = bool(own) if target is None else target.type == GPU.type
    if not (own or to_gpu):
        return op(*args, **kwargs)
    check(op, args, tensors, own, to_gpu)

    def unwrap(tensor):  # A host scalar is read at launch, so a graph keeps its value.
        return tensor.held if isinstance(tensor, OnGPU) else tensor.clone() if capturing else tensor

    inner = mapped(unwrap, args)
    options = {name: mapped(unwrap, value) for name, value in kwargs.items()}
    options |= {"device": torch.device("cpu")} if target else {}
    if op._schema.is_mutable:
        assert torch.Tag.inplace_view not in op.tags, f"The stand-in lacks {op}."
        if capturing:
            capturing[0].append((op, inner, options, []))
        else:
            op(*inner, **options)
        return kwargs.get("out", args[0])
    result = GPU_ONLY.get(op.overloadpacket, op)(*inner, **options)
    if capturing and not op.is_view:
        capturing[0].append((op, inner, options, flat(result)))
    return mapped(OnGPU, result) if to_gpu else result


def check(op, args, tensors, own, to_gpu):
    kind, hosts = op.overloadpacket, [t for t in tensors if not isinstance(t, OnGPU)]
    indices = flat(args[1]) if kind in INDEXING else []
    moves = kind in (aten.copy_, aten._to_copy) and (bool(hosts) or not to_gpu)
    factory = kind.__name__.startswith("new_") or kind.__name__.endswith("_like")
    if not (moves or factory):
        # The host may give indices into a device tensor, and scalars to pointwise operations.
        scalars = torch.Tag.pointwise in op.tags or kind in INDEXING or "fill" in kind.__name__
        for host in hosts:
            written = host is args[0] and (op._schema.is_mutable or kind in INDEXING)
            if written or not (any(host is i for i in indices) or (scalars and host.dim() == 0)):
                raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    if kind in PRODUCTS and not own[0].is_floating_point():
        raise NotImplementedError(f"{op} is not implemented for {own[0].dtype} on CUDA")
    if capturing:
        waits = any(i.dtype == torch.bool for i in indices) if indices else SYNCING & set(op.tags)
        if moves or waits or (indices and hosts) or kind is aten._linalg_check_errors:
            raise RuntimeError(f"{op}: operation not permitted when stream is capturing")


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


class Graph(list):
    def replay(self):
        with _disable_current_modes(), torch.no_grad():
            for op, args, options, outputs in self:
                for output, value in zip(outputs, flat(op(*args, **options)), strict=False):
                    output.copy_(value)


@contextmanager
def capture(graph):
    capturing.append(graph)
    try:
        yield
    finally:
        capturing.pop()


@contextmanager
def gpu():
    with ExitStack() as stack:
        replaced = mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            mem_get_info=lambda device: (2**33, 2**33),
            Stream=mock.Mock,
            current_stream=mock.Mock,
            stream=nullcontext,
            CUDAGraph=Graph,
            graph=capture,
        )
        stack.enter_context(replaced)
        stack.enter_context(mock.patch.object(devices, "GPU", GPU))
        stack.enter_context(mock.patch("torch.inference_mode", return_value=nullcontext()))
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        stack.enter_context(Factories())
        yield
