"""Micro-kernels: Python functions that run at compile time and emit explicit vector code.

Inside a ``@micro`` function, arguments are symbols. Arithmetic on them emits instructions;
ordinary Python loops and lists unroll into registers; `loop`, `when` and `cases` emit run-time
control flow. ``@njit`` code calls a micro-kernel like any function, and gets it inlined.
Nothing is bounds-checked. ``a * b + c`` may fuse; nothing is ever reassociated.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from .internals import AbstractTemplate, cgutils, infer_global, lower_builtin
from .target import PACKET_REGISTERS, REGISTER_BYTES

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
Int = Any  # a Python int, or the symbol of one
_builder: Any = None  # of the function being lowered; Numba's compiler lock guards it


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _bits(kind: Any) -> int:
    return {F32: 32, F64: 64}.get(_element(kind)) or _element(kind).width


def _is_integer(kind: Any) -> bool:
    return isinstance(_element(kind), ir.IntType)


def _convert(operand: Any, kind: Any, signed: bool = True) -> Any:
    """LLVM value of a number or symbol as `kind`; a scalar is broadcast to a vector kind."""
    if isinstance(operand, Value):
        value = operand.llvm
    else:
        value = _element(kind)(int(operand) if _is_integer(kind) else float(operand))
    if isinstance(kind, ir.VectorType) and not isinstance(value.type, ir.VectorType):
        first = _builder.insert_element(
            kind(ir.Undefined), _convert(Value(value), kind.element), I32(0)
        )
        return _builder.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))
    if value.type == kind:
        return value
    widens = _bits(kind) > _bits(value.type)
    instruction = {
        (True, True): ("sext" if signed else "zext") if widens else "trunc",
        (True, False): "sitofp" if signed else "uitofp",
        (False, True): "fptosi",
        (False, False): "fpext" if widens else "fptrunc",
    }[_is_integer(value.type), _is_integer(kind)]
    return getattr(_builder, instruction)(value, kind)


def _unify(*operands: Any) -> list[Any]:
    """Operands in one type: vector before scalar, float before integer, wide before narrow."""
    kind = max(
        (operand.kind for operand in operands if isinstance(operand, Value)),
        key=lambda k: (isinstance(k, ir.VectorType), not _is_integer(k), _bits(k)),
    )
    return [_convert(operand, kind) for operand in operands]


def _arithmetic(on_integers: str, on_floats: str = "", swap: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = _unify(other, self) if swap else _unify(self, other)
        if _is_integer(a.type):
            return Value(getattr(_builder, on_integers)(a, b))
        return Value(getattr(_builder, on_floats)(a, b, flags=["contract"]))

    return method


def _comparison(symbol: str) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = _unify(self, other)
        compare = _builder.icmp_signed if _is_integer(a.type) else _builder.fcmp_ordered
        return Value(compare(symbol, a, b))

    return method


class Value:
    """The symbol of a scalar or a vector."""

    def __init__(self, llvm: Any) -> None:
        self._llvm, self.kind = llvm, llvm.type

    @property
    def llvm(self) -> Any:
        return self._llvm

    @property
    def bits(self) -> int:
        return _bits(self.kind)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")  # of non-negative integers
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __and__, __or__, __xor__ = map(_arithmetic, ("and_", "or_", "xor"))
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ("<", "<=", ">", ">=", "=="))

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no value at compile time: use `when` or `where`.")

    def _like(self, element: Any) -> Any:
        is_vector = isinstance(self.kind, ir.VectorType)
        return ir.VectorType(element, self.kind.count) if is_vector else element

    def to(self, element: Any, signed: bool = True) -> Value:
        """Each lane converted to `element`."""
        return Value(_convert(self, self._like(element), signed))

    def reinterpret(self) -> Value:
        """The bits of floats as integers, or the reverse."""
        bits = self.bits
        element = {32: F32, 64: F64}[bits] if _is_integer(self.kind) else ir.IntType(bits)
        return Value(_builder.bitcast(self.llvm, self._like(element)))

    def bitmask(self) -> Value:
        """A vector of truth values as one integer, lane 0 in bit 0."""
        return Value(_builder.bitcast(self.llvm, ir.IntType(self.kind.count)))

    def apply(self, name: str, *flags: bool) -> Value:
        """The LLVM intrinsic `name`: sqrt, log, exp, fabs, ctpop, cttz."""
        lanes = f"v{self.kind.count}" if isinstance(self.kind, ir.VectorType) else ""
        suffix = f"{lanes}{'i' if _is_integer(self.kind) else 'f'}{self.bits}"
        arguments = [self.llvm, *map(ir.IntType(1), flags)]
        signature = ir.FunctionType(self.kind, [a.type for a in arguments])
        function = cgutils.get_or_insert_function(
            _builder.module, signature, f"llvm.{name}.{suffix}"
        )
        return Value(_builder.call(function, arguments))

    def halved(self, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
        """Its halves combined, until this many lanes are left."""
        value: Value = self
        while (half := value.kind.count // 2) >= lanes:
            whole, kind = value.llvm, ir.VectorType(I32, half)
            low, high = (
                Value(_builder.shuffle_vector(whole, whole, kind(list(range(at, at + half)))))
                for at in (0, half)
            )
            value = combine(low, high)
        return value

    def fold(self, combine: Callable[[Value, Value], Value] = operator.add) -> Value:
        """All lanes combined pairwise, in a fixed order; by default, their sum."""
        return Value(_builder.extract_element(self.halved(combine, 1).llvm, I32(0)))


class Cell(Value):
    """A variable that lives across run-time loops: ``+=``, ``-=`` and `set` update it."""

    def __init__(self, initial: Value | int) -> None:
        first = initial.llvm if isinstance(initial, Value) else I64(initial)
        with _builder.goto_entry_block():
            self._slot, self.kind = _builder.alloca(first.type), first.type
        _builder.store(first, self._slot)

    @property
    def llvm(self) -> Any:
        return _builder.load(self._slot)

    def set(self, value: Any) -> Cell:
        _builder.store(_convert(value, self.kind), self._slot)
        return self

    def __iadd__(self, other: Any) -> Cell:  # type: ignore[misc]
        return self.set(self + other)

    def __isub__(self, other: Any) -> Cell:  # type: ignore[misc]
        return self.set(self - other)


class Pointer:
    """The symbol of an address. ``p[i]`` is one element and ``p.load(i, n)`` is `n` of them."""

    def __init__(self, llvm: Any, element: Any, signed: bool = True) -> None:
        self.llvm, self.element, self.signed = llvm, element, signed

    @property
    def lanes(self) -> int:
        return REGISTER_BYTES * 8 // _bits(self.element)

    @property
    def packet(self) -> int:
        return PACKET_REGISTERS * self.lanes

    @staticmethod
    def at(address: Value, element: Any) -> Pointer:
        return Pointer(_builder.inttoptr(address.llvm, element.as_pointer()), element)

    def __add__(self, offset: Int) -> Pointer:
        return Pointer(_builder.gep(self.llvm, [_convert(offset, I64)]), self.element, self.signed)

    def __getitem__(self, index: Int) -> Value:
        return Value(_builder.load((self + index).llvm))

    def __setitem__(self, index: Int, value: Any) -> None:
        _builder.store(_convert(value, self.element), (self + index).llvm)

    def cast(self, element: Any) -> Pointer:
        return Pointer(_builder.bitcast(self.llvm, element.as_pointer()), element)

    def splat(self, value: Any, lanes: int) -> Value:
        """A vector of this pointer's element type with `value` in every lane."""
        return Value(_convert(value, ir.VectorType(self.element, lanes)))

    def scalar(self, value: Any) -> Value:
        """`value` in this pointer's element type."""
        return Value(_convert(value, self.element))

    def load(self, index: Int, lanes: int) -> Value:
        kind = ir.VectorType(self.element, lanes)
        address = _builder.bitcast((self + index).llvm, kind.as_pointer())
        return Value(_builder.load(address, align=1))

    def store(self, index: Int, vector: Value) -> None:
        value = vector.to(self.element).llvm
        address = _builder.bitcast((self + index).llvm, value.type.as_pointer())
        _builder.store(value, address, align=1)

    def increase(self, index: Int, vector: Value) -> None:
        """Add a vector to memory, in the memory's precision."""
        self.store(index, self.load(index, vector.kind.count) + vector.to(self.element))

    def gather(self, indices: list[Int]) -> Value:
        vector = ir.VectorType(self.element, len(indices))(ir.Undefined)
        for lane, index in enumerate(indices):
            vector = _builder.insert_element(vector, self[index].llvm, I32(lane))
        return Value(vector)

    def add_atomically(self, amount: Int) -> Value:
        """Returns what the element held. No read or write moves past it."""
        return Value(_builder.atomic_rmw("add", self.llvm, _convert(amount, I64), "seq_cst"))

    def read_atomically(self) -> Value:
        return Value(_builder.load_atomic(self.llvm, "acquire", 8))

    def replace_atomically(self, old: Value, new: Value) -> Value:
        """Whether the element held `old`, and so now holds `new`."""
        result = _builder.cmpxchg(self.llvm, old.llvm, new.llvm, "seq_cst")
        return Value(_builder.extract_value(result, 1))


