"""Routines: scalar control flow, written as ordinary Python and emitted as micro-kernels are.

Numba's own front end takes 8 ms a line, which for the EM loop and the search would double the time
of a first fit. A routine's syntax tree is walked once with the symbols of `simd` instead.

Arguments and results are annotated as the fields of a record are. A variable keeps the type of its
first value, and truth values are integers. There are `if`, `while` and `for` over `range`. A
routine can call routines, micro-kernels, `call`, the functions in `_BUILTINS`, and a record class
with an address. `//` and `%` take no negatives.
"""

import ast
import inspect
import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, TypeVar

from llvmlite import ir
from numba import types

from . import simd
from .records import Record, call, emit_call, numba_type
from .simd import F64, I64, Pointer, RecordSymbol, Value, passed, symbol

F = TypeVar("F", bound=Callable[..., Any])
_ROUTINES: set[Callable[..., Any]] = set()


def routine(function: F) -> F:
    """Decorates a function that routines and `emitted` kernels can call."""
    _ROUTINES.add(function)
    return function


def _value(x: Any) -> Any:
    if isinstance(x, int | float):
        return Value(F64(x) if isinstance(x, float) else I64(int(x)))
    return x.to(I64, signed=False) if isinstance(x, Value) and x.bits == 1 else x


def _real(x: Any) -> Value:
    return _value(x).to(F64)


_BUILTINS: dict[Any, Any] = {
    min: lambda *values: reduce(lambda a, b: simd.minimum(b, a), values),
    max: lambda *values: reduce(lambda a, b: simd.maximum(b, a), values),
    abs: lambda x: x.apply("fabs"),
    int: lambda x: x.to(I64),
    float: _real,
    math.sqrt: lambda x: _real(x).apply("sqrt"),
    math.log: lambda x: _real(x).apply("log"),
    math.exp: lambda x: _real(x).apply("exp"),
    call: lambda *words: emit_call(simd.current(), *(passed(w, types.int64) for w in words)),
}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: _real(a) / b,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: Value.equals,
    ast.NotEq: lambda a, b: _value(a.equals(b)).equals(0),
}


def _type_of(x: Any) -> Any:
    if isinstance(x, RecordSymbol):
        return x._kind
    if isinstance(x, Pointer):
        return simd.PointerType(
            {I64: types.int64, F64: types.float64}.get(x.element, types.float32)
        )
    return types.int64 if x.kind == I64 else types.float64


@cache
def _definitions(path: str) -> dict[str, ast.FunctionDef]:
    with open(path, encoding="utf-8") as file:
        nodes = ast.parse(file.read()).body
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def invoke(function: Callable[..., Any], *arguments: Any) -> Any:
    """Emit a call to a routine, and the routine itself if the module lacks it."""
    builder, name = simd.current(), f"{function.__module__}.{function.__name__}"
    records = [each._kind for each in arguments if isinstance(each, RecordSymbol)]
    dtypes = records[0].dtypes if records else ("float64", "float64")
    kinds = {k: v and numba_type(v, *dtypes) for k, v in function.__annotations__.items()}
    returned = kinds.pop("return")
    if (target := builder.module.globals.get(name)) is None:
        result = simd.llvm_type(returned) if returned else ir.VoidType()
        signature = ir.FunctionType(result, [simd.llvm_type(kind) for kind in kinds.values()])
        target = ir.Function(builder.module, signature, name)
        target.linkage = "internal"
        target.attributes.add("noinline")
        _Body(function, target, returned).emit(kinds)
    pairs = zip(arguments, kinds.values(), strict=True)
    value = builder.call(target, [passed(argument, kind) for argument, kind in pairs])
    return returned and symbol(value, returned)


def closure(function: Callable[..., Any], *arguments: Any) -> tuple[Value, Value]:
    """The address of a kernel of (job, item, worker) that calls ``function(*arguments, item)``, and
    its job, which lives on the caller's stack. A last parameter `worker` gets that too."""
    builder, given = simd.current(), [_value(argument) for argument in arguments]
    signature = ir.FunctionType(simd.I32, [I64.as_pointer()] * 2 + [I64] * 3)
    kernel = ir.Function(builder.module, signature, builder.module.get_unique_name("closure"))
    kernel.linkage, kinds = "internal", [_type_of(argument) for argument in given]
    job = simd.table([_value(0)] * len(given))
    for slot, (argument, kind) in enumerate(zip(given, kinds, strict=True)):
        builder.store(argument.llvm, (job + slot).cast(simd.llvm_type(kind)).llvm)
    with simd.emitting(inside := ir.IRBuilder(kernel.append_basic_block())):
        slots, *rest = map(Value, kernel.args[2 : 4 + ("worker" in function.__annotations__)])
        loaded = [
            symbol((Pointer.at(slots, I64) + slot).cast(simd.llvm_type(kind))[0].llvm, kind)
            for slot, kind in enumerate(kinds)
        ]
        invoke(function, *loaded, *rest)
        inside.ret(simd.I32(0))
    return Value(builder.ptrtoint(kernel, I64)), Value(builder.ptrtoint(job.llvm, I64))


