"""How a loop's arguments reach its machine code: as one list of 64-bit *words*."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# The type of an array's values and its number of axes, or None for an integer.
# A loop is compiled once for each list of kinds that it is called with.
Kind = tuple[np.dtype[Any], int] | None


def kind_of(argument: Any) -> Kind:
    return (argument.dtype, argument.ndim) if isinstance(argument, np.ndarray) else None


def words_of(argument: Any) -> tuple[int, ...]:
    """Return an integer as it is, and an array as its address and then its shape."""
    if not isinstance(argument, np.ndarray):
        return (argument,)
    if not (argument.flags.c_contiguous and argument.flags.aligned):
        raise TypeError("A compiled loop takes only aligned, C-contiguous arrays.")
    return (argument.ctypes.data, *argument.shape)


def entry_source(kinds: Sequence[Kind]) -> str:
    """Write the function that turns the words back into arguments, and calls `loop` with them.

    It has the words twice, as `addresses` and as `numbers`. The values of argument n have the type `type_n`.
    """
    arguments = []
    word = 0
    for position, kind in enumerate(kinds):
        if kind is None:
            arguments.append(f"numbers[{word}]")
        else:
            shape = "".join(f"numbers[{word + 1 + axis}], " for axis in range(kind[1]))
            arguments.append(f"carray(addresses[{word}], ({shape}), type_{position})")
            word += kind[1]
        word += 1
    return f"lambda addresses, numbers: loop({', '.join(arguments)})"
