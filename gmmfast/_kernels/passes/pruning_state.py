"""What pruning keeps from one pass to the next."""

from typing import NamedTuple

from ..compiler import Doubles, Indices, Record, Singles
from ..compiler.workspace import array, constant

CHUNK = 64  # components whose bounds are tested at once
SHELLS = 64  # by distance, in each component. On image descriptors they save a third of the pairs


class Pruning(Record):
    pitch: int = constant()  # K, in whole chunks
    cell: int = constant()
    is_square: int = constant(lambda s: s.cell > s.d)
    bounds: Singles = array("tiles", "pitch", is_zeroed=False)  # in the units of `densities`
    levels: Doubles = array("tiles")  # what a component had to reach in the last pass
    row_order: Indices = array("n", is_zeroed=False)
    keys: Indices = array("n", is_zeroed=False)  # see `ordering.write_keys`
    turns: Doubles = array("K")  # the components, in the order in which their rows go
    distances: Doubles = array("K")  # by which they are put in that order
    starts: Indices = array(lambda s: s.K + 1, SHELLS, is_zeroed=False)  # for sorting the keys
    # The mixture of the last pass, and the change to this one.
    size: int  # or zero, if the bounds say nothing
    means: Doubles = array("K", "d")
    factors: Doubles = array("factors", "cell", is_zeroed=False)
    stretches: Singles = array("pitch")
    shifts: Singles = array("pitch")
    margins: Doubles = array("K")  # see `drift._stretch`
    matrices: Doubles = array("workers", 2, lambda s: max(s.cell, s.d), is_zeroed=False)  # scratch
    cutoffs: Doubles = array("K")  # log2 of its share
    reaches: Singles = array("pitch")  # its constant, less that
    mean_weight: float
    # When to order the rows.
    worth_keeping: float = constant()  # the share of pairs that matter, up to which pruning pays
    scattered: float = constant()  # how much less, if a row's values lie apart in memory
    is_on: int
    stride: int
    n_passes: int
    needs_no_keys: int
    n_misses: int  # times that it was turned off
    spent: float  # full passes' worth of densities, since the rows were ordered
    budget: float


class PruningSizes(NamedTuple):
    n: int
    d: int
    K: int
    cell: int  # elements in a factor
    factors: int  # how many there are
    worth_keeping: float
    scattered: float
    tile_rows: int = 0
    workers: int = 0

    @property
    def tiles(self) -> int:
        return -(-self.n // self.tile_rows)

    @property
    def pitch(self) -> int:
        return -(-self.K // CHUNK) * CHUNK