def table(values: list[Value]) -> Pointer:
    """Scalars on the stack, for a run-time loop to index."""
    with _builder.goto_entry_block():
        pointer = Pointer(_builder.alloca(values[0].kind, len(values)), values[0].kind)
    for index, value in enumerate(values):
        pointer[index] = value
    return pointer


def prefetch(address: Value) -> None:
    """Start to fetch a byte into the second-level cache. Any address is safe."""
    pointer = Pointer.at(address, ir.IntType(8)).llvm
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(_builder.module, signature, "llvm.prefetch.p0")
    _builder.call(function, [pointer, I32(0), I32(2), I32(1)])


def equal(a: Int, b: Int) -> Value:
    return a.equals(b)


def where(condition: Any, a: Any, b: Any) -> Value:
    return Value(_builder.select(condition.llvm, *_unify(a, b)))


def maximum(a: Value, b: Any) -> Value:
    """The larger; `b` if either is NaN."""
    return where(a > b, a, b)


def minimum(a: Int, b: Any) -> Value:
    """The smaller; `b` if either is NaN."""
    return where(a < b, a, b)


def loop(start: Int, stop: Int, step: Int = 1) -> Iterator[Value]:
    """A run-time ``range`` with a positive step."""
    index, stop = Cell(Value(_convert(start, I64))), Value(_convert(stop, I64))
    test, body, after = (_builder.append_basic_block() for _ in range(3))
    _builder.branch(test)
    _builder.position_at_end(test)
    _builder.cbranch((index < stop).llvm, body, after)
    _builder.position_at_end(body)
    yield Value(index.llvm)
    index += step
    repeat(test)
    _builder.position_at_end(after)


