"""Loads a loop's machine code into this process, from the cache if it is there."""

import inspect
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from batchcredal.loops.arguments import Kind
from batchcredal.loops.cache import CacheEntry
from batchcredal.loops.processor import ENTRY, processor_name, target_machine

log = logging.getLogger(__name__)

_engines: list[llvm.ExecutionEngine] = []  # Machine code lasts only as long as the engine that loaded it.


def entry_address(loop: Callable[..., None], kinds: Sequence[Kind]) -> int:
    """Return the address of the function that `entry_source` describes."""
    module = Path(inspect.getfile(loop))
    sources = [module, *sorted(Path(__file__).parent.glob("*.py"))]
    cached = CacheEntry(module, loop.__name__, repr((kinds, processor_name(), llvmlite.__version__)), sources)
    if (code := cached.read()) is None:
        from batchcredal.loops.compiling import object_code

        log.debug("Compiling %s.", loop.__name__)
        code, stands_alone = object_code(loop, kinds)
        if stands_alone:
            cached.write(code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(ENTRY))
