"""Micro-kernels: Python functions that run at compile time and emit explicit vector code.

Inside a ``@micro`` function, arguments are symbols. Arithmetic on them emits instructions;
ordinary Python loops and lists unroll into registers; `loop`, `when` and `cases` emit run-time
control flow. A routine calls a micro-kernel like any function, and gets it inlined. Integers here
are the machine's: ``//``, ``%`` and ``>>`` are unsigned.
Nothing is bounds-checked. ``a * b + c`` may fuse; nothing is ever reassociated.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from .target import PACKET_REGISTERS, REGISTER_BYTES

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()
MICRO_KERNELS: set[Callable[..., Any]] = set()
Int = Any  # a Python int, or the symbol of one
_builder: Any = None  # of the function being lowered; Numba's compiler lock guards it


def micro(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function of symbols, so that routines can call it."""
    MICRO_KERNELS.add(function)
    return function


def _intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return _builder.call(_builder.module.declare_intrinsic(name, (), signature), arguments)


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def bits_in(kind: Any) -> int:
    return {F32: 32, F64: 64}.get(_element(kind)) or _element(kind).width


def is_integer(kind: Any) -> bool:
    return isinstance(_element(kind), ir.IntType)


def convert(operand: Any, kind: Any, signed: bool = True) -> Any:
    """LLVM value of a number or symbol as `kind`; a scalar is broadcast to a vector kind."""
    if isinstance(operand, Value):
        value = operand.llvm
    else:
        value = _element(kind)(int(operand) if is_integer(kind) else float(operand))
    if isinstance(kind, ir.VectorType) and not isinstance(value.type, ir.VectorType):
        first = _builder.insert_element(
            kind(ir.Undefined), convert(Value(value), kind.element), I32(0)
        )
        return _builder.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))
    if value.type == kind:
        return value
    widens = bits_in(kind) > bits_in(value.type)
    instruction = {
        (True, True): ("sext" if signed else "zext") if widens else "trunc",
        (True, False): "sitofp" if signed else "uitofp",
        (False, True): "fptosi",
        (False, False): "fpext" if widens else "fptrunc",
    }[is_integer(value.type), is_integer(kind)]
    return getattr(_builder, instruction)(value, kind)


def _unify(*operands: Any) -> list[Any]:
    """Operands in one type: vector before scalar, float before integer, wide before narrow."""
    kind = max(
        (operand.kind for operand in operands if isinstance(operand, Value)),
        key=lambda k: (isinstance(k, ir.VectorType), not is_integer(k), bits_in(k)),
    )
    return [convert(operand, kind) for operand in operands]


