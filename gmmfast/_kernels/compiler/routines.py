"""Routines: scalar control flow, written as ordinary Python and emitted as micro-kernels are.

A routine does what Python does, or a line of it is refused with a `SyntaxError`. It has `if`,
`while` and `for` over `range`; arithmetic but for ``**`` and ``<<``; and calls by position to
routines, micro-kernels and `_BUILTINS`. Arguments and results are annotated as a record's fields
are. A variable keeps the kind of its first value, though an int may be given for a float.

Numbers are NumPy's: an int has 64 bits, a float gives NaN or infinity where Python would raise, and
``a * b + c`` may fuse. No index is checked, except in the tests' checked mode.
"""

import ast
import linecache
import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from types import ModuleType
from typing import Any, TypeVar

from llvmlite import ir

from . import simd
from .simd import F64, I64, Cell, Pointer, Value, where
from .symbols import RecordSymbol, kind_for, kind_of, llvm_type, passed, symbol, widened

F = TypeVar("F", bound=Callable[..., Any])
ROUTINES: set[Callable[..., Any]] = set()
Bound = frozenset[str] | None  # the variables that surely have a value; None where no path leads


def routine(function: F) -> F:
    """Decorates a function that routines and kernels can call."""
    ROUTINES.add(function)
    return function


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Rounding down, where the machine rounds towards zero."""
    builder = simd.current()
    quotient, rest = Value(builder.sdiv(a.llvm, b.llvm)), Value(builder.srem(a.llvm, b.llvm))
    is_short = where(rest.equals(0), rest, rest ^ b) < 0
    return where(is_short, quotient - 1, quotient), where(is_short, rest + b, rest)


def _negative(x: Value) -> Value:
    return 0 - x if kind_of(x) is int else Value(simd.current().fneg(x.llvm))


_BUILTINS: dict[Any, Any] = {
    min: lambda a, b, *rest: reduce(lambda x, y: simd.minimum(y, x), (a, b, *rest)),
    max: lambda a, b, *rest: reduce(lambda x, y: simd.maximum(y, x), (a, b, *rest)),
    abs: lambda x: simd.maximum(x, 0 - x) if kind_of(x) is int else x.apply("fabs"),
    int: lambda x: x.to(I64),
    float: lambda x: x.to(F64),
    math.sqrt: lambda x: x.to(F64).apply("sqrt"),
    math.log: lambda x: x.to(F64).apply("log"),
    math.exp: lambda x: x.to(F64).apply("exp"),
}
_ON_NUMBERS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a.to(F64) / b,
    ast.USub: _negative,
    ast.UAdd: widened,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: Value.equals,
    ast.NotEq: lambda a, b: a.equals(b).equals(0),
}
_ON_INTEGERS: dict[type, Callable[..., Any]] = _ON_NUMBERS | {
    ast.FloorDiv: lambda a, b: _divmod(a, b)[0],
    ast.Mod: lambda a, b: _divmod(a, b)[1],
    ast.RShift: lambda a, b: Value(simd.current().ashr(a.llvm, simd.minimum(b, 63).llvm)),
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: lambda a: a ^ -1,
}


def _operate(op: ast.AST, *operands: Any) -> Any:
    if isinstance(op, ast.Add) and isinstance(operands[0], Pointer):
        return operands[0] + _integer(operands[1])
    kinds = [kind_of(operand) for operand in operands]
    known = _ON_INTEGERS if all(kind is int for kind in kinds) else _ON_NUMBERS
    if type(op) not in known or not all(isinstance(operand, Value) for operand in operands):
        raise TypeError(f"{type(op).__name__} is not supported on {kinds}")
    return widened(known[type(op)](*operands))


def _integer(value: Any) -> Value:
    if kind_of(value) is not int:
        raise TypeError(f"expected an int, got {kind_of(value)}")
    return value


def _truth(value: Any) -> Value:
    """An array or a record is false if the field that gave it is None."""
    if isinstance(value, Pointer):
        value = value.address
    number = Value(value.llvm) if isinstance(value, RecordSymbol) else value
    return _operate(ast.NotEq(), number, widened(0))


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _meet(*paths: Bound) -> Bound:
    reached = [bound for bound in paths if bound is not None]
    return frozenset.intersection(*reached) if reached else None


@cache
def _definitions(source: str) -> dict[int, ast.FunctionDef]:
    """Of a module's own functions, by their first line."""
    nodes = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    return {
        min([node.lineno, *(each.lineno for each in node.decorator_list)]): node for node in nodes
    }