def repeat(test: Any) -> None:
    """Close a loop. Register blocks are unrolled by hand: LLVM's own unrolling and vectorising
    gains nothing and multiplies the compile time."""
    module = _builder.module
    hints = [module.add_metadata(["llvm.loop.unroll.disable"])]
    hints.append(module.add_metadata(["llvm.loop.isvectorized", I32(1)]))
    identity = ir.MDValue(module, hints, name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    _builder.branch(test).set_metadata("llvm.loop", identity)


@contextmanager
def emitting(builder: Any) -> Iterator[None]:
    """Symbols emit their instructions through this builder."""
    global _builder
    before, _builder = _builder, builder
    try:
        yield
    finally:
        _builder = before


def current() -> Any:
    return _builder


def when(condition: Value | bool) -> AbstractContextManager[None]:
    """A run-time ``if``."""
    return _builder.if_then(_convert(condition, ir.IntType(1)))


def cases(value: Int, options: Iterable[int]) -> Iterator[int]:
    """A run-time ``switch`` whose body is compiled once for each option."""
    for option in options:
        with when(value.equals(option)):
            yield option


class PointerType(types.CPointer):
    """A pointer in ``@njit`` code: ``p[i]``, ``p[i] = v`` and ``p + i``."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"{dtype}_pointer"


register_model(PointerType)(models.PointerModel)


def builtin(function: Any, result_type: Callable[..., Any], *accepts: Any) -> Callable[..., Any]:
    """Register a lowering of `function`, typed by ``result_type(*argument_types)`` or None."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, _: Any) -> Any:
            given = [types.unliteral(kind) for kind in args]
            result = result_type(*given)
            return None if result is None else result(*given)

    infer_global(function, types.Function(Template))
    return lower_builtin(function, *(accepts or [types.VarArg(types.Any)]))


def _if_pointer(first: Any, *_: Any) -> Any:
    return first if isinstance(first, PointerType) else None


@builtin(operator.add, _if_pointer, PointerType, types.Integer)
def _offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])


