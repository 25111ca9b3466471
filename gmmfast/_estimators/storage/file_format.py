"""The saved model: one versioned ``.npz`` with no pickle. docs/saving.md describes the format."""

import io
import json
import math
import os
import uuid
from collections.abc import Callable, Mapping, Set
from contextlib import nullcontext, suppress
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

import numpy as np

from ..inputs.settings import Prior

T = TypeVar("T")
File = str | os.PathLike[str] | BinaryIO
FORMAT, VERSION = "gmmfast", 3
_PARTS = ("settings", "fitted", "state")


class Saved(NamedTuple):
    """A model, as plain values under the names that the format gives them."""

    name: str  # of its class
    settings: dict[str, Any]
    fitted: dict[str, Any]
    state: dict[str, Any]


def check_version(version: int, name: object) -> None:
    if version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, newer than this gmmfast reads ({VERSION}). "
            "Upgrade gmmfast."
        )


def _encode_model(saved: Saved, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {"class": saved.name} | {
        part: {key: _encode(value, prefix + key, arrays) for key, value in values.items()}
        for part, values in zip(_PARTS, saved[1:], strict=True)
    }


def _decode_model(header: dict[str, Any], arrays: Any) -> Saved:
    parts = ({key: _decode(value, arrays) for key, value in header[p].items()} for p in _PARTS)
    return Saved(header["class"], *parts)


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """JSON for a value. An array goes into `arrays`, and the JSON names it."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, Real | Decimal):
        return float(value) if math.isfinite(value) else {"float": str(float(value))}
    if isinstance(value, Saved):
        return {"model": _encode_model(value, f"{name}.", arrays)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), name, arrays)}
    if isinstance(value, Prior):
        return {"prior": _encode(value._asdict(), name, arrays)}
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        return {"items": _encode(list(map(list, value.items())), name, arrays)}
    if isinstance(value, Mapping):
        return {"dict": {k: _encode(v, f"{name}.{k}", arrays) for k, v in value.items()}}
    if isinstance(value, list | tuple | Set):
        items = [_encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if (array := np.asarray(value)).dtype != object:
        arrays[name] = array
        return {"array": name}
    if not array.ndim:
        raise TypeError(f"save cannot store {name}, which is a {type(value).__name__}.")
    return {"objects": _encode(array.tolist(), name, arrays)}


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
        "model": lambda: _decode_model(content, arrays),
        "objects": lambda: np.array(_decode(content, arrays), object),
        "strings": lambda: np.array(content, object),  # versions 1 and 2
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
    header = {"format": FORMAT, "version": VERSION} | _encode_model(saved, "", entries)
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
    check_version(int(header["version"]), name)
    try:
        return restore(_decode_model(header, archive))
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