def invoke(function: Callable[..., Any], *arguments: Any) -> Any:
    """Emit a call to a routine, and the routine itself if the module lacks it."""
    builder = simd.current()
    name = f"{function.__module__}.{function.__name__}.{function.__code__.co_firstlineno}"
    kinds = {name: kind_for(kind) for name, kind in function.__annotations__.items()}
    returned = kinds.pop("return", None)
    if (target := builder.module.globals.get(name)) is None:
        result = ir.VoidType() if returned is None else llvm_type(returned)
        target = ir.Function(
            builder.module, ir.FunctionType(result, map(llvm_type, kinds.values())), name
        )
        target.linkage = "internal"
        target.attributes.add("noinline")
        _Body(function, target, returned).emit(kinds)
    pairs = zip(arguments, kinds.values(), strict=True)
    value = builder.call(target, [passed(argument, kind) for argument, kind in pairs])
    return None if returned is None else symbol(value, returned)


def closure(function: Callable[..., Any], *arguments: Any) -> tuple[Value, Value]:
    """The address of a kernel of (job, item, worker) that calls ``function(*arguments, item)``, and
    its job, which lives on the caller's stack. A last parameter `worker` gets that too."""
    module, kinds = simd.current().module, [kind_of(argument) for argument in arguments]
    kernel = ir.Function(module, simd.KERNEL, module.get_unique_name("closure"))
    kernel.linkage = "internal"
    job = simd.table([widened(0)] * len(arguments))
    for slot, argument in enumerate(arguments):
        job.cast(argument.llvm.type)[slot] = Value(argument.llvm)
    with simd.emitting(inside := ir.IRBuilder(kernel.append_basic_block())):
        slots, *rest = map(Value, kernel.args[2 : 4 + ("worker" in function.__annotations__)])
        loaded = [symbol(Pointer.at(slots, llvm_type(k))[i].llvm, k) for i, k in enumerate(kinds)]
        invoke(function, *loaded, *rest)
        inside.ret(simd.I32(0))
    return Pointer(kernel, I64).address, job.address


