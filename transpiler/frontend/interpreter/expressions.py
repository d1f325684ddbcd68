"""Evaluating expressions. The result is a Python object, or an `Expr` if it is only known at run time.

A name or a subscript evaluates to a place, which is read when it is used. So an operand is
settled first if something to its right might assign to it.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter import exposure, holders, intrinsics, native
from glisk.transpiler.frontend.interpreter.conditionals import choose, condition_of, short_circuit, type_of
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.interpreter.invocation import invoke
from glisk.transpiler.frontend.interpreter.items import attribute, items_of, subscript
from glisk.transpiler.frontend.interpreter.lambdas import Lambda
from glisk.transpiler.frontend.interpreter.variables import (
    assign_name,
    is_numeric,
    pinned,
    settled,
    unpack,
)
from glisk.transpiler.frontend.values import expr, printing
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.host import OPERATIONS
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix, apply, is_runtime
from glisk.transpiler.frontend.values.structs import Struct, is_place
from glisk.transpiler.frontend.values.tensors import Operand
from glisk.transpiler.ir import types

OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.USub: "neg", ast.Invert: "~", ast.And: "and", ast.Or: "or",
}  # fmt: skip
# By their true types: a number that changes between calls poses as one, and looking at it would make it a constant.
_NUMBERS = (int, float, np.float32, np.float64)
_PLAIN = holders.ATOMS | {Expr}


def evaluate(frame: Frame, node: ast.expr) -> object:
    value = _reach(frame, node)
    return value if type(value) in _PLAIN else exposure.used_whole(frame.tracer.reads, value)


def _reach(frame: Frame, node: ast.expr) -> object:
    """Evaluate something of which only a part is wanted, so that the kernel does not depend on the rest."""
    if type(node) is ast.Constant:
        frame.tracer.constants.literals.add(node.value)
        return node.value
    outer = frame.node
    frame.move_to(node)
    if type(node) not in _EVALUATORS:
        raise KernelSyntaxError(f"a kernel cannot contain this kind of expression ({type(node).__name__})")
    value = _EVALUATORS[type(node)](frame, node)
    if id(value) in frame.tracer.objects.doubtful:
        frame.tracer.objects.check(value, f"`{ast.unparse(node)}`")
    if type(value) in _NUMBERS or issubclass(type(value), Matrix):
        _note_constant(frame, node, value)
    frame.move_to(outer)
    return value


def _note_constant(frame: Frame, node: ast.expr, value: PythonValue) -> None:
    if isinstance(node, ast.Name) and any(node.id in scope for scope in frame.scopes):
        return
    if not isinstance(value, Matrix):
        frame.tracer.constants.sources[value if type(value) is int else float(value)][node] = None
    elif isinstance(node, ast.Name | ast.Attribute) and value._form.dtype.kind == "f" and value._form.ndim == 1:
        frame.tracer.constants.sources[tuple(value._form.tolist())][node] = None


def calls(frame: Frame, node: ast.expr, function: object) -> bool:
    """Whether `node` is a call of `function`, under whatever name it was imported."""

    def imported(name: ast.expr) -> object:
        if isinstance(name, ast.Attribute) and isinstance(imported(name.value), ModuleType):
            return evaluate(frame, name)
        return evaluate(frame, name) if isinstance(name, ast.Name) else None

    return isinstance(node, ast.Call) and imported(node.func) is function


def may_assign(node: ast.AST) -> bool:
    """Whether evaluating it might change a variable or an array."""
    known: bool | None = getattr(node, "may_assign", None)
    if known is None:
        known = isinstance(node, ast.Call | ast.NamedExpr) or any(map(may_assign, ast.iter_child_nodes(node)))
        vars(node)["may_assign"] = known
    return known


def binary(frame: Frame, operation: str, left: object, right: object) -> object:
    if operation == "%" and isinstance(left, str) and is_runtime(right):
        return printing.format_percent(left, right)
    if holders.has_methods(left) or holders.has_methods(right):
        if not isinstance(left, tuple | list | int | float) or not isinstance(right, tuple | list | int | float):
            return native.run(frame, OPERATIONS[operation], [left, right])
    if isinstance(left, Expr) and not isinstance(right, Struct):
        return expr.apply(operation, left, right)
    if operation in ("==", "!=") and isinstance(left, list | tuple) and is_runtime([left, right]):
        return expr.apply("all" if operation == "==" else "any", expr.apply(operation, left, right))
    result = OPERATIONS[operation](left, right)
    return frame.tracer.own(result) if isinstance(result, list | dict | set | Matrix | np.ndarray) else result


def _binary_operation(frame: Frame, node: ast.BinOp) -> object:
    left = evaluate(frame, node.left)
    if may_assign(node.right):
        left = settled(left)
    (left,), right = _after(frame, [left], settled, node.right)
    return binary(frame, OPERATORS[type(node.op)], left, right)


def _after(
    frame: Frame,
    earlier: list[object],
    read: Callable[[object], object],
    node: ast.expr,
    how: Callable[[Frame, ast.expr], object] = evaluate,
) -> tuple[list[object], object]:
    """Evaluate `node`. If a property or an operator in it turns out to run code, `earlier` is read ahead of that."""
    tracer, block = frame.tracer, frame.tracer.builder.current
    start, counts = len(block), (tracer.call_count, tracer.python_call_count)
    value = how(frame, node)
    if counts != (tracer.call_count, tracer.python_call_count) and not may_assign(node):
        emitted = block[start:]
        del block[start:]
        earlier = [read(each) if is_place(each) else each for each in earlier]
        block += emitted
    return earlier, value


def _unary_operation(frame: Frame, node: ast.UnaryOp) -> object:
    value: PythonValue = evaluate(frame, node.operand)
    if isinstance(node.op, ast.Not):
        return apply("not", value) if isinstance(value, Operand) else not value
    if isinstance(node.op, ast.Invert) and isinstance(value, bool):
        return not value
    function = operator.pos if isinstance(node.op, ast.UAdd) else OPERATIONS[OPERATORS[type(node.op)]]
    return native.run(frame, function, [value]) if holders.has_methods(value) else function(value)


def _boolean_operation(frame: Frame, node: ast.BoolOp) -> object:
    value = evaluate(frame, node.values[0])
    for operand in node.values[1:]:
        value = short_circuit(OPERATORS[type(node.op)], value, functools.partial(evaluate, frame, operand))
    return value


def _comparison(frame: Frame, node: ast.Compare) -> object:
    def chain(left: object, link: int) -> object:
        left = settled(left) if isinstance(left, Expr) else left
        right = evaluate(frame, node.comparators[link])
        right = settled(right) if isinstance(right, Expr) else right
        result = _compare(frame, node.ops[link], left, right)
        return result if link + 1 == len(node.ops) else short_circuit("and", result, lambda: chain(right, link + 1))

    return chain(evaluate(frame, node.left), 0)


def _compare(frame: Frame, op: ast.cmpop, left: object, right: PythonValue) -> object:
    if isinstance(op, ast.In | ast.NotIn):
        exposure.expose(frame.tracer.reads, operator.contains, [right, left])
    for each in (left, *(right if isinstance(right, list | tuple) else [right])):
        frame.tracer.reads.compare(each)
    if isinstance(op, ast.Is | ast.IsNot):
        if (isinstance(left, Expr) or isinstance(right, Expr)) and left is not None and right is not None:
            raise KernelSyntaxError("`is` cannot compare run-time values\nUse `==`.")
        return (left is right) == isinstance(op, ast.Is)
    if isinstance(op, ast.In | ast.NotIn):
        if not frame.in_static:
            raise KernelSyntaxError("`in` is decided while compiling\nWrap the test in `ti.static(...)`, or use `==`.")
        return (left in right) == isinstance(op, ast.In)
    return binary(frame, OPERATORS[type(op)], left, right)


def _conditional(frame: Frame, node: ast.IfExp) -> object:
    condition = condition_of(evaluate(frame, node.test), "a conditional expression")
    if not isinstance(condition, bool):
        return choose(condition, lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse))
    taken, skipped = (node.body, node.orelse) if condition else (node.orelse, node.body)
    value = evaluate(frame, taken)
    if frame.in_static or calls(frame, node.test, intrinsics.static) or not is_numeric(value):
        return value
    # The type must not depend on the condition: `0 if k == 0 else x` is a float for every k.
    other = frame.rehearse(lambda stand_in: type_of(evaluate(stand_in, skipped)))
    if other is None or (scalar := types.promote(type_of(value).scalar, other.scalar)) is type_of(value).scalar:
        return value
    return expr.cast(value, scalar)


def _attribute(frame: Frame, node: ast.Attribute) -> object:
    return attribute(frame, _reach(frame, node.value), frame.mangled(node.attr))


def _subscript(frame: Frame, node: ast.Subscript) -> object:
    return subscript(frame, _reach(frame, node.value), evaluate(frame, node.slice))


def _slice(frame: Frame, node: ast.Slice) -> slice:
    return slice(*(part and evaluate(frame, part) for part in (node.lower, node.upper, node.step)))


def _display(
    frame: Frame, node: ast.List | ast.Tuple, read: Callable[[object], object] = settled
) -> list[object] | tuple[object, ...]:
    items: list[object] = []
    for each in node.elts:
        if isinstance(each, ast.Starred):
            items += map(read, items_of(frame, evaluate(frame, each.value)))
        else:
            items.append(read(evaluate(frame, each)))
    return frame.tracer.own(items) if isinstance(node, ast.List) else tuple(items)


def _dictionary(frame: Frame, node: ast.Dict) -> dict[object, object]:
    entries: dict[object, object] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            spread: PythonValue = evaluate(frame, value)
            entries |= spread
        else:
            entries |= {_key(frame, key): settled(evaluate(frame, value))}
    return frame.tracer.own(entries)


def _key(frame: Frame, node: ast.expr) -> object:
    return intrinsics.static(evaluate(frame, node))


def bind(frame: Frame, target: ast.expr, value: object, define: Callable[[str, object], None]) -> None:
    """Give the names of a loop's or a comprehension's target their values, without making variables."""
    if isinstance(target, ast.Name):
        define(target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        for element, part in zip(target.elts, unpack(value, len(target.elts)), strict=True):
            bind(frame, element, part, define)
    else:
        raise KernelSyntaxError("only names can stand here")


def _rounds(frame: Frame, clauses: Sequence[ast.comprehension]) -> Iterator[None]:
    """Pauses once for each item of a comprehension, with its variables bound."""
    if not clauses:
        yield
        return
    tracer, clause, copies = frame.tracer, clauses[0], frame.tracer.copies
    items = items_of(frame, evaluate(frame, clause.iter), copies)
    tracer.copies *= max(len(items), 1)
    with frame.scope():  # One for all the items: as in Python, a lambda sees the last.
        for item in items:
            bind(frame, clause.target, item, frame.define)
            if all(evaluate(frame, test) for test in clause.ifs):
                yield from _rounds(frame, clauses[1:])
    tracer.copies = copies


def _comprehension(frame: Frame, node: ast.ListComp | ast.GeneratorExp) -> list[object]:
    return frame.tracer.own([settled(evaluate(frame, node.elt)) for _ in _rounds(frame, node.generators)])


def _dictionary_comprehension(frame: Frame, node: ast.DictComp) -> dict[object, object]:
    rounds = _rounds(frame, node.generators)
    return frame.tracer.own({_key(frame, node.key): settled(evaluate(frame, node.value)) for _ in rounds})


def _named_expression(frame: Frame, node: ast.NamedExpr) -> object:
    assign_name(frame, node.target.id, evaluate(frame, node.value))
    return settled(frame.look_up(node.target.id))


def _formatted_value(frame: Frame, node: ast.FormattedValue) -> str | printing.Text:
    value = evaluate(frame, node.value)
    spec = "" if node.format_spec is None else _format_spec(frame, node.format_spec)
    if node.conversion == ord("r") and isinstance(value, str):
        value = repr(value)
    return format(value, spec) if frame.in_static else printing.formatted(value, spec)


def _format_spec(frame: Frame, node: ast.expr) -> str:
    spec = evaluate(frame, node)
    if not isinstance(spec, str):
        raise KernelTypeError("a format cannot depend on a run-time value")
    return spec


def _joined_string(frame: Frame, node: ast.JoinedStr) -> str | printing.Text:
    return printing.join([printing.formatted(evaluate(frame, part)) for part in node.values])


def _yield(frame: Frame, node: ast.Yield) -> None:
    if frame.on_yield is None:
        raise KernelSyntaxError("a kernel cannot `yield`; a @ti.func can")
    frame.on_yield(None if node.value is None else settled(evaluate(frame, node.value)))


def _call(frame: Frame, node: ast.Call) -> object:
    callee, was_static = evaluate(frame, node.func), frame.in_static
    if (callee is any or callee is all) and len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
        return _search(frame, callee, node.args[0])
    frame.in_static = was_static or callee is intrinsics.static
    if isinstance(callee, MethodType) and isinstance(callee.__self__, Expr) and any(map(may_assign, node.args)):
        callee = MethodType(callee.__func__, callee.__self__._pinned())
    reads_no_items = callee is len or isinstance(getattr(callee, "__func__", callee), Function)
    arguments, keywords = _arguments(frame, node, _unless_array if reads_no_items else evaluate)
    frame.in_static = was_static
    if callee is super and not arguments:
        arguments = [frame.look_up("__class__"), frame.look_up(frame.definition.parameters[0].name)]
    return invoke(frame, callee, arguments, keywords)


def _search(frame: Frame, function: object, node: ast.GeneratorExp) -> object:
    """`any` or `all` of a generator, which evaluates no item after the one that decides."""
    operation = "or" if function is any else "and"
    found: object = function is all
    for _ in _rounds(frame, node.generators):
        found = short_circuit(operation, found, lambda: invoke(frame, function, [[evaluate(frame, node.elt)]], {}))
    return found


def _unless_array(frame: Frame, node: ast.expr) -> object:
    """Like `evaluate`, but of a large NumPy array the kernel only depends on the shape so far."""
    value, reads = _reach(frame, node), frame.tracer.reads
    if type(value) is not np.ndarray:
        return value if type(value) in _PLAIN else exposure.used_whole(reads, value)
    reads.whole(reads.attribute(value, "shape", value.shape, lift=False), lift=False)
    return value


def _arguments(
    frame: Frame, node: ast.Call, how: Callable[[Frame, ast.expr], object]
) -> tuple[list[object], dict[str, object]]:
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    last_effect = max((number for number, each in enumerate(given) if may_assign(each)), default=0)
    values: list[PythonValue] = []
    for number, each in enumerate(given):
        if isinstance(each, ast.List | ast.Tuple):  # Its items may be wanted by reference.
            value: PythonValue = _display(frame, each, pinned)
        elif isinstance(each, ast.Starred):
            values, value = _after(frame, values, pinned, each.value)
        else:
            values, value = _after(frame, values, pinned, each, how)
        values.append(pinned(value) if number < last_effect else value)
    arguments: list[object] = []
    for each, value in zip(node.args, values, strict=False):
        arguments += items_of(frame, value) if isinstance(each, ast.Starred) else [value]
    keywords: dict[str, object] = {}
    for keyword, value in zip(node.keywords, values[len(node.args) :], strict=True):
        keywords |= value if keyword.arg is None else {keyword.arg: value}
    return arguments, keywords


_EVALUATORS: dict[type, Callable[[Frame, Any], object]] = {
    ast.Name: lambda frame, node: frame.look_up(node.id),
    ast.BinOp: _binary_operation,
    ast.UnaryOp: _unary_operation,
    ast.BoolOp: _boolean_operation,
    ast.Compare: _comparison,
    ast.IfExp: _conditional,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Call: _call,
    ast.List: _display,
    ast.Tuple: _display,
    ast.Dict: _dictionary,
    ast.ListComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.DictComp: _dictionary_comprehension,
    ast.NamedExpr: _named_expression,
    ast.JoinedStr: _joined_string,
    ast.FormattedValue: _formatted_value,
    ast.Yield: _yield,
    ast.Lambda: lambda frame, node: Lambda(frame, node, evaluate),
}
