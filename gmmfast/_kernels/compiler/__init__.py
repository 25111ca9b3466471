"""From Python functions to machine code, and the records that they work on. It knows nothing of
mixtures."""

from .jit import Kernel
from .records import Doubles, Indices, Integers, Reals, Record, Singles, Stored
from .routines import routine
from .simd import call, micro
from .workspace import APART, aligned, new, taken
