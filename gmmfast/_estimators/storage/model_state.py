"""What a mixture remembers besides its attributes, and the format's `state` for that.

The names here are the format's, and must outlive any change to the engine's.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._data import check_values
from ..._em import Seen
from ..._kernels import Floor
from ..._model import Layout, Mixture, Stats
from ..._search.stream import Stream
from ..._search.warm_up import Groups, WarmUp
from ..inputs import parameters


class Memory(NamedTuple):
    """What `partial_fit` and `summary` go on from."""

    regulariser: Floor | None = None
    typical: float = 1.0  # see `Survey`
    stream: Stream | None = None
    log_likelihood: float | None = None  # a sum, at the last E step of a fit that converged
    optimism: float = 0.0  # per row, that the criteria leave out


def _moments(stats: Stats) -> dict[str, np.ndarray]:
    return {"counts": stats.counts, "means": stats.means, "scatters": stats.scatters}


def state_of(memory: Memory, mixture: Mixture | None) -> dict[str, Any]:
    """A stream needs its mixture."""
    floor, typical, stream, total, optimism = memory
    state: dict[str, Any] = {"typical_weight": typical, "log_likelihood": total, "stream": None}
    state["optimism"] = optimism
    state["regulariser"] = floor and {
        "floor": floor.floor,
        "ridge": floor.ridge,
        "is_automatic": floor.clamps,
    }
    if stream and stream.stats and mixture:
        state["stream"] = {"stats": _moments(stream.stats), "seen": stream.seen.weight}
        if kept := stream.warm_up:
            stats, n, steps = kept.grouped(mixture)
            groups = _moments(stats) | {"n_rows": n, "steps": steps}
            state["stream"] |= {"groups": groups, "searched": kept.searched, "seed": kept.seed}
    return state


def _amounts(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    if ((amounts := parameters.array(value, shape, name)) < 0).any():
        raise ValueError(f"{name} is negative")
    return amounts


def _stats(saved: dict[str, Any], layout: Layout, size: int, d: int) -> Stats:
    scatters = parameters.array(saved["scatters"], layout.shape(size, d), "scatters")
    if layout.diagonals(scatters).min() < 0:
        raise ValueError("scatters has a negative variance")
    means = parameters.array(saved["means"], (size, d), "means")
    return Stats(layout, _amounts(saved["counts"], (size,), "counts"), means, scatters)


def _warm_up(saved: dict[str, Any], layout: Layout, d: int) -> WarmUp:
    """Versions 1 and 2 hold the rows themselves."""
    rows, groups = np.array(saved.get("rows", []), float).reshape(-1, d), None
    weights = _amounts(saved.get("weights", []), (len(rows),), "weights")
    check_values(rows, None)
    if given := saved.get("groups"):
        stats = _stats(given, layout.by_column, len(given["counts"]), d)
        groups = Groups(
            stats, int(_amounts(given["n_rows"], (), "n_rows")), given["steps"].reshape(d)
        )
        if not (groups.n and stats.counts.all()) or any(groups.steps <= 0):
            raise ValueError("groups has an empty group, or a step that is not positive")
    return WarmUp(rows, weights, int(saved["searched"]), int(saved["seed"]), groups)


def memory_of(state: dict[str, Any], layout: Layout, size: int, d: int) -> Memory:
    """For a model of this shape. Earlier versions lack some of the keys."""
    floor, stream = None, None
    typical = float(_amounts(state.get("typical_weight", 1.0), (), "typical_weight"))
    if given := state["regulariser"]:
        values = _amounts(given["floor"], (layout.width(d),), "regulariser")
        ridge = float(_amounts(given["ridge"], (), "ridge"))
        floor = Floor(values, ridge, bool(given["is_automatic"]))
    if (saved := state["stream"]) and floor:
        seen = Seen(float(_amounts(saved["seen"], (), "seen")), typical)
        kept = _warm_up(saved, layout, d) if saved.get("searched") else None
        stream = Stream(_stats(saved["stats"], layout, size, d), seen, floor, kept)
    if (total := state.get("log_likelihood")) is not None:
        total = float(parameters.array(total, (), "log_likelihood"))
    optimism = float(_amounts(state.get("optimism", 0.0), (), "optimism"))
    return Memory(floor, typical, stream, total, optimism)
