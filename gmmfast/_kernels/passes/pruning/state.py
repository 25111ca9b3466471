"""What pruning keeps from one pass to the next."""

from typing import NamedTuple

from ...compiler.records import Doubles, Indices, Record, Singles, fields
from ...compiler.workspace import Blueprint, Place

CHUNK = 64  # components whose bounds are tested at once
SHELLS = 64  # by distance, in each component. On image descriptors they save a third of the pairs


@fields
class Pruning(Record):
    """Arrays have an entry for each component, unless they give a shape."""

    pitch: int  # K, in whole chunks
    cell: int  # elements in a factor
    is_square: int
    bounds: Singles  # (tiles, pitch), in the units of `densities`
    levels: Doubles  # (tiles,): what a component had to reach in the last pass
    row_order: Indices  # (n,)
    keys: Indices  # (n,): see `ordering.write_keys`
    turns: Doubles  # the components, in the order in which their rows go
    starts: Indices  # (K + 1, shells): for sorting the keys
    # The mixture of the last pass, and the change to this one.
    size: int  # or zero, if the bounds say nothing
    means: Doubles
    factors: Doubles
    stretches: Singles
    shifts: Singles
    margins: Doubles  # see `drift._stretch`
    matrices: Doubles  # (workers, 2, cell): scratch
    cutoffs: Doubles  # log2 of its share
    reaches: Singles  # its constant, less that
    mean_weight: float
    # When to order the rows.
    worth_keeping: float  # the share of pairs that matter, up to which pruning pays
    scattered: float  # how much less, if a row's values lie apart in memory
    is_on: int
    stride: int
    n_passes: int
    needs_no_keys: int
    n_misses: int  # times that it was turned off
    spent: float  # full passes' worth of densities, since the rows were ordered
    budget: float


class Room(NamedTuple):
    """What the state's sizes follow from."""

    n: int
    d: int
    size: int
    cell: int  # elements in a factor
    factors: int  # how many there are
    worth_keeping: float
    scattered: float
    tile_rows: int = 0

    @property
    def tiles(self) -> int:
        return -(-self.n // self.tile_rows)

    @property
    def pitch(self) -> int:
        return -(-self.size // CHUNK) * CHUNK

    @property
    def n_bytes(self) -> int:
        """Besides each worker's two matrices."""
        mixture = self.factors * self.cell + self.pitch * (self.d + 6 + SHELLS)
        return self.tiles * (4 * self.pitch + 8) + 8 * self.n + 8 * mixture

    def lay_out(self, blueprint: Blueprint, workers: int) -> Place:
        array, (n, d, size, cell, factors, worth_keeping, scattered, _) = blueprint.array, self
        return blueprint.record(
            Pruning,
            pitch=self.pitch,
            cell=cell,
            worth_keeping=worth_keeping,
            scattered=scattered,
            is_square=cell > d,
            bounds=array(self.tiles * self.pitch, "float32", is_zeroed=False),
            levels=array(self.tiles),
            row_order=array(n, "int32", is_zeroed=False),
            keys=array(n, "int32", is_zeroed=False),
            starts=array((size + 1) * SHELLS, "int32", is_zeroed=False),
            means=array(size * d),
            factors=array(factors * cell, is_zeroed=False),
            matrices=array(workers * 2 * max(cell, d), is_zeroed=False),
            **{name: array(size) for name in ("turns", "margins", "cutoffs")},
            **{name: array(self.pitch, "float32") for name in ("stretches", "shifts", "reaches")},
        )
