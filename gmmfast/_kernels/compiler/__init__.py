"""From Python functions to machine code, and the records that they work on. It knows nothing of
mixtures."""

from .jit import Kernel
from .records import Doubles, Indices, Integers, Reals, Record, Singles, Stored
from .routines import routine
from .simd import call, micro
from .workspace import array, constant, new, part, parts, shared

__all__ = ["Doubles", "Indices", "Integers", "Kernel", "Reals", "Record", "Singles", "Stored"]
__all__ += ["array", "call", "constant", "micro", "new", "part", "parts", "routine", "shared"]