def _arithmetic(on_integers: str, on_floats: str = "", swap: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = _unify(other, self) if swap else _unify(self, other)
        if is_integer(a.type):
            return Value(getattr(_builder, on_integers)(a, b))
        return Value(getattr(_builder, on_floats)(a, b, flags=["contract"]))

    return method


def _comparison(symbol: str) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = _unify(self, other)
        compare = _builder.icmp_signed if is_integer(a.type) else _builder.fcmp_ordered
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
        return bits_in(self.kind)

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
        return Value(convert(self, self._like(element), signed))

    def reinterpret(self) -> Value:
        """The bits of floats as integers, or the reverse."""
        bits = self.bits
        element = {32: F32, 64: F64}[bits] if is_integer(self.kind) else ir.IntType(bits)
        return Value(_builder.bitcast(self.llvm, self._like(element)))

    def bitmask(self) -> Value:
        """A vector of truth values as one integer, lane 0 in bit 0."""
        return Value(_builder.bitcast(self.llvm, ir.IntType(self.kind.count)))

    def apply(self, name: str, *flags: bool) -> Value:
        """The LLVM intrinsic `name`: sqrt, log, exp, fabs, ctpop, cttz."""
        lanes = f"v{self.kind.count}" if isinstance(self.kind, ir.VectorType) else ""
        suffix = f"{lanes}{'i' if is_integer(self.kind) else 'f'}{self.bits}"
        return Value(
            _intrinsic(f"llvm.{name}.{suffix}", self.kind, self.llvm, *map(ir.IntType(1), flags))
        )

    def shuffled(self, other: Value, lanes: list[int]) -> Value:
        """These lanes, of this vector followed by the other."""
        return Value(
            _builder.shuffle_vector(self.llvm, other.llvm, ir.VectorType(I32, len(lanes))(lanes))
        )

    def halved(self, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
        """Its halves combined, until this many lanes are left."""
        value: Value = self
        while (half := value.kind.count // 2) >= lanes:
            low, high = (value.shuffled(value, list(range(at, at + half))) for at in (0, half))
            value = combine(low, high)
        return value

    def fold(self, combine: Callable[[Value, Value], Value] = operator.add) -> Value:
        """All lanes combined pairwise, in a fixed order; by default, their sum."""
        return Value(_builder.extract_element(self.halved(combine, 1).llvm, I32(0)))


class Cell(Value):
    """A variable that lives across run-time loops: ``+=``, ``-=`` and `set` update it."""

    def __init__(self, initial: Value | int) -> None:
        first = initial if isinstance(initial, Value) else Value(I64(initial))
        self._slot = table([first])
        self.kind = first.kind

    @property
    def llvm(self) -> Any:
        return self._slot[0].llvm

    def set(self, value: Any) -> Cell:
        self._slot[0] = value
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
        return REGISTER_BYTES * 8 // bits_in(self.element)

    @property
    def packet(self) -> int:
        return PACKET_REGISTERS * self.lanes

    @staticmethod
    def at(address: Value, element: Any) -> Pointer:
        return Pointer(_builder.inttoptr(address.llvm, POINTER), element)

    @property
    def address(self) -> Value:
        return Value(_builder.ptrtoint(self.llvm, I64))

    def __add__(self, offset: Int) -> Pointer:
        moved = _builder.gep(self.llvm, [convert(offset, I64)], source_etype=self.element)
        return Pointer(moved, self.element, self.signed)

    def __getitem__(self, index: Int) -> Value:
        return Value(_builder.load((self + index).llvm, typ=self.element))

    def __setitem__(self, index: Int, value: Any) -> None:
        _builder.store(convert(value, self.element), (self + index).llvm)

    def cast(self, element: Any) -> Pointer:
        return Pointer(self.llvm, element)

    def splat(self, value: Any, lanes: int) -> Value:
        """A vector of this pointer's element type with `value` in every lane."""
        return Value(convert(value, ir.VectorType(self.element, lanes)))

    def scalar(self, value: Any) -> Value:
        """`value` in this pointer's element type."""
        return Value(convert(value, self.element))

    def load(self, index: Int, lanes: int) -> Value:
        kind = ir.VectorType(self.element, lanes)
        return Value(_builder.load((self + index).llvm, align=1, typ=kind))

    def store(self, index: Int, vector: Value) -> None:
        _builder.store(vector.to(self.element).llvm, (self + index).llvm, align=1)

    def increase(self, index: Int, vector: Value) -> None:
        """Add a vector to memory, in the memory's precision."""
        self.store(index, self.load(index, vector.kind.count) + vector.to(self.element))

    def gather(self, indices: list[Int]) -> Value:
        vector = ir.VectorType(self.element, len(indices))(ir.Undefined)
        for lane, index in enumerate(indices):
            vector = _builder.insert_element(vector, self[index].llvm, I32(lane))
        return Value(vector)


def table(values: list[Value]) -> Pointer:
    """Scalars on the stack, for a run-time loop to index."""
    with _builder.goto_entry_block():
        slots = _builder.alloca(values[0].kind, len(values))
    slots.type = POINTER
    pointer = Pointer(slots, values[0].kind)
    for index, value in enumerate(values):
        pointer[index] = value
    return pointer


def prefetch(address: Value) -> None:
    """Start to fetch a byte into the second-level cache. Any address is safe."""
    pointer = Pointer.at(address, I64).llvm
    _intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


def equal(a: Int, b: Int) -> Value:
    return a.equals(b)


def where(condition: Any, a: Any, b: Any) -> Value:
    return Value(_builder.select(condition.llvm, *_unify(a, b)))


def maximum(a: Int, b: Any) -> Value:
    """The larger; `b` if either is NaN."""
    return where(a > b, a, b)


def minimum(a: Int, b: Any) -> Value:
    """The smaller; `b` if either is NaN."""
    return where(a < b, a, b)


def loop(start: Int, stop: Int, step: Int = 1) -> Iterator[Value]:
    """A run-time ``range`` with a positive step."""
    index, stop = Cell(Value(convert(start, I64))), Value(convert(stop, I64))
    test, body, after = (_builder.append_basic_block() for _ in range(3))
    _builder.branch(test)
    _builder.position_at_end(test)
    _builder.cbranch((index < stop).llvm, body, after)
    _builder.position_at_end(body)
    yield Value(index.llvm)
    index += step
    repeat(test)
    _builder.position_at_end(after)


def in_registers(count: Int, lanes: int) -> Iterator[tuple[Value, int]]:
    """A run-time loop over `count` elements, with each step's place and width: whole registers, and
    then one at a time."""
    whole = count - count % lanes
    for start, stop, width in (0, whole, lanes), (whole, count, 1):
        for at in loop(start, stop, width):
            yield at, width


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
    return _builder.if_then(convert(condition, ir.IntType(1)))


def cases(value: Int, options: Iterable[int]) -> Iterator[int]:
    """A run-time ``switch`` whose body is compiled once for each option."""
    for option in options:
        with when(value.equals(option)):
            yield option


# Numba's convention: where to put the result and an exception, then the arguments.
KERNEL = ir.FunctionType(I32, [POINTER] * 2 + [I64] * 3)


@micro
def call(address: Int, *arguments: Any) -> None:
    """The kernel at an address, on up to three integers and records."""
    pointer = Pointer.at(address, I64).llvm
    callee = SimpleNamespace(
        type=POINTER, function_type=KERNEL, get_reference=pointer.get_reference
    )
    words = [argument.llvm for argument in arguments] + [I64(0)] * (3 - len(arguments))
    unused = table([Value(I64(0))]).llvm
    _builder.call(callee, [unused, unused, *words])


@micro
def wrapped(integer: Int) -> Int:
    """Marks an overflow that is meant: modulo 2^64, as a signed integer."""
    return integer


@micro
def bits_of(number: Any) -> Int:
    return number.reinterpret()
