"""Records, which kernels receive by address.

A record is a row of 8-byte slots, so every kernel has the same machine signature. That lets one
parallel shell run them all, and lets each stage of a pass be compiled once, alone, whatever it is
combined with. In a kernel, an array field is a pointer to its first element.
"""

import ctypes
from functools import cache
from inspect import get_annotations
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, get_origin

import numpy as np

# Array fields, by dtype. Any other field is an int, a float, a record or a list of records.
Doubles = Annotated[Any, "float64"]
Integers = Annotated[Any, "int64"]
Singles = Annotated[Any, "float32"]
Indices = Annotated[Any, "int32"]
Reals = Annotated[Any, "real"]  # the dtype of the arithmetic
Stored = Annotated[Any, "stored"]  # the dtype that the data came in

if TYPE_CHECKING:
    from _ctypes import _PyCStructType as _StructureType
else:
    _StructureType = type(ctypes.Structure)
_HEADER, _pointer_at = object.__basicsize__, ctypes.c_ssize_t.from_address


def data_address(array: np.ndarray) -> int:
    """NumPy's ABI puts it first in the object. `array.ctypes.data` takes ten times as long, which
    was a seventh of a small fit."""
    return _pointer_at(id(array) + _HEADER).value


class _Link:
    """A field that holds an address. Python reads a view of what is there, and
    assigns an array, a record, a list of records or None, which is then kept alive."""

    def __init__(self, name: str, kind: Any, slot: Any) -> None:
        self.name, self.kind, self.slot = name, kind, slot
        self.dtype = {Doubles: np.float64, Integers: np.int64}.get(kind)
        is_list = get_origin(kind) is list
        self.finder = "record" if isinstance(kind, _Slotted) else "records" if is_list else "array"

    def __get__(self, record: "Record", owner: type | None = None) -> Any:
        if record.space is None:
            return vars(record).get(self.name)
        address = self.slot.__get__(record)
        return getattr(record.space, self.finder)(self.kind, address) if address else None

    def __set__(self, record: "Record", value: Any) -> None:
        if isinstance(value, np.ndarray):
            value = value if self.dtype is None else np.ascontiguousarray(value, self.dtype)
            address = data_address(value)
        elif isinstance(value, list):
            value = value, np.array([ctypes.addressof(each) for each in value], np.int64)
            address = data_address(value[1])
        else:
            address = 0 if value is None else ctypes.addressof(value)
        if (space := record.space) is None:
            vars(record)[self.name] = value
        elif not isinstance(value, Record) or value.space is not space:
            space.lent[ctypes.addressof(record), self.name] = value
        self.slot.__set__(record, address)


class _Slotted(_StructureType):
    """Gives each annotation a slot."""

    def __init__(cls, *definition: Any) -> None:
        super().__init__(*definition)
        kinds = {k: v for k, v in get_annotations(cls).items() if cls.__name__ != "Record"}
        if not kinds:
            return
        cls.kinds = kinds
        cls.declared = {name: vars(cls)[name] for name in kinds if name in vars(cls)}
        cls._fields_ = [
            (k, ctypes.c_double if v is float else ctypes.c_int64) for k, v in kinds.items()
        ]
        for name, kind in kinds.items():
            if kind not in (int, float):
                setattr(cls, name, _Link(name, kind, vars(cls)[name]))


class Record(ctypes.Structure, metaclass=_Slotted):
    """A field that declares nothing starts as zero. See `workspace` for what it can declare."""

    kinds: ClassVar[dict[str, Any]]  # the annotation of each field
    declared: ClassVar[dict[str, Any]]
    space: Any = None  # the workspace that it lies in

    def set(self, **values: object) -> Self:
        for name, value in values.items():
            if name not in self.kinds:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}.")
            setattr(self, name, value)
        return self

    def _replace(self, **values: object) -> Self:
        """Return a copy of a record outside any workspace. It shares the arrays that stay."""
        other = type(self).from_buffer_copy(self)
        vars(other).update(vars(self))
        for name, value in values.items():
            setattr(other, name, value)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy the values, since an address means nothing in another process."""
        return _rebuilt, (
            type(self),
            {name: getattr(self, name) for name in self.kinds} | vars(self),
        )

    def copy_from(self, other: Self, first: str, count: int) -> None:
        """Some adjacent fields. The caller keeps the other record alive."""
        at = vars(type(self))[first].slot.offset
        ctypes.memmove(ctypes.addressof(self) + at, ctypes.addressof(other) + at, 8 * count)


def _rebuilt(kind: type[Record], values: dict[str, Any]) -> Record:
    return kind.__new__(kind)._replace(**values)


Address = int | Record  # in a routine, any record passes as an integer
_entry = cache(ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5))
_RESULT = ctypes.c_int64()
_UNUSED = ctypes.addressof(_RESULT)


def enter(kernel: int, *arguments: Address) -> None:
    """Call the kernel at an address from Python, without the interpreter lock."""
    words = [ctypes.addressof(a) if isinstance(a, Record) else a for a in arguments]
    _entry(kernel)(_UNUSED, _UNUSED, *words, *[0] * (3 - len(words)))
