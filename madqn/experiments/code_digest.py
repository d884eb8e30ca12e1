"""A hash of the user's own code, so that results are not reused once it has changed."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, Path)
_OURS = ("madqn", "gymnasium", "torch", "numpy", "builtins")
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def code_digest(roots: Iterable[Any]) -> str:
    """Follows objects to their classes, functions to what they name, and modules to their files."""
    digest, seen, waiting = hashlib.sha256(), {}, list(roots)
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, _PLAIN):
            digest.update(repr(thing).encode())
        elif isinstance(thing, np.ndarray | torch.Tensor):
            array = thing if isinstance(thing, np.ndarray) else thing.double().numpy(force=True)
            waiting += [array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()]
        elif id(thing) not in seen:
            seen[id(thing)] = thing  # Kept alive, so that no other takes its id.
            waiting += _parts(thing)
    return digest.hexdigest()


def _parts(thing: Any) -> Iterator[Any]:
    match thing:
        case tuple() | list():
            yield from thing
        case set() | frozenset():
            yield from sorted(repr(item) for item in thing if isinstance(item, _PLAIN))
        case dict():
            yield from thing.items()
        case partial():
            yield from (thing.func, thing.args, thing.keywords)
        case MethodType():
            yield from (thing.__func__, thing.__self__)
        case property():
            yield thing.fget
        case staticmethod() | classmethod():
            yield thing.__func__
        case CodeType():
            yield from (thing.co_code, thing.co_consts, thing.co_names)
        case ModuleType():
            yield from _of_module(thing)
        case type() | FunctionType():
            yield thing.__qualname__
            yield from _of_definition(thing)
        case _:
            yield from (type(thing), getattr(thing, "__dict__", None))


def _of_definition(thing: type | FunctionType) -> Iterator[Any]:
    """A worker imports what has a name in a module, and gets the rest as it is in memory."""
    module = sys.modules.get(thing.__module__)
    if module and module.__name__ != "__main__" and "<" not in thing.__qualname__:
        yield module
    elif isinstance(thing, type):
        yield from (thing.__bases__, dict(vars(thing)))
    else:
        yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__)
        yield [thing.__globals__.get(name) for name in _names(thing.__code__)]
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                yield cell.cell_contents


def _of_module(module: ModuleType) -> Iterator[Any]:
    file = getattr(module, "__file__", None)
    if module.__name__.partition(".")[0] in _OURS or not (file and Path(file).is_file()):
        return
    yield Path(file).read_bytes()
    if file.endswith(".py") and _is_local(module):
        imported = filter(None, map(sys.modules.get, _imported(module)))
        yield from (each for each in imported if _is_local(each))


def _is_local(module: ModuleType) -> bool:
    return not (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED)


def _imported(module: ModuleType) -> list[str]:
    """From its import statements, since `from settings import RATE` leaves no trace of them."""
    names = []
    for node in ast.walk(ast.parse(Path(module.__file__ or "").read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