class _Body(ast.NodeVisitor):
    """A statement is emitted, and an expression returns its symbol."""

    def __init__(self, function: Callable[..., Any], target: Any, returned: Any) -> None:
        self.function, self.target, self.returned = function, target, returned
        self.builder = ir.IRBuilder(target.append_basic_block())
        self.variables: dict[object, tuple[Any, Any]] = {}
        self.loops: list[tuple[Any, Any]] = []  # where `continue` and `break` go

    def emit(self, kinds: dict[str, Any]) -> None:
        with simd.emitting(self.builder):
            for (name, kind), value in zip(kinds.items(), self.target.args, strict=True):
                self.store(name, symbol(value, kind))
            self.block(_definitions(inspect.getfile(self.function))[self.function.__name__].body)
            self.builder.unreachable() if self.returned else self.builder.ret_void()

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self.visit(statement)
            except Exception as error:
                error.add_note(f"in {self.function.__name__}, line {statement.lineno}")
                raise

    def generic_visit(self, node: ast.AST) -> None:
        raise SyntaxError(f"A routine cannot have {type(node).__name__}.")

    def store(self, name: object, value: Any) -> None:
        if name not in self.variables:
            with self.builder.goto_entry_block():
                kind = _type_of(value)
                self.variables[name] = self.builder.alloca(simd.llvm_type(kind)), kind
        slot, kind = self.variables[name]
        self.builder.store(passed(value, kind), slot)

    def load(self, name: object) -> Any:
        slot, kind = self.variables[name]
        return symbol(self.builder.load(slot), kind)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for each, part in zip(target.elts, value, strict=True):
                self.assign(each, part)
        elif isinstance(target, ast.Subscript):
            self.visit(target.value)[self.visit(target.slice)] = value
        elif isinstance(target, ast.Attribute):
            setattr(self.visit(target.value), target.attr, value)
        elif isinstance(target, ast.Name):
            self.store(target.id, value)

    def truth(self, value: Value) -> Any:
        return _OPERATORS[ast.NotEq](value, 0).llvm

    def leave(self, goal: Any) -> None:
        self.builder.branch(goal)
        self.builder.position_at_end(self.builder.append_basic_block())

    def loop(
        self, test: Callable[[], Value], body: list[ast.stmt], step: Callable[[], None]
    ) -> None:
        head, inside, tail, after = (self.builder.append_basic_block() for _ in range(4))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(self.truth(_value(test())), inside, after)
        self.builder.position_at_end(inside)
        self.loops.append((tail, after))
        self.block(body)
        self.loops.pop()
        self.builder.branch(tail)
        self.builder.position_at_end(tail)
        step()
        simd.repeat(head)
        self.builder.position_at_end(after)

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.assign(node.target, self.visit(ast.BinOp(node.target, node.op, node.value)))

    def visit_If(self, node: ast.If) -> None:
        with self.builder.if_else(self.truth(self.visit(node.test))) as branches:
            for branch, statements in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self.block(statements)

    def visit_While(self, node: ast.While) -> None:
        self.loop(lambda: self.visit(node.test), node.body, lambda: None)

    def visit_For(self, node: ast.For) -> None:
        """Over a `range`, with a positive step."""
        given = [self.visit(argument) for argument in node.iter.args]  # type: ignore[attr-defined]
        start, stop, step = (*[_value(0)] * (len(given) == 1), *given, 1)[:3]
        self.store(node, start)

        def test() -> Value:
            self.assign(node.target, self.load(node))
            return self.load(node) < stop

        self.loop(test, node.body, lambda: self.store(node, self.load(node) + step))

    def visit_Continue(self, node: ast.Continue) -> None:
        self.leave(self.loops[-1][0])

    def visit_Break(self, node: ast.Break) -> None:
        self.leave(self.loops[-1][1])

    def visit_Return(self, node: ast.Return) -> None:
        if node.value:
            self.builder.ret(passed(self.visit(node.value), self.returned))
        else:
            self.builder.ret_void()
        self.builder.position_at_end(self.builder.append_basic_block())

    def visit_Constant(self, node: ast.Constant) -> Any:
        return _value(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in self.variables:
            return self.load(node.id)
        return _value(eval(node.id, self.function.__globals__))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return _value(getattr(self.visit(node.value), node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        return self.visit(node.value)[self.visit(node.slice)]

    def visit_Tuple(self, node: ast.Tuple) -> list[Any]:
        return [self.visit(each) for each in node.elts]

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return _OPERATORS[type(node.op)](self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        return _value(operand.equals(0)) if isinstance(node.op, ast.Not) else 0 - operand

    def visit_Compare(self, node: ast.Compare) -> Any:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        tests = (_OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(node.ops))
        return _value(reduce(operator.and_, tests))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """One or zero. It stops as soon as the answer is known."""
        self.store(node, _value(Value(self.truth(self.visit(node.values[0])))))
        for side in node.values[1:]:
            with self.builder.if_then(self.load(node).equals(isinstance(node.op, ast.And)).llvm):
                self.store(node, _value(Value(self.truth(self.visit(side)))))
        return self.load(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        with self.builder.if_else(self.truth(self.visit(node.test))) as branches:
            for branch, side in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self.store(node, self.visit(side))
        return self.load(node)

    def visit_Call(self, node: ast.Call) -> Any:
        function, arguments = self.visit(node.func), [self.visit(each) for each in node.args]
        if function in _ROUTINES:
            return invoke(function, *arguments)
        if isinstance(function, type) and issubclass(function, Record):  # the record at an address
            return RecordSymbol(arguments[0].llvm, numba_type(function, "float64", "float64"))
        return _value(_BUILTINS.get(function, function)(*arguments))
