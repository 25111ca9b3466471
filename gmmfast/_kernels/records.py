"""Named tuples that kernels receive by address, and calls to kernels by address.

A record is a row of 8-byte slots, so every kernel has the same machine signature. That lets one
parallel shell run them all, and lets each stage of a pass be compiled once, alone, whatever it is
combined with. In a kernel, an array field is a pointer to its first element.
"""

from functools import cache
from typing import Annotated, Any, get_args

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import models, register_model

from .simd import I64, PointerType, builtin

# Field kinds: what Python passes, and what the kernel sees a pointer to.
Doubles = Annotated[Any, "array", "float64"]
Integers = Annotated[Any, "array", "int64"]
Arena = Annotated[Any, "array", "uint8"]  # from `arena`; if a record has one, it comes first
Workspace = Annotated[Any, "offset", "real"]  # bytes into the arena
RealsAt = Annotated[Any, "address", "real"]
DoublesAt = Annotated[Any, "address", "float64"]
StoredAt = Annotated[Any, "address", "stored"]  # the data, in the dtype that it came in

_ALIGNMENT = 64
_SCALARS = {int: types.int64, float: types.float64}


def arena(n_bytes: int) -> np.ndarray:
    """Zeroed working memory. Offsets count from its first cache-line boundary."""
    return np.zeros(n_bytes + _ALIGNMENT, np.uint8)


class RecordType(types.Type):
    def __init__(self, label: str, fields: tuple[tuple[str, Any, bool], ...]) -> None:
        self.fields = {name: (slot, *rest) for slot, (name, *rest) in enumerate(fields)}
        super().__init__(label)


@register_model(RecordType)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RecordType) -> None:
        super().__init__(manager, kind, I64)


@cache
def record_type(fields: type, real: str, stored: str) -> RecordType:
    """How a kernel that computes in `real`, on data of dtype `stored`, sees a named tuple."""

    def seen(kind: Any) -> Any:
        if kind in _SCALARS:
            return _SCALARS[kind]
        element = get_args(kind)[2]
        dtype = {"real": real, "stored": stored}.get(element, element)
        return PointerType(from_dtype(np.dtype(dtype)))

    layout = [(name, seen(k), k is Workspace) for name, k in fields.__annotations__.items()]
    return RecordType(f"{fields.__name__}_{real}_{stored}", tuple(layout))


def passed_type(fields: type) -> Any:
    """The Numba type of a named tuple as Python passes it: arrays are flat and contiguous."""

    def passed(kind: Any) -> Any:
        if kind in _SCALARS or get_args(kind)[1] != "array":
            return _SCALARS.get(kind, types.int64)
        return types.Array(from_dtype(np.dtype(get_args(kind)[2])), 1, "C", True)

    return types.Tuple([passed(kind) for kind in fields.__annotations__.values()])


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return record.fields[name][1]


@lower_getattr_generic(RecordType)
def _read_field(context: Any, builder: Any, record: RecordType, address: Any, name: str) -> Any:
    slot, kind, is_offset = record.fields[name]
    slots = builder.inttoptr(address, I64.as_pointer())
    word = builder.load(builder.gep(slots, [I64(slot)]))
    if is_offset:
        start = builder.add(builder.load(slots), I64(_ALIGNMENT - 1))
        word = builder.add(word, builder.and_(start, I64(-_ALIGNMENT)))
    convert = builder.inttoptr if isinstance(kind, PointerType) else builder.bitcast
    return convert(word, context.get_value_type(kind))


def record(fields: tuple[Any, ...]) -> int:
    """In a kernel: write a tuple to the stack, and return its address."""
    raise NotImplementedError("Only compiled code can call this.")


@builtin(record, lambda _: types.int64)
def _write_record(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kinds = signature.args[0]
    slots = cgutils.alloca_once(builder, I64, size=len(kinds))
    for slot, kind in enumerate(kinds):
        value = builder.extract_value(args[0], slot)
        if isinstance(kind, types.Array):
            value = context.make_array(kind)(context, builder, value).data
        convert = builder.bitcast if isinstance(kind, types.Number) else builder.ptrtoint
        builder.store(convert(value, I64), builder.gep(slots, [I64(slot)]))
    return builder.ptrtoint(slots, I64)


def call(address: int, *arguments: Any) -> None:
    """In a kernel: call the kernel at `address` with integers and records."""
    raise NotImplementedError("Only compiled code can call this.")


@builtin(call, lambda *_: types.none)
def _call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kinds = [types.int64] * (len(args) - 1)
    function_type = context.call_conv.get_function_type(types.none, kinds)
    function = builder.inttoptr(args[0], function_type.as_pointer())
    # Numba's convention: where to put the result and an exception, then the arguments.
    results = [cgutils.alloca_once(builder, kind.pointee) for kind in function_type.args[:2]]
    builder.call(function, [*results, *args[1:]])
    return context.get_dummy_value()
