"""Compute large vectors and matrices in loops over local arrays: a driver takes minutes over them written out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const, Node, Op, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Numeric, Tensor, is_native, u1
from glisk.transpiler.optimise.dead_code import remove_dead_code

Path = tuple[Value, ...]
# Emits the code that gives a tensor's component at a path.
Reader = Callable[[Path], Value]

# A cell that is indexed at run time is an array anyway, so from this size it is copied and filled in a loop.
_SMALLEST_ROLLED_COPY = 17
# Where the driver rations iterations, one iteration takes up to this many components, or terms of a product.
_COMPONENTS_A_TRIP, _TERMS_A_TRIP = 4, 16


def roll_tensors(task: ir.Task, compilation: Compilation) -> ir.Task:
    return task.with_body(rolled(task.body, compilation))


def rolled(body: Block, compilation: Compilation) -> Block:
    return _Roller(body, (), compilation, {}).run()[0] if _has_large_tensors(body) else body


def _has_large_tensors(block: Block) -> bool:
    for node in ir.walk(block):
        value = node.value if isinstance(node, ir.Store) else node
        if isinstance(value, Value) and isinstance(value.type, Tensor) and value.type.size >= _SMALLEST_ROLLED_COPY:
            return True
        if isinstance(node, ir.Call) and _has_large_tensors(node.function.body):
            return True
    return False


def is_rolled_product(node: Node, compilation: Compilation) -> bool:
    if not isinstance(node, Op) or node.op is not ops.MATMUL:
        return False
    # The count of multiplications.
    return node.type.size * node.args[0].type.shape[-1] > 8 * compilation.policy.largest_unrolled_tensor


class _Survey:
    """How a body uses its tensors."""

    def __init__(self, body: Block, results: Path) -> None:
        # How many components of each tensor are asked for, and by how many nodes.
        self.demand: Counter[Value] = Counter({each: each.type.size for each in results})
        self.users: Counter[Value] = Counter(results)
        # The cells of some size that are indexed at run time.
        self.indexed: set[ir.Root] = set()
        # The loads whose memory stays as it is to the end of their block.
        self.lasting: set[Node] = set()
        # By node, the tensors of its block that nothing needs after it.
        self.last_uses: dict[Node, list[Value]] = {}
        self._scan(body, set(results))

    def _scan(self, block: Block, needed: set[Value]) -> set[Value]:
        """Returns the tensors that the block uses."""
        later, own = access.Effects(), set(block)
        for node in reversed(block):
            used = {each for each in node.operands if isinstance(each.type, Tensor)}
            is_part = isinstance(node, Op) and node.op is ops.EXTRACT and all(map(_is_constant, node.args[1:]))
            for each in filter(used.__contains__, node.operands):
                self.demand[each] += 1 if is_part else each.type.size
                self.users[each] += 1
            for inner in node.blocks:
                used |= self._scan(inner, set())
            self.last_uses[node] = [each for each in used - needed if each in own]
            needed |= used
            if isinstance(node, ir.Access):
                root = node.place.root
                if isinstance(node, ir.Load) and root not in later.writes and not later.has_barrier:
                    self.lasting.add(node)
                if isinstance(root, ir.Cell) and root.element.size >= _SMALLEST_ROLLED_COPY:
                    self.indexed.update([] if all(map(_is_constant, node.place.path)) else [root])
            later.include(access.effects((node,)))
        return needed


class _Roller(Rewriter):
    """A rolled value has a reader instead of a replacement. Drivers are slow over arrays too, so few are made."""

    def __init__(
        self, body: Block, results: Path, compilation: Compilation, functions: dict[ir.Function, ir.Function]
    ) -> None:
        super().__init__(compilation.fast_math)
        self._body, self._results, self._compilation, self._functions = body, results, compilation, functions
        self._largest = compilation.policy.largest_unrolled_tensor
        self._uses = _Survey(body, results)
        self._readers: dict[Value, Reader] = {}
        self._following: Node | None = None
        # The values that wait to be computed in the loop of the node at hand.
        self._waiting: list[Value] = []
        self._arrays: dict[Value, Place] = {}
        self._spare: dict[Numeric, list[Place]] = defaultdict(list)

    def run(self) -> tuple[Block, Path]:
        """The new body and results."""
        self.replay(self._body)
        results = tuple(map(self._whole, self._results))
        body = self.close()
        if self._readers:
            return remove_dead_code(body, results), results
        return self._body if body == self._body else body, results

    def replay(self, old: Iterable[Node]) -> None:
        for node, self._following in pairwise([*old, None]):
            assert node is not None
            super().replay((node,))
            if node not in self._waiting:
                self._release([*self._waiting, node])

    def _release(self, done: list[Node]) -> None:
        self._waiting = []
        for value in (each for node in done for each in self._uses.last_uses[node] if each in self._arrays):
            self._spare[value.type].append(self._arrays.pop(value))

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Load) and self._rolls_load(node):
            place = self.place(node.place)
            self._define(node, lambda path: self.load(place._replace(path=path)))
        elif isinstance(node, ir.Store) and self._rolls_store(node):
            place, read = self.place(node.place), self._reader(node.value)
            for path in self._paths(node.value):
                self.store(place._replace(path=path), read(path))
        elif isinstance(node, ir.Atomic) and self._is_worth_a_loop(node.value):
            place, read = self.place(node.place), self._reader(node.value)
            self._keep(node, lambda path: self.atomic(node.op, place._replace(path=path), read(path)))
        elif isinstance(node, Op) and node.op is ops.EXTRACT and node.args[0] in self._readers:
            return self._readers[node.args[0]](self.each(node.args[1:]))
        elif isinstance(node, Op) and self._rolls_op(node):
            return self._op(node)
        else:
            return self._unrolled(node)
        return None

    def _unrolled(self, node: Node) -> Value | None:
        self.values.update({each: self._whole(each) for each in node.operands if each in self._readers})
        if not isinstance(node, ir.Call):
            return super().visit(node)
        function = node.function
        if function not in self._functions:
            body, results = _Roller(function.body, function.results, self._compilation, self._functions).run()
            is_same = body is function.body
            self._functions[function] = function if is_same else replace(function, body=body, results=results)
        return self.emit(self._updated(node, function=self._functions[function], args=self.each(node.args)))

    def _whole(self, value: Value) -> Value:
        """The value itself, for code that cannot take it a component at a time."""
        if value not in self._readers:
            return self.value(value)
        shape = value.type.shape
        return self.make(shape, [self._readers[value](ir.path_to(shape, k)) for k in range(value.type.size)])

    def _is_worth_a_loop(self, value: Value) -> bool:
        """Not if its components are apart already: moving them to an array would take as many statements."""
        return value in self._readers or (value.type.size > self._largest and self._is_cheap_to_index(value))

    def _is_cheap_to_index(self, value: Value) -> bool:
        return not value.type.shape or isinstance(value, Const) or _repeated(value) is not None

    def _rolls_load(self, load: ir.Load) -> bool:
        if load.type.size > self._largest:
            return self._uses.demand[load] > self._largest
        copy = self._following
        if not (load.type.shape and isinstance(copy, ir.Store) and copy.value is load and self._uses.users[load] == 1):
            return False
        return not self._uses.indexed.isdisjoint((load.place.root, copy.place.root))

    def _rolls_store(self, store: ir.Store) -> bool:
        fills = bool(store.value.type.shape) and _repeated(store.value) is not None
        return self._is_worth_a_loop(store.value) or (fills and store.place.root in self._uses.indexed)

    def _rolls_op(self, node: Op) -> bool:
        if node.op is ops.OUTER:
            return min(node.type.size, self._uses.demand[node]) > self._largest
        if node.op in (ops.MATMUL, ops.DOT):
            has_arrays = any(arg in self._readers for arg in node.args)
            return has_arrays or is_rolled_product(node, self._compilation)
        rollable = node.op.elementwise or node.op in (ops.TRANSPOSE, ops.INSERT)
        is_from_tables = node.type.size > self._largest and all(map(self._is_cheap_to_index, node.args))
        return rollable and (is_from_tables or any(arg in self._readers for arg in node.args))

    def _op(self, node: Op) -> Value | None:
        distinct = {arg: self._reader(arg) for arg in dict.fromkeys(node.args)}
        op, readers = node.op, [distinct[arg] for arg in node.args]
        if op is ops.DOT:
            return self._product(node, *readers)(())
        if op is ops.MATMUL:
            self._define(node, self._product(node, *readers))
        elif op is ops.INSERT:
            self.store(self._keep(node, readers[0])._replace(path=self.each(node.args[2:])), readers[1](()))
        elif op is ops.TRANSPOSE:
            self._define(node, lambda path: readers[0](path[::-1]))
        elif op is ops.OUTER:
            self._define(node, lambda path: self._times(readers[0](path[:1]), readers[1](path[1:])))
        else:
            self._define(node, lambda path: self.op(op, *(read(path) for read in readers), attribute=node.attribute))
        return None

    def _product(self, node: Op, left: Reader, right: Reader) -> Reader:
        scalar, (*rows, inner) = node.type.scalar, node.args[0].type.shape

        def read(path: Path) -> Value:
            total = self.variable("total", ir.const(scalar, 0))
            for k in self._steps("term", inner, _TERMS_A_TRIP):
                term = self._times(left((*path[: len(rows)], k)), right((k, *path[len(rows) :])))
                self.store(total, self.op(ops.OR if scalar is u1 else ops.ADD, self.load(total), term))
            return self.load(total)

        return read

    def _times(self, x: Value, y: Value) -> Value:
        return self.op(ops.AND if x.type is u1 else ops.MUL, x, y)

    def _reader(self, old: Value) -> Reader:
        if old in self._readers:
            return self._readers[old]
        value = self.value(old)
        if (scalar := _repeated(value)) is not None:
            return lambda _: scalar
        if isinstance(value, Const):
            return lambda path: self.extract(value, path)
        array = self.variable(value.name or "components", value)
        return lambda path: self.load(array._replace(path=path))

    def _define(self, value: Value, read: Reader) -> None:
        """Leave a value to the next node, if that is its one user and reads each component once, in place."""
        user = self._following
        in_place = isinstance(user, ir.Store) or (isinstance(user, Op) and user.op.elementwise)
        if value in self._uses.lasting:
            self._readers[value] = read
        elif user and in_place and value in user.operands and self._uses.users[value] == 1:
            self._readers[value] = read
            self._waiting.append(value)
        else:
            self._keep(value, read)

    def _keep(self, value: Value, read: Reader) -> Place:
        """Compute all of a value now, into an array."""
        spare = self._spare[value.type]
        array = self._arrays[value] = spare.pop() if spare else Place(ir.Cell(value.type, "components"))
        if is_native(value.type):
            self.store(array, ir.const(value.type, 0))
        for path in self._paths(value):
            self.store(array._replace(path=path), read(path))
        self._readers[value] = lambda path: self.load(array._replace(path=path))
        return array

    def _paths(self, value: Value) -> Iterator[Path]:
        """Build loops over a tensor's components, whose body is what the caller emits for each path."""
        *rows, columns = value.type.shape
        multiplies = any(isinstance(each, Op) and each.op is ops.MATMUL for each in (value, *self._waiting))
        together = 1 if multiplies else _COMPONENTS_A_TRIP
        if not rows:
            yield from ((k,) for k in self._steps("row", columns, together))
            return
        with self.counting("row", 0, rows[0]) as row:
            yield from ((row, k) for k in self._steps("column", columns, together))

    def _steps(self, name: str, count: int, together: int) -> Iterator[Value]:
        most = together if self._compilation.capabilities.loop_limit else 1
        width = min(range(most, most // 2, -1), key=lambda each: each + count % each)
        looped = 0 if count <= most else count - count % width
        if looped:
            with self.counting(name, 0, looped, width) as first:
                yield from (self.op(ops.ADD, first, k) for k in range(width))
        yield from map(ir.integer, range(looped, count))


def _is_constant(value: Value) -> bool:
    return isinstance(value, Const)


def _repeated(value: Value) -> Value | None:
    """The scalar that every component is, if there is one."""
    if not value.type.shape:
        return value
    if isinstance(value, Const):
        first = ir.const(value.type.scalar, value.value[0])
        return first if ir.const(value.type, value.value[0]) is value else None
    return value.args[0] if isinstance(value, Op) and value.op is ops.MAKE and len(set(value.args)) == 1 else None
