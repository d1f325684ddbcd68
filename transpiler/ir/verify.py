"""Checks the IR's invariants. Tests run it after every pass."""

from __future__ import annotations

import enum
from typing import cast

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Node, Value, ops
from glisk.transpiler.ir.dump import format_block
from glisk.transpiler.ir.types import i32, is_native, u1


class InvalidIR(AssertionError):
    """A fault in the compiler, not in the user's program."""


class Stage(enum.IntEnum):
    """How far a kernel has come. Each stage adds to the invariants of those before it."""

    # Any number of parallel loops, with cells from outside them.
    KERNEL = enum.auto()
    # No random op.
    SEEDED = enum.auto()
    # One parallel loop at most, which comes last. No atomic acts on a cell.
    TASKS = enum.auto()
    # No parallel loop: a thread may exit instead.
    THREADS = enum.auto()
    # No report, and only loads have guards.
    SILENT = enum.auto()
    # Ops and accesses take only the types that shaders have.
    LEGAL = enum.auto()
    # Each place has one index at most and no guard, and no node stands twice.
    LAID_OUT = enum.auto()


class _Verifier:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._seen: set[Node] = set()
        self.visible: set[Value] = set()
        self._initialised: set[ir.Root] = set()
        self._functions: set[ir.Function] = set()

    def block(self, block: Block, loop: ir.Repeat | None, top: bool = False) -> None:
        for number, node in enumerate(block):
            for operand in node.operands:
                _require(isinstance(operand, ir.Const | ir.Param) or operand in self.visible, node, "is out of scope")
            _require(not isinstance(node, ir.Jump) or number == len(block) - 1, node, "has code after it")
            _require(top or not isinstance(node, ir.Parallel), node, "is not at the top level")
            if isinstance(node, ir.Parallel) and self.stage >= Stage.TASKS:
                _require(number == len(block) - 1, node, "does not end its task")
            self._suits_the_stage(node)
            self._node(node, loop)
            if isinstance(node, Value):
                _require(node not in self.visible, node, "is defined twice")
                self.visible.add(node)
        if not top:
            self.visible.difference_update(block)

    def _suits_the_stage(self, node: Node) -> None:
        stage, op = self.stage, node.op if isinstance(node, ir.Op) else None
        outlived = (
            (stage >= Stage.TASKS and isinstance(node, ir.Atomic) and isinstance(node.place.root, ir.Cell))
            or (stage >= Stage.SEEDED and op is ops.RANDOM)
            or (stage >= Stage.THREADS and isinstance(node, ir.Parallel))
            or (stage >= Stage.SILENT and isinstance(node, ir.Report))
            or (stage >= Stage.LEGAL and op in (ops.INSERT, ops.SATURATE))
        )
        _require(not outlived, node, "should have been lowered by now")
        _require(stage >= Stage.THREADS or not isinstance(node, ir.Exit), node, "comes before there are threads")
        if stage >= Stage.LEGAL and (isinstance(node, ir.Access) or op not in (None, ops.MAKE, ops.MEMBER)):
            moved = node.place.target if isinstance(node, ir.Access) else cast(Value, node).type
            _require(is_native(moved), node, "has a type that shaders lack")
        if stage >= Stage.LAID_OUT and isinstance(node, Value | ir.Store):
            _require(node not in self._seen, node, "stands in two places")
            self._seen.add(node)

    def _node(self, node: Node, loop: ir.Repeat | None) -> None:
        if isinstance(node, ir.Op):
            _require(node.type is node.op.typing([arg.type for arg in node.args], node.attribute), node, "is mistyped")
        elif isinstance(node, ir.Access):
            self._access(node)
        elif isinstance(node, ir.Call):
            self._call(node)
        elif isinstance(node, ir.If):
            _require(node.condition.type is u1, node, "tests something other than a truth value")
            self.block(node.then, loop)
            self.block(node.otherwise, loop)
        elif isinstance(node, ir.Repeat):
            indices = (node.index,) if isinstance(node, ir.For) else getattr(node, "indices", ())
            counter = node.index.type if isinstance(node, ir.For) else i32
            _require(all(each.type is counter for each in node.operands + indices), node, "has mistyped bounds")
            self.visible.update(indices)
            self.block(node.body, node)
            self.visible.difference_update(indices)
        elif isinstance(node, ir.Break | ir.Continue):
            allowed = isinstance(node, ir.Continue) or not isinstance(loop, ir.Parallel)
            _require(loop is not None and allowed, node, "has no loop to act on")

    def _access(self, node: ir.Access) -> None:
        root, indices, path, guard = node.place
        if guard is not None:
            allowed = self.stage < (Stage.LAID_OUT if isinstance(node, ir.Load) else Stage.SILENT)
            _require(
                allowed and guard.type is u1 and not isinstance(root, ir.Cell), node, "has a guard that it may not"
            )
        rank = 0 if isinstance(root, ir.Cell) else len(root.extents)
        if self.stage >= Stage.LAID_OUT and not (isinstance(root, ir.Cell) and is_native(root.element)):
            _require(len(indices) <= 1 and len(path) <= 1 and bool(indices or path), node, "is not laid out")
        else:
            _require(len(indices) == rank and len(path) in (0, len(root.element.shape)), node, "has the wrong rank")
        _require(all(step.type is i32 for step in indices + path), node, "has an index that is not an i32")
        is_swap = isinstance(node, ir.Atomic) and node.op is ops.SWAP
        moved = [cast(Value, node).type] if isinstance(node, ir.Load) or is_swap else [node.value.type]
        _require(moved == [node.place.type.target], node, "moves the wrong type")
        if isinstance(root, ir.Cell) and root not in self._initialised:
            whole = not path or self.stage >= Stage.THREADS  # a large cell is filled a scalar at a time
            _require(isinstance(node, ir.Store) and whole, node, "comes before its cell has a value")
            self._initialised.add(root)

    def _call(self, node: ir.Call) -> None:
        function = node.function
        _require([arg.type for arg in node.args] == [each.type for each in function.params], node, "is mistyped")
        if function not in self._functions:
            self._functions.add(function)
            inner = _Verifier(self.stage)
            inner._functions = self._functions
            inner.block(function.body, None, top=True)
            known = (isinstance(each, ir.Const | ir.Param) or each in inner.visible for each in function.results)
            _require(all(known), node, "returns something out of scope")


def _require(condition: bool, node: Node, complaint: str) -> None:
    if not condition:
        raise InvalidIR(f"`{format_block((node,)).splitlines()[0]}` {complaint} (from {node.position})")


def verify(body: Block, after: str, stage: Stage = Stage.KERNEL) -> None:
    try:
        _Verifier(stage).block(body, None, top=True)
    except InvalidIR as error:
        error.add_note(f"after {after}, in:\n{format_block(body)}")
        raise
