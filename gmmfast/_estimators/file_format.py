"""The saved model: one versioned ``.npz`` with no pickle. docs/saving.md describes the format."""

import json
import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._em.online import Seen
from .._kernels.update import Floor
from .._model.layout import Layout
from .._model.stats import Stats
from .._search.stream import Stream, WarmUp
from . import parameters
from .options import Prior

T = TypeVar("T")
FORMAT, VERSION = "gmmfast", 2
_PARTS = ("settings", "fitted", "state")


class Saved(NamedTuple):
    """A model, as plain values under the names that the format gives them."""

    name: str  # of its class
    settings: dict[str, Any]
    fitted: dict[str, Any]
    state: dict[str, Any]


class Memory(NamedTuple):
    """What `partial_fit` goes on from, besides the fitted attributes."""

    regulariser: Floor | None = None
    typical: float = 1.0  # see `Survey`
    stream: Stream | None = None


def state_of(memory: Memory) -> dict[str, Any]:
    """The names here are the format's, and must outlive any change to the engine's."""
    floor, typical, stream = memory
    state: dict[str, Any] = {"typical_weight": typical, "regulariser": None, "stream": None}
    if floor:
        state["regulariser"] = {
            "floor": floor.floor,
            "ridge": floor.ridge,
            "is_automatic": floor.clamps,
        }
    if stream and (stats := stream.stats):
        kept = stream.warm_up or WarmUp(np.empty((0, stats.means.shape[1])), np.empty(0), 0, 0)
        state["stream"] = {
            "stats": {"counts": stats.counts, "means": stats.means, "scatters": stats.scatters},
            "seen": stream.seen.weight,
            "rows": kept.rows,
            "weights": kept.weights,
            "searched": kept.searched,
            "seed": kept.seed,
        }
    return state


def memory_of(state: dict[str, Any], layout: Layout, shape: tuple[int, ...]) -> Memory:
    """For a model with means of this shape. Version 1 has no typical weight."""
    floor, saved, stream = None, state["stream"], None
    typical = float(state.get("typical_weight", 1.0))
    if given := state["regulariser"]:
        values = parameters.array(given["floor"], (layout.width(shape[1]),), "regulariser")
        floor = Floor(values, float(given["ridge"]), bool(given["is_automatic"]))
    if saved and floor:
        shapes = {"counts": shape[:1], "means": shape, "scatters": layout.shape(*shape)}
        counts, means, scatters = (
            parameters.array(saved["stats"][k], s, k) for k, s in shapes.items()
        )
        weights = parameters.array(saved["weights"], (len(saved["rows"]),), "weights")
        rows = np.array(saved["rows"], float).reshape(len(weights), shape[1])
        kept = WarmUp(rows, weights, int(saved["searched"]), int(saved["seed"]))
        seen = Seen(float(saved["seen"]), typical)
        stream = Stream(
            Stats(layout, counts, means, scatters), seen, floor, kept if kept.searched else None
        )
    return Memory(floor, typical, stream)


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """JSON for a value. An array goes into `arrays`, and the JSON names it."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else {"float": str(value)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), name, arrays)}
    if isinstance(value, Prior):
        return {"prior": _encode(value._asdict(), name, arrays)}
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        return {"items": _encode(list(map(list, value.items())), name, arrays)}
    if isinstance(value, Mapping):
        return {"dict": {k: _encode(v, f"{name}.{k}", arrays) for k, v in value.items()}}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    array = np.asarray(value)
    if array.dtype == object:
        return {"strings": [str(item) for item in array]}
    arrays[name] = array
    return {"array": name}


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "random_state":
        state = _decode(content, arrays)
        generators = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}
        random = np.random.RandomState(generators[state["bit_generator"]]())
        random.set_state(state)
        return random
    return {
        "float": lambda: float(content),
        "dict": lambda: {key: _decode(item, arrays) for key, item in content.items()},
        "items": lambda: dict(_decode(content, arrays)),
        "prior": lambda: Prior(**_decode(content, arrays)),
        "tuple": lambda: tuple(_decode(content, arrays)),
        "strings": lambda: np.array(content, object),
        "array": lambda: arrays[content],
    }[kind]()


def write(saved: Saved, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "class": saved.name}
    for part in _PARTS:
        header[part] = {
            key: _encode(value, key, arrays) for key, value in getattr(saved, part).items()
        }
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            np.savez(file, header=json.dumps(header), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], restore: Callable[[Saved], T]) -> T:
    """Whatever `restore` finds wrong with the contents is reported as a fault of the file."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        except Exception as error:  # zipfile, zlib and NumPy each have their own
            raise ValueError(
                f"{path} is truncated, damaged or not a gmmfast model: {error}"
            ) from error
    try:
        header = json.loads(str(arrays["header"]))
        is_ours, version = header["format"] == FORMAT, int(header["version"])
    except (KeyError, TypeError, ValueError):
        is_ours = False
    if not is_ours or version < 1:
        raise ValueError(f"{path} is not a gmmfast model: it has no gmmfast header.")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this gmmfast reads ({VERSION}). "
            "Upgrade gmmfast."
        )
    try:
        parts = ({k: _decode(value, arrays) for k, value in header[p].items()} for p in _PARTS)
        return restore(Saved(header["class"], *parts))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} holds an inconsistent model: {reason}") from error
