"""Records that kernels receive by address, and calls to kernels by address.

A record is a row of 8-byte slots, so every kernel has the same machine signature. That lets one
parallel shell run them all, and lets each stage of a pass be compiled once, alone, whatever it is
combined with. In a kernel, an array field is a pointer to its first element.
"""

import ctypes
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import models, register_model

from .internals import (
    AttributeTemplate,
    cgutils,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
)
from .simd import I32, I64, PointerType, builtin

# Array fields, by the dtype that a kernel sees. Any other field is an int, a float or a record.
Doubles = Annotated[Any, "float64"]
Integers = Annotated[Any, "int64"]
Singles = Annotated[Any, "float32"]
Indices = Annotated[Any, "int32"]
Reals = Annotated[Any, "real"]  # the dtype of the arithmetic
Stored = Annotated[Any, "stored"]  # the dtype that the data came in


_HEADER, _pointer_at = object.__basicsize__, ctypes.c_ssize_t.from_address


def data_address(array: np.ndarray) -> int:
    """NumPy's ABI puts it first in the object. `array.ctypes.data` takes ten times as long, which
    was a seventh of a small fit."""
    return _pointer_at(id(array) + _HEADER).value


class Record(ctypes.Structure):
    """Fields are set by name. One that is left out is zero."""

    _dtypes: ClassVar[dict[str, np.dtype | None]]  # that `set` converts an array to

    def pointer_to(self, name: str) -> Any:
        """In a routine: the address of an integer field."""
        raise NotImplementedError("Only compiled code can call this.")

    def set(self, **values: object) -> Self:
        """An array or a record is stored as its address, and kept alive."""
        dtypes, alive = self._dtypes, self.__dict__  # where the fields hide what has their names
        for name, value in values.items():
            dtype = dtypes[name]
            if isinstance(value, np.ndarray):
                alive[name] = array = value if dtype is None else np.ascontiguousarray(value, dtype)
                value = data_address(array)
            elif isinstance(value, Record):
                alive[name], value = value, ctypes.addressof(value)
            setattr(self, name, value or 0)
        return self


Address = int | Record  # a record's field is a record in a kernel, and an int in Python
R = TypeVar("R", bound=type[Record])


def fields(kind: R) -> R:
    """Decorates a record class: gives each annotation a slot."""
    fixed = {Doubles: np.dtype(np.float64), Integers: np.dtype(np.int64)}
    kind._dtypes = {name: fixed.get(field) for name, field in kind.__annotations__.items()}
    kind._fields_ = [
        (name, ctypes.c_double if field is float else ctypes.c_int64)
        for name, field in kind.__annotations__.items()
    ]
    return kind


class RecordType(types.Type):
    def __init__(self, label: str, slots: dict[str, tuple[int, Any]], *dtypes: str) -> None:
        self.fields, self.dtypes = slots, dtypes
        super().__init__("_".join([label, *dtypes]))


@register_model(RecordType)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RecordType) -> None:
        super().__init__(manager, kind, I64)


@cache
def numba_type(kind: Any, real: str, stored: str) -> Any:
    """How a kernel that computes in `real`, on data of dtype `stored`, sees a field."""
    if kind in (int, Address, float):
        return types.float64 if kind is float else types.int64
    if arguments := get_args(kind):
        dtype = {"real": real, "stored": stored}.get(arguments[1], arguments[1])
        return PointerType(from_dtype(np.dtype(dtype)))
    slots = {
        name: (slot, numba_type(field, real, stored))
        for slot, (name, field) in enumerate(kind.__annotations__.items())
    }
    return RecordType(kind.__name__, slots, real, stored)


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return record.fields[name][1]


def _slot(context: Any, builder: Any, record: RecordType, address: Any, name: str) -> Any:
    slot, kind = record.fields[name]
    word = builder.gep(builder.inttoptr(address, I64.as_pointer()), [I64(slot)])
    return builder.bitcast(word, context.get_value_type(kind).as_pointer())


@lower_getattr_generic(RecordType)
def _read_field(context: Any, builder: Any, record: RecordType, address: Any, name: str) -> Any:
    return builder.load(_slot(context, builder, record, address, name))


@lower_setattr_generic(RecordType)
def _write_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    record, given = signature.args
    value = context.cast(builder, args[1], given, record.fields[name][1])
    builder.store(value, _slot(context, builder, record, args[0], name))


def call(address: int, *arguments: object) -> None:
    """In a kernel: call the kernel at `address` with integers and records."""
    raise NotImplementedError("Only compiled code can call this.")


def emit_call(builder: Any, address: Any, *arguments: Any) -> None:
    """By Numba's convention: where to put the result and an exception, then the arguments."""
    unused = cgutils.alloca_once(builder, I64)
    function_type = ir.FunctionType(I32, [unused.type] * 2 + [I64] * len(arguments))
    builder.call(
        builder.inttoptr(address, function_type.as_pointer()), [unused, unused, *arguments]
    )


@builtin(call, lambda *_: types.none)
def _call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    emit_call(builder, *args)
    return context.get_dummy_value()


_entry = cache(ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 6))
_RESULT = ctypes.c_int64()
_UNUSED = ctypes.addressof(_RESULT)


def enter(address: int, first: int, second: int = 0, third: int = 0, fourth: int = 0) -> None:
    """From Python: the same call, without the interpreter lock."""
    _entry(address)(_UNUSED, _UNUSED, first, second, third, fourth)
