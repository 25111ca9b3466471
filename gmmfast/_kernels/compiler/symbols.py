"""Between annotations and the symbols of `simd`: what a field or a variable holds.

A *kind* is int, float, the dtype of an array, a record class, or a list of one.
"""

from typing import Annotated, Any, get_args, get_origin

import numpy as np
from llvmlite import ir

from . import simd
from .records import Address
from .simd import F32, F64, I64, POINTER, Int, Pointer, Value

DTYPES: dict[str, str] = {}  # "real" and "stored", of the kernel that is being compiled


def kind_for(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        name = get_args(annotation)[1]
        return np.dtype(DTYPES.get(name, name))
    return int if annotation in (Int, Address) else annotation


def llvm_type(kind: Any) -> Any:
    return POINTER if isinstance(kind, np.dtype) else F64 if kind is float else I64


class RecordSymbol:
    """Of a record, or a list of them. Reading or setting a field emits a load or a store."""

    llvm: Any
    kind: Any

    def __init__(self, address: Any, kind: Any) -> None:
        vars(self).update(llvm=address, kind=kind)

    def slot(self, name: str) -> Pointer:
        kind = kind_for(self.kind.kinds[name])
        return Pointer.at(Value(self.llvm), llvm_type(kind)) + list(self.kind.kinds).index(name)

    def __getattr__(self, name: str) -> Any:
        return symbol(self.slot(name)[0].llvm, kind_for(self.kind.kinds[name]))

    def __setattr__(self, name: str, value: Any) -> None:
        self.slot(name)[0] = Value(passed(value, kind_for(self.kind.kinds[name])))

    def __getitem__(self, index: Int) -> "RecordSymbol":
        return RecordSymbol(Pointer.at(Value(self.llvm), I64)[index].llvm, get_args(self.kind)[0])


def symbol(llvm: Any, kind: Any) -> Any:
    if isinstance(kind, np.dtype):
        element = {"f": F32, "d": F64}.get(kind.char) or ir.IntType(8 * kind.itemsize)
        return Pointer(llvm, element, kind.kind != "u")
    return Value(llvm) if kind is int or kind is float else RecordSymbol(llvm, kind)


def kind_of(value: Any) -> Any:
    if isinstance(value, Pointer):
        letter = "f" if not simd.is_integer(value.element) else "i" if value.signed else "u"
        return np.dtype(f"{letter}{simd.bits_in(value.element) // 8}")
    if isinstance(value, Value):
        return int if simd.is_integer(value.kind) else float
    if not isinstance(value, RecordSymbol):
        raise TypeError(f"{value!r} is no number, array or record")
    return value.kind


def widened(value: Any) -> Any:
    """A number, or the symbol of one, as an int64 or a float64. Anything else stays as it is."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit in 64 bits")
    if isinstance(value, int | float):
        return Value(F64(value) if isinstance(value, float) else I64(int(value)))
    if isinstance(value, Value):
        return value.to(llvm_type(kind_of(value)), signed=value.bits > 1)
    return value


def passed(value: Any, kind: Any) -> Any:
    """The LLVM value of a symbol or a number, as this kind. Only an int changes, to a float."""
    value = widened(value)
    given = kind_of(value)
    if given is int and kind is float:
        return value.to(F64).llvm
    is_address = kind is int and isinstance(value, RecordSymbol)
    if not (is_address or (type(given) is type(kind) and given == kind)):
        raise TypeError(f"expected {kind}, got {given}")
    return value.llvm