class _Body(ast.NodeVisitor):
    """A statement is emitted, and an expression returns its symbol."""

    def __init__(self, function: Callable[..., Any], target: Any, returned: Any) -> None:
        self.code, self.globals = function.__code__, function.__globals__
        self.lines = linecache.getlines(self.code.co_filename, self.globals)
        self.target, self.returned = target, returned
        self.builder = ir.IRBuilder(target.append_basic_block())
        self.variables: dict[object, tuple[Cell, Any]] = {}
        self.bound: Bound = frozenset()
        self.loops: list[tuple[Any, Any, list[Bound]]] = []  # where `continue` and `break` go

    def refusal(self, reason: object, line: int) -> SyntaxError:
        place = self.code.co_filename, line, 1, "".join(self.lines[line - 1 : line])
        return SyntaxError(f"A routine cannot have this line: {reason}.", place)

    def emit(self, kinds: dict[str, Any]) -> None:
        node = _definitions("".join(self.lines)).get(self.code.co_firstlineno)
        if node is None or [argument.arg for argument in node.args.args] != list(kinds):
            reason = "it must be a module's own function, in a source file, with annotations"
            raise self.refusal(reason, self.code.co_firstlineno)
        with simd.emitting(self.builder):
            for (name, kind), value in zip(kinds.items(), self.target.args, strict=True):
                self.place(ast.Name(name))[1](symbol(value, kind))
            self.block(node.body)
        if self.returned is not None and self.bound is not None:
            raise self.refusal("a path ends here without a return", node.body[-1].lineno)
        self.builder.ret_void() if self.returned is None else self.builder.unreachable()

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self.visit(statement)
            except (
                ArithmeticError,
                AttributeError,
                LookupError,
                NameError,
                TypeError,
                ValueError,
            ) as error:
                raise self.refusal(error, statement.lineno) from error

    def generic_visit(self, node: ast.AST) -> None:
        raise TypeError(f"{type(node).__name__} is not supported")

    def store(self, name: object, value: Any) -> None:
        if name not in self.variables:
            self.variables[name] = Cell(Value(passed(value, kind_of(value)))), kind_of(value)
        cell, kind = self.variables[name]
        cell.set(Value(passed(value, kind)))

    def load(self, name: object) -> Any:
        cell, kind = self.variables[name]
        return symbol(cell.llvm, kind)

    def place(self, node: ast.expr) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """How to read and write a variable, field or element. Its parts are evaluated now."""
        if isinstance(node, ast.Name):

            def bind(value: Any) -> None:
                self.store(node.id, value)
                self.bound = None if self.bound is None else self.bound | {node.id}

            return lambda: self.visit_Name(node), bind
        if not isinstance(node, ast.Attribute | ast.Subscript):
            raise TypeError(f"{type(node).__name__} cannot be assigned")
        owner = self.visit(node.value)
        if isinstance(node, ast.Attribute):
            if isinstance(owner, ModuleType):
                return lambda: widened(getattr(owner, node.attr)), self.generic_visit
            if node.attr not in kind_of(owner).kinds:
                raise AttributeError(f"there is no field {node.attr}")
            return lambda: owner.__getattr__(node.attr), lambda new: setattr(owner, node.attr, new)
        if isinstance(node.slice, ast.UnaryOp) and not isinstance(node.slice.op, ast.Not):
            raise IndexError("an array has no end to count from")
        index, kind = _integer(self.visit(node.slice)), kind_of(owner)
        if not isinstance(owner, Pointer):
            return lambda: owner[index], self.generic_visit
        element = float if kind.kind == "f" else int
        return (
            lambda: widened(owner[index].to(llvm_type(element), owner.signed)),
            lambda new: owner.__setitem__(index, Value(passed(new, element))),
        )

    def test(self, node: ast.expr) -> Value:
        """One or zero. Here `and` and `or` may join values of any kinds."""
        if isinstance(node, ast.BoolOp):
            return self.first_decisive(node, [partial(self.test, side) for side in node.values])
        return _truth(self.visit(node))

    def first_decisive(self, node: ast.expr, sides: list[Callable[[], Any]]) -> Any:
        """As `or`, for that; otherwise as `and`."""
        is_or = isinstance(getattr(node, "op", None), ast.Or)
        self.store(node, sides[0]())
        for side in sides[1:]:
            with simd.when(_truth(self.load(node)).equals(not is_or)):
                self.store(node, side())
        return self.load(node)

    def leave(self, goal: Any = None) -> None:
        if goal:
            self.builder.branch(goal)
        self.builder.position_at_end(self.builder.append_basic_block())
        self.bound = None

    def loop(
        self, node: ast.For | ast.While, test: Callable[[], Value], begin: Callable[[], None]
    ) -> list[Bound]:
        """Returns what is bound at each `break`."""
        if node.orelse:
            raise TypeError("a loop has no else")
        head, inside, tail, after = (self.builder.append_basic_block() for _ in range(4))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch((test() > 0).llvm, inside, after)
        self.builder.position_at_end(inside)
        before = self.bound
        self.loops.append((tail, after, []))
        begin()
        self.block(node.body)
        self.builder.branch(tail)
        self.builder.position_at_end(tail)
        simd.repeat(head)
        self.builder.position_at_end(after)
        self.bound = before
        return self.loops.pop()[2]

    def visit_While(self, node: ast.While) -> None:
        breaks = self.loop(node, lambda: self.test(node.test), lambda: None)
        if isinstance(node.test, ast.Constant) and node.test.value:
            self.bound = _meet(*breaks)

    def visit_For(self, node: ast.For) -> None:
        call = node.iter
        if not isinstance(call, ast.Call) or self.visit(call.func) is not range or call.keywords:
            raise TypeError("a for loop must be over a range")
        given = [_integer(self.visit(argument)) for argument in call.args]
        first = [widened(0)] if len(given) == 1 else []
        start, stop, step = given if len(given) == 3 else [*first, *given, widened(1)]
        index = Cell(start)

        def begin() -> None:
            self.place(node.target)[1](Value(index.llvm))
            index.set(index + step)

        self.loop(node, lambda: widened(where(step > 0, index < stop, index > stop)), begin)

    def visit_If(self, node: ast.If) -> None:
        before, paths = self.bound, []
        with self.builder.if_else((self.test(node.test) > 0).llvm) as branches:
            for branch, statements in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self.bound = before
                    self.block(statements)
                    paths.append(self.bound)
        self.bound = _meet(*paths)

    def visit_Continue(self, node: ast.Continue) -> None:
        self.leave(self.loops[-1][0])

    def visit_Break(self, node: ast.Break) -> None:
        self.loops[-1][2].append(self.bound)
        self.leave(self.loops[-1][1])

    def visit_Return(self, node: ast.Return) -> None:
        if (node.value is None) != (self.returned is None):
            raise TypeError(f"it must return {self.returned}")
        if node.value:
            self.builder.ret(passed(self.visit(node.value), self.returned))
        else:
            self.builder.ret_void()
        self.leave()

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        values = [self.visit(each) for each in _elements(node.value)]
        for target in node.targets:
            if isinstance(target, ast.Tuple) != isinstance(node.value, ast.Tuple):
                raise TypeError("a tuple must be unpacked into a tuple")
            for each, value in zip(_elements(target), values, strict=True):
                self.place(each)[1](value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        read, write = self.place(node.target)
        write(_operate(node.op, read(), self.visit(node.value)))

    def visit_Constant(self, node: ast.Constant) -> Any:
        return widened(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self.code.co_varnames:
            return widened(eval(node.id, self.globals))
        if node.id not in (self.variables if self.bound is None else self.bound):
            raise NameError(f"{node.id} may be unbound")
        return self.load(node.id)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> Any:
        return self.place(node)[0]()

    visit_Subscript = visit_Attribute

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return _operate(node.op, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return 1 - self.test(node.operand)
        return _operate(node.op, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> Any:
        def compare(at: int) -> Value:
            self.store((node, at + 1), self.visit(node.comparators[at]))
            return _operate(node.ops[at], self.load((node, at)), self.load((node, at + 1)))

        self.store((node, 0), self.visit(node.left))
        return self.first_decisive(node, [partial(compare, at) for at in range(len(node.ops))])

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self.first_decisive(node, [partial(self.visit, side) for side in node.values])

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        with self.builder.if_else((self.test(node.test) > 0).llvm) as branches:
            for branch, side in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self.store(node, self.visit(side))
        return self.load(node)

    def visit_Call(self, node: ast.Call) -> Any:
        if node.keywords:
            raise TypeError("arguments go by position")
        function, arguments = self.visit(node.func), [self.visit(each) for each in node.args]
        if function in ROUTINES:
            return invoke(function, *arguments)
        if function in simd.MICRO_KERNELS:
            return widened(function(*arguments))
        if function not in _BUILTINS:
            raise TypeError(
                f"{ast.unparse(node.func)} is no routine, micro-kernel or known function"
            )
        return _BUILTINS[function](*(_operate(ast.UAdd(), argument) for argument in arguments))