def llvm_type(kind: Any) -> Any:
    """Of a Numba number, pointer or record."""
    if isinstance(kind, PointerType):
        return llvm_type(kind.dtype).as_pointer()
    if isinstance(kind, types.Float):
        return F32 if kind.bitwidth == 32 else F64
    return ir.IntType(kind.bitwidth) if isinstance(kind, types.Integer) else I64


class RecordSymbol:
    """The symbol of a record: reading or setting an attribute emits a load or a store."""

    llvm: Any
    _kind: Any

    def __init__(self, address: Any, kind: Any) -> None:
        vars(self).update(llvm=address, _kind=kind)

    def pointer_to(self, name: str) -> Pointer:
        """As an integer field."""
        return Pointer.at(Value(self.llvm), I64) + self._kind.fields[name][0]

    def __getattr__(self, name: str) -> Any:
        kind = self._kind.fields[name][1]
        return symbol(self.pointer_to(name).cast(llvm_type(kind))[0].llvm, kind)

    def __setattr__(self, name: str, value: Any) -> None:
        kind = self._kind.fields[name][1]
        _builder.store(passed(value, kind), self.pointer_to(name).cast(llvm_type(kind)).llvm)


def symbol(value: Any, kind: Any) -> Any:
    """Of an LLVM value that has this Numba type."""
    if isinstance(kind, PointerType):
        return Pointer(value, llvm_type(kind.dtype), getattr(kind.dtype, "signed", True))
    return Value(value) if isinstance(kind, types.Number) else RecordSymbol(value, kind)


def passed(value: Any, kind: Any) -> Any:
    """The LLVM value of a symbol or a number, as this Numba type. Nothing is silently truncated."""
    wanted = llvm_type(kind)
    if isinstance(value, Pointer | RecordSymbol):
        is_same = not isinstance(value, RecordSymbol) or kind in (value._kind, types.int64)
        if value.llvm.type != wanted or not is_same:
            raise TypeError(f"Expected {kind}.")
        return value.llvm
    is_float = isinstance(value, float) or (
        isinstance(value, Value) and not _is_integer(value.kind)
    )
    if isinstance(kind, PointerType) or (is_float and _is_integer(wanted)):
        raise TypeError(f"Expected {kind}.")
    return _convert(value, wanted)


def micro(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a micro-kernel callable from ``@njit`` code. It returns nothing, `Int` or a float."""
    returns = function.__annotations__["return"]
    result = types.none if returns is None else types.int64 if returns is Int else types.float64

    @builtin(function, lambda *_: result)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with emitting(builder):
            value = function(*map(symbol, args, signature.args))
            if result == types.none:
                return context.get_dummy_value()
            return _convert(value, context.get_value_type(result))

    return function
