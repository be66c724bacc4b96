"""Compiles a loop into an object file, with numba and LLVM."""

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types

from batchcredal.loops.arguments import Kind, entry_source
from batchcredal.loops.processor import ENTRY, target_machine

# Under numpy's rules a division by zero does not raise, which would take a call into numba.
_OPTIONS = {"error_model": "numpy"}


def object_code(loop: Callable[..., None], kinds: Sequence[Kind]) -> tuple[bytes, bool]:
    """Return the object file, and whether it stands alone, so that a process without numba can run it."""
    names = {"carray": numba.carray, "loop": _with_helpers(loop)}
    names |= {f"type_{position}": kind[0] for position, kind in enumerate(kinds) if kind is not None}
    signature = types.void(types.CPointer(types.voidptr), types.CPointer(types.int64))
    entry = numba.cfunc(signature, **_OPTIONS)(eval(entry_source(kinds), names))
    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = ENTRY
    # The optimiser drops unused code only if it is private. That includes numba's handling of exceptions.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY:
            value.linkage = "internal"
    machine = target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = True  # This turns a loop of a few fixed steps into one vector instruction.
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    return machine.emit_object(module), all(name.startswith("llvm.") for name in needed)


def _with_helpers(loop: Callable[..., None]) -> Any:
    """Return a loop for numba to compile, in a copy of its module in which the other functions are numba's too."""
    names = dict(loop.__globals__)
    for name, function in loop.__globals__.items():
        if inspect.isfunction(function) and function.__module__ == loop.__module__:
            copy = FunctionType(inspect.unwrap(function).__code__, names)
            names[name] = numba.njit(inline="always", **_OPTIONS)(copy)
    return names[loop.__name__]
