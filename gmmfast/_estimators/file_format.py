"""The saved model: one versioned ``.npz`` with no pickle. docs/saving.md describes the format."""

import io
import json
import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

import numpy as np

from .._data.sources import check_values
from .._em.online import Seen
from .._kernels.update import Floor
from .._model.layout import Layout
from .._model.stats import Stats
from .._search.stream import Stream, WarmUp
from . import parameters
from .options import Prior

T = TypeVar("T")
File = str | os.PathLike[str] | BinaryIO
FORMAT, VERSION = "gmmfast", 2
_PARTS = ("settings", "fitted", "state")


class Saved(NamedTuple):
    """A model, as plain values under the names that the format gives them."""

    name: str  # of its class
    settings: dict[str, Any]
    fitted: dict[str, Any]
    state: dict[str, Any]


class Memory(NamedTuple):
    """What `partial_fit` and `summary` go on from, besides the fitted attributes."""

    regulariser: Floor | None = None
    typical: float = 1.0  # see `Survey`
    stream: Stream | None = None
    log_likelihood: float | None = None  # a sum, at the last E step of a fit that converged


def state_of(memory: Memory) -> dict[str, Any]:
    """The names here are the format's, and must outlive any change to the engine's."""
    floor, typical, stream, log_likelihood = memory
    state: dict[str, Any] = {"typical_weight": typical, "regulariser": None, "stream": None}
    state["log_likelihood"] = log_likelihood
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


def _amounts(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    if ((amounts := parameters.array(value, shape, name)) < 0).any():
        raise ValueError(f"{name} is negative")
    return amounts


def memory_of(state: dict[str, Any], layout: Layout, shape: tuple[int, ...]) -> Memory:
    """For a model with means of this shape. Version 1 has no typical weight or likelihood."""
    floor, saved, stream = None, state["stream"], None
    typical = float(_amounts(state.get("typical_weight", 1.0), (), "typical_weight"))
    if given := state["regulariser"]:
        values = _amounts(given["floor"], (layout.width(shape[1]),), "regulariser")
        floor = Floor(
            values, float(_amounts(given["ridge"], (), "ridge")), bool(given["is_automatic"])
        )
    if saved and floor:
        shapes = {"counts": shape[:1], "means": shape, "scatters": layout.shape(*shape)}
        counts, means, scatters = (
            parameters.array(saved["stats"][k], s, k) for k, s in shapes.items()
        )
        if counts.min() < 0 or layout.diagonals(scatters).min() < 0:
            raise ValueError("stats has a negative count or variance")
        weights = _amounts(saved["weights"], (len(saved["rows"]),), "weights")
        rows = np.array(saved["rows"], float).reshape(len(weights), shape[1])
        check_values(rows, None)
        kept = WarmUp(rows, weights, int(saved["searched"]), int(saved["seed"]))
        seen = Seen(float(_amounts(saved["seen"], (), "seen")), typical)
        stream = Stream(
            Stats(layout, counts, means, scatters), seen, floor, kept if kept.searched else None
        )
    if (total := state.get("log_likelihood")) is not None:
        total = float(parameters.array(total, (), "log_likelihood"))
    return Memory(floor, typical, stream, total)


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


def _replace(path: str | os.PathLike[str], entries: dict[str, Any]) -> None:
    """Atomically."""
    target = Path(path).resolve()
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(
            f"{path} is not a plain file, so save will not replace it. To write to a pipe or a "
            "device, open it and give the file object."
        )
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            np.savez(file, **entries)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _binary(file: Any) -> BinaryIO:
    if isinstance(file, io.TextIOBase) or not (hasattr(file, "read") or hasattr(file, "write")):
        raise TypeError(f"Give a path, or a file opened in binary mode; not {type(file).__name__}.")
    return cast(BinaryIO, file)


def write(saved: Saved, file: File) -> None:
    entries: dict[str, Any] = {}
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "class": saved.name}
    for part in _PARTS:
        header[part] = {
            key: _encode(value, key, entries) for key, value in getattr(saved, part).items()
        }
    entries = {"header": json.dumps(header), **entries}
    if isinstance(file, str | os.PathLike):
        _replace(file, entries)
    else:
        np.savez(whole := io.BytesIO(), **entries)  # it seeks back, which many files cannot
        _binary(file).write(whole.getbuffer())


class _DamagedError(Exception):
    """Stands for the many errors of zipfile, zlib and NumPy."""


class _Archive:
    """Inflates an entry only when it is asked for."""

    def __init__(self, file: BinaryIO) -> None:
        try:
            self.entries: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
        except Exception as error:
            raise _DamagedError(error) from error

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.entries.files:
            raise KeyError(name)
        try:
            return np.asarray(self.entries[name])
        except Exception as error:
            raise _DamagedError(error) from error

    def header(self) -> dict[str, Any] | None:
        """`write` does not compress, so no header of ours is far larger than the file."""
        with suppress(KeyError, TypeError, ValueError):
            entry = self.entries.zip.getinfo("header.npy")
            if entry.file_size <= max(entry.compress_size, 1 << 24):
                header = json.loads(str(self["header"]))
                if header["format"] == FORMAT and int(header["version"]) >= 1:
                    return dict(header)
        return None


def _read(archive: _Archive, name: object, restore: Callable[[Saved], T]) -> T:
    if (header := archive.header()) is None:
        raise ValueError(f"{name} is not a gmmfast model: it has no gmmfast header.")
    if (version := int(header["version"])) > VERSION:
        raise ValueError(
            f"{name} has format version {version}, newer than this gmmfast reads ({VERSION}). "
            "Upgrade gmmfast."
        )
    try:
        parts = ({k: _decode(value, archive) for k, value in header[p].items()} for p in _PARTS)
        return restore(Saved(header["class"], *parts))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} holds an inconsistent model: {reason}") from error


def read(file: File, restore: Callable[[Saved], T]) -> T:
    """Whatever `restore` finds wrong with the contents is reported as a fault of the file."""
    with (
        open(file, "rb")
        if isinstance(file, str | os.PathLike)
        else nullcontext(_binary(file)) as opened
    ):
        name = getattr(opened, "name", "The file")
        try:
            return _read(
                _Archive(opened if opened.seekable() else io.BytesIO(opened.read())), name, restore
            )
        except _DamagedError as error:
            raise ValueError(
                f"{name} is truncated, damaged or not a gmmfast model: {error}"
            ) from error
