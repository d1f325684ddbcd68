"""Debug mode: report a bad index or divisor, and skip the operation instead of performing it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import KernelAssertionError
from glisk.transpiler.ir import Node, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter

# A message: text, and values to be shown between it.
Message = Sequence[str | Value]
# What must hold, and what to say if it does not.
Check = tuple[Value, Message]


def add_checks(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Guard every access and integer division that could go wrong. One that is skipped gives zero."""
    if not compilation.options.debug and not compilation.options.check_out_of_bound:
        return task
    return task.with_body(_Checker(compilation.fast_math).block(task.body))


class _Checker(Rewriter):
    def visit(self, node: Node) -> Value | None:
        checks = [check for check in self._checks(node) if not (isinstance(check[0], ir.Const) and check[0].value)]
        if not checks:
            return super().visit(node)
        result = self.variable(node.name or "checked", ir.const(node.type, 0)) if isinstance(node, Value) else None
        self.open()
        value = super().visit(node)
        if result is not None and value is not None:
            self.store(result, value)
        guarded = self.close()
        for condition, message in reversed(checks):
            self.open()
            self.branch(condition, guarded, (_failure(message, node.position),))
            guarded = self.close()
        self.splice(guarded)
        return None if result is None else self.load(result)

    def _checks(self, node: Node) -> list[Check]:
        if isinstance(node, ir.Access):
            return self._place_checks(self.place(node.place))
        if not isinstance(node, ir.Op):
            return []
        args = self.each(node.args)
        if node.op in (ops.EXTRACT, ops.INSERT):
            shape = args[0].type.shape
            path = args[1:] if node.op is ops.EXTRACT else args[-len(shape) :]
            return [self._component_check(args[0].name, shape, path)]
        if node.op.divides and node.type.scalar.is_integer:
            nonzero = [self.op(ops.NE, divisor, 0) for divisor in self.components(args[1])]
            return [(self._all(nonzero), ["integer division by zero: the divisor is ", args[1]])]
        return []

    def _place_checks(self, place: Place) -> list[Check]:
        root, checks = place.root, []
        if place.indices and not isinstance(root, ir.Cell):
            if isinstance(root, ir.Array):
                extents, offset = root.extents, root.type.offset
            else:
                extents, offset = tuple(map(ir.integer, root.shape)), ()
            message = ["index ", *_tuple(place.indices), f" is out of bounds for `{root.name}`, of shape "]
            message += [*_tuple(extents), f" and offset {offset}" if offset else ""]
            checks.append((self._within(place.indices, extents, offset), message))
        if place.path:
            return [*checks, self._component_check(root.name, root.element.shape, place.path)]
        return [*checks]

    def _component_check(self, name: str | None, shape: tuple[int, ...], path: Sequence[Value]) -> Check:
        owner = f"`{name}`, whose components have" if name else "a vector or matrix of"
        message = ["component ", *_tuple(path), f" is out of bounds for {owner} shape {shape}"]
        return self._within(path, tuple(map(ir.integer, shape)), ()), message

    def _within(self, indices: Sequence[Value], extents: Sequence[Value], offset: tuple[int, ...]) -> Value:
        conditions = []
        for index, extent, start in zip(indices, extents, offset or (0,) * len(indices), strict=True):
            conditions += [self.op(ops.GE, index, start), self.op(ops.LT, index, self.op(ops.ADD, extent, start))]
        return self._all(conditions)

    def _all(self, conditions: Sequence[Value]) -> Value:
        return reduce(lambda a, b: self.op(ops.AND, a, b), conditions)


def _tuple(values: Sequence[Value]) -> list[str | Value]:
    """The values as Python writes a tuple."""
    separated: list[str | Value] = [part for value in values for part in (", ", value)]
    return ["(", *separated[1:], ",)" if len(values) == 1 else ")"]


def _failure(message: Message, position: ir.Position | None) -> ir.Report:
    args = tuple(dict.fromkeys(part for part in message if isinstance(part, Value)))
    parts = tuple(part if isinstance(part, str) else (args.index(part), "") for part in message)
    return ir.Report(parts, args, KernelAssertionError, position=position)
