"""A task in the plain form that derivatives are taken of: no calls on floats, and no jumps but a loop's last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.autodiff.decompositions import Uses, with_derivatives
from glisk.transpiler.autodiff.rules import stand_in
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import u1
from glisk.transpiler.optimise.dead_code import remove_dead_code
from glisk.transpiler.optimise.demote import update_plainly
from glisk.transpiler.optimise.forward import Forwarder


def flatten(body: Block, compilation: Compilation, inputs: Mapping[ir.Param, ir.Array] | None = None) -> Block:
    """Each of `inputs` gets the derivative of that array, which has no axes."""
    fast_math = compilation.fast_math
    body = _inside_its_loop(_Inliner(fast_math).block(body), fast_math)
    body = remove_dead_code(Forwarder(compilation).block(body))
    body = _Expander(body, inputs or {}, fast_math).task(body)
    return _without_jumps(body)


def split_break(loop: ir.Repeat) -> tuple[Block, bool]:
    """The body of a flattened loop without the test that ends it, and whether there is one."""
    return (loop.body[:-1], True) if access.effects(loop.body[-1:]).jumps else (loop.body, False)


def extremes(body: Block) -> set[ir.Atomic]:
    """The atomics that seek the least or greatest float, in arrays that the task does nothing else with."""
    used, found = access.used_values(body), set[ir.Atomic]()
    for root, accesses in access.accesses(body).items():
        seekers = [x for x in accesses if isinstance(x, ir.Atomic) and x.op in (ops.MIN, ops.MAX) and x not in used]
        if len(seekers) == len(accesses) and root.element.scalar.is_float:
            found.update(seekers)
    return found


class _Inliner(Rewriter):
    def __init__(self, fast_math: bool) -> None:
        super().__init__(fast_math)
        self.copying = True
        self._cells: dict[ir.Root, ir.Root] = {}
        self._results: dict[Value, tuple[Value, ...]] = {}

    def place(self, old: Place) -> Place:
        if isinstance(old.root, ir.Cell):
            old = old._replace(root=self._cells.setdefault(old.root, replace(old.root)))
        return super().place(old)

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Op) and node.op is ops.MEMBER and node.args[0] in self._results:
            return self._results[node.args[0]][int(node.attribute)]
        if not isinstance(node, ir.Call) or node.function.rule:
            return super().visit(node)
        function = node.function
        if not any(each.type.scalar.is_float for each in function.results):
            return super().visit(node)
        cells, self._cells = self._cells, {}
        self.values.update(zip(function.params, self.each(node.args), strict=True))
        self.replay(function.body)
        self._cells, results = cells, self.each(function.results)
        self._results[node] = results
        return results[0] if len(results) == 1 else None


def _inside_its_loop(body: Block, fast_math: bool) -> Block:
    """Every thread repeats what comes before a parallel loop, so each can own its share of that code's derivative."""
    if not body or not isinstance(loop := body[-1], ir.Parallel):
        return body
    copier = Rewriter(fast_math)
    copier.copying = True
    return *body[:-1], loop.with_body(copier.block(body[:-1] + loop.body))


class _Expander(Rewriter):
    """Gives decompositions and inputs their derivatives, and takes apart the atomics that only one thread reaches."""

    def __init__(self, body: Block, inputs: Mapping[ir.Param, ir.Array], fast_math: bool) -> None:
        super().__init__(fast_math)
        self._inputs, self._uses = inputs, Uses(body)
        self._results: dict[Value, Sequence[Value]] = {}
        used, found = access.used_values(body), access.accesses(body)
        private = access.private_roots(ir.Task("", body, ir.Position("", 0)))
        atomics = (node for root in private for node in found[root] if isinstance(node, ir.Atomic))
        self._plain = {node for node in atomics if node in used or node.op is not ops.ADD} - extremes(body)

    def task(self, body: Block) -> Block:
        if not (body and isinstance(body[-1], ir.Parallel)):
            self._take_inputs()
        self.replay(body)
        return self.close()

    def body(self, loop: ir.Repeat) -> Block:
        self.open()
        if isinstance(loop, ir.Parallel):
            self._take_inputs()
        self.replay(loop.body)
        return self.close()

    def _take_inputs(self) -> None:
        for param, array in self._inputs.items():
            self.values[param] = stand_in(self, param, self.load(Place(array)))

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Atomic) and node in self._plain:
            return update_plainly(self, node.op, self.place(node.place), self.value(node.value))
        if isinstance(node, ir.Op) and node.op is ops.MEMBER and node.args[0] in self._results:
            return self._results[node.args[0]][int(node.attribute)]
        if isinstance(node, ir.Call) and (rule := node.function.rule):
            (matrix,) = self.each(node.args)
            results = self.call(node.function, [matrix])
            self._results[node] = with_derivatives(self, rule, matrix, results, self._uses.must_part(node))
            return None
        return super().visit(node)


def _without_jumps(block: Block) -> Block:
    b = Builder()
    for node in block:
        if isinstance(node, ir.If):
            then, otherwise = map(_without_jumps, node.blocks)
            b.emit(replace(node, then=then, otherwise=otherwise))
        elif isinstance(node, ir.Repeat):
            b.emit(node.with_body(_JumpRemover(_without_jumps(node.body)).body))
        else:
            b.emit(node)
    return b.close()


class _JumpRemover:
    """What follows a jump goes into the branch that does not take it, or else behind a flag."""

    def __init__(self, body: Block) -> None:
        self._b = b = Builder()
        jumps = access.effects(body).jumps
        self._going = b.variable("going", ir.const(u1, True)) if jumps else None
        self._ends = b.variable("ends", ir.const(u1, False)) if ir.Break in jumps else None
        self._add(body)
        if self._ends:
            b.branch(b.load(self._ends), (ir.Break(),))
        self.body = b.close()

    def _nested(self, block: Block) -> Block:
        self._b.open()
        self._add(block)
        return self._b.close()

    def _add(self, block: Block) -> None:
        b = self._b
        for number, node in enumerate(block, 1):
            if not access.effects((node,)).jumps:
                b.emit(node)
                continue
            assert self._going
            if not isinstance(node, ir.If):
                b.store(self._going, ir.const(u1, False))
                if isinstance(node, ir.Break) and self._ends:
                    b.store(self._ends, ir.const(u1, True))
                return
            (then, otherwise), rest = node.blocks, block[number:]
            if then and isinstance(then[-1], ir.Jump):
                otherwise, rest = otherwise + rest, ()
            elif otherwise and isinstance(otherwise[-1], ir.Jump):
                then, rest = then + rest, ()
            b.emit(replace(node, then=self._nested(then), otherwise=self._nested(otherwise)))
            if rest:
                b.branch(b.load(self._going), self._nested(rest))
            return
