"""A digest of an array at the speed of memory, to tell whether it has been edited."""

import numpy as np

from . import threads
from .compiler import Integers, Kernel, Record, micro
from .compiler.simd import Cell, Int, Pointer, loop

_LANES = 32  # on every CPU, so that a pickled digest stays valid
_PIECE = 1 << 15  # words
_ODD = 0x2545F4914F6CDD1D


class Words(Record):
    words: Integers
    size: int
    digests: Integers  # (pieces, _LANES)


@micro
def _mix(words: Pointer, size: Int, out: Pointer) -> None:
    """Each step is one to one, so a change in one word always shows. The product carries a change
    upwards and the shift downwards, so that several cancel only by a chance of 2^-64."""
    state = Cell(words.splat(1, _LANES))
    for i in loop(0, size, _LANES):
        product = (state + words.load(i, _LANES)) * _ODD
        state.set(product ^ (product >> 29))
    out.store(0, state)


@Kernel
def mix(job: Words, piece: int, worker: int) -> None:
    first = piece * _PIECE
    _mix(job.words + first, min(job.size - first, _PIECE), job.digests + piece * _LANES)


def digest(array: np.ndarray) -> bytes:
    """Of a numeric array's bits. A small one is its own digest."""
    if array.nbytes <= 1 << 15:
        return array.tobytes()
    raw = np.require(array, requirements=["C", "A"]).reshape(-1).view(np.uint8)
    size = len(raw) // (8 * _LANES) * _LANES
    pieces = -(-size // _PIECE)
    digests = np.empty(pieces * _LANES, np.int64)
    job = Words(size=size).set(words=raw[: 8 * size].view(np.int64), digests=digests)
    threads.run(mix, job, pieces, 8 * size)
    return digests.tobytes() + raw[8 * size :].tobytes()
