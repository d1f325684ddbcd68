"""Run-time values, as Python objects that compute by emitting IR."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelIndexError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state import updates
from glisk.transpiler.frontend.state.context import active_tracer, current, needed_now
from glisk.transpiler.frontend.values import arithmetic
from glisk.transpiler.frontend.values.arithmetic import Literals, Supplied, Term
from glisk.transpiler.frontend.values.kinds import Computed, HostArray, ScalarName, Shape
from glisk.transpiler.frontend.values.scalars import check_element_shape, scalar_type
from glisk.transpiler.frontend.values.tensors import Components, Operand, describe_shape, is_sequence, swizzle_indices
from glisk.transpiler.frontend.values.varying import Varying, glimpse, pin
from glisk.transpiler.ir import ops, types


def apply(operation: str, *operands: object) -> Expr:
    return Expr(arithmetic.compute(operation, *map(term, operands)))


def term(value: object) -> Term:
    """An IR value or a literal, from a number, a tensor of any kind, or nested lists of those."""
    if isinstance(value, Expr):
        return value._load()
    if isinstance(value, Varying):
        return Supplied.of(value) if value._is_current and getattr(value, "ndim", 0) <= 2 else term(pin(value))
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, int | float):
        return value
    if isinstance(value, Operand | np.ndarray) and (data := np.asarray(value)).dtype.kind in "biuf":
        return _literals(data)
    if isinstance(value, list | tuple | range | Operand | np.ndarray):
        return _tensor(value, None)
    advice = "\nIndex it, as in `x[i]`, or `x[None]` if it has no axes." if hasattr(value, "_kernel_view") else ""
    raise KernelTypeError(f"expected a number, a vector or a matrix, not {type(value).__name__}{advice}")


def _literals(data: HostArray) -> Literals:
    if data.ndim > 2:
        raise KernelTypeError(f"a constant array has one or two dimensions, not {data.ndim}\nPass it as an ndarray.")
    check_element_shape(*data.shape)
    return Literals.of(data)


def _tensor(rows: Components, scalar: types.Scalar | None) -> ir.Value:
    check_element_shape(len(rows))
    items = [list(row) if is_sequence(row) else row for row in rows]
    shape: Shape = (len(items),)
    if any(isinstance(row, list) for row in items):
        if not all(isinstance(row, list) and len(row) == len(items[0]) for row in items):
            raise KernelTypeError("the rows of a matrix must all have the same length")
        shape, items = check_element_shape(len(items), len(items[0])), [x for row in items for x in row]
    terms = [term(x) for x in items]
    if any(map(arithmetic.shape_of, terms)):
        raise KernelTypeError("a matrix has at most two dimensions")
    scalar = scalar or (arithmetic.promoted(*terms) if terms else scalar_type(int))
    if not terms:
        return ir.const(types.tensor(scalar, shape), [])
    return current().builder.make(shape, [arithmetic.convert(x, scalar) for x in terms])


def load(value: object, scalar: types.Scalar | None = None) -> ir.Value:
    """The IR value of anything numeric, converted to `scalar` if that is given."""
    scalar = scalar and scalar.plain
    return _tensor(value, scalar) if isinstance(value, list | tuple) else arithmetic.convert(term(value), scalar)


def to_expr(components: object) -> Expr:
    return Expr(load(components))


def cast(value: object, scalar: types.Scalar, saturate: bool = False) -> Expr:
    if not saturate:
        return Expr(load(value, scalar))
    return Expr(current().builder.op(ops.SATURATE, load(value), attribute=scalar.plain))


def variable(name: str, value: object) -> Expr:
    place, initial = new_cell(name, value)
    current().builder.store(place, initial.label(name))
    return Expr.at(place)


def new_cell(name: str, value: object) -> tuple[ir.Place, ir.Value]:
    """A cell for a variable that starts as `value`, and what to store in it. An integer literal fixes no type."""
    tracer = current()
    if not is_literal(value):
        initial = load(value)
        return tracer.new_cell(initial.type, name), initial
    site = tracer.site(name)
    identity = site, tracer.literal_counts[site]
    tracer.literal_counts[site] += 1
    width = tracer.lessons.widths.get(identity)
    initial = load(value, types.promote(width, value.dtype) if width and isinstance(value, Expr) else width)
    place = tracer.new_cell(initial.type, name)
    tracer.literals[place.root] = identity
    return place, initial


def is_literal(value: object) -> bool:
    """Whether it is an integer literal, a choice among those, or a variable that began as one."""
    if isinstance(value, Expr):
        return isinstance(value, Literal) or value._is_place and value._places[0].root in current().literals
    return isinstance(value, int) or isinstance(value, Operand) and np.asarray(glimpse(value)).dtype.kind == "i"


def chosen(value: Expr, sides: Sequence[object]) -> Expr:
    """`value`, which is one of `sides`."""
    return Literal(value._load()) if all(map(is_literal, sides)) else value._snapshot()


def _widen(cell: ir.Root, value: object) -> None:
    """Ask for the next attempt to give the cell, which began as an integer literal, a type that holds `value`."""
    tracer, given = current(), _scalar_in(value)
    counts = cell.element.scalar is types.u1 and given is not types.u1 and not (type(value) is int and value in (0, 1))
    if given.is_float or given.bits == 64 or counts:
        identity = tracer.literals[cell]
        so_far = tracer.widths.get(identity, cell.element.scalar)
        needed = types.promote(so_far, given, scalar_type(float) if given.is_float else given)
        if needed is not so_far and (given.is_float or so_far.bits < 64):
            tracer.widths[identity] = needed


def _scalar_in(value: object) -> types.Scalar:
    if isinstance(value, list | tuple) and value:
        return types.promote(*map(_scalar_in, value))
    return value.dtype if isinstance(value, Expr) else arithmetic.scalar_of(term(value))


def index_value(index: object) -> ir.Value:
    """The index as an i32. One that is too large stays out of range, instead of wrapping into it."""
    value = term(index)
    if arithmetic.shape_of(value) or arithmetic.scalar_of(value).is_float:
        found = types.tensor(arithmetic.scalar_of(value), arithmetic.shape_of(value))
        raise KernelTypeError(f"an index must be an integer, not {found}\nConvert it with `int(...)`.")
    if not isinstance(value, ir.Value):
        return ir.integer(int(min(max(value, types.i32.min), types.i32.max)))
    value = unwidened(arithmetic.convert(value))
    if value.type.scalar.max > types.i32.max:
        return current().builder.op(ops.SATURATE, value, attribute=types.i32)
    return arithmetic.convert(value, types.i32)


def widened(index: ir.Value) -> Expr:
    """A loop's index or an array's extent as user code computes with it: no narrower than `int`."""
    is_narrow = index.type.scalar.bits < scalar_type(int).bits
    return Expr(current().builder.cast(index, scalar_type(int)) if is_narrow else index)


def unwidened(value: ir.Value) -> ir.Value:
    match value:
        case ir.Op(ops.CAST, (source,)) if source.type is types.i32 and value.type is types.i64:
            return source
    return value


def flat_indices(key: object) -> list[Computed]:
    """A subscript with its vectors, tuples and lists spread out."""
    if is_sequence(key):
        return [index for part in key for index in flat_indices(part)]
    return [] if key is None else [key]


def _in_place(operation: str) -> Callable[..., Computed]:
    return lambda self, value: self._updated(operation, value)


class Expr(Operand):
    """A value that is known only when the kernel runs; or a place that holds one, which is read at each use.

    It has one place for all of it or, if it is a swizzle or a slice, one for each component.
    """

    __slots__ = ("_places", "_region", "_type", "_value")
    _apply = staticmethod(apply)
    _gather = staticmethod(to_expr)

    _value: ir.Value | None
    _places: Sequence[ir.Place]
    _type: types.Numeric

    def __init__(
        self, value: ir.Value | None, places: Sequence[ir.Place] = (), type: types.Numeric | None = None
    ) -> None:
        initialise = object.__setattr__
        initialise(self, "_value", value)
        initialise(self, "_places", places)
        initialise(self, "_type", type if value is None else value.type)
        initialise(self, "_region", None if isinstance(value, ir.Const) else current().region)

    @staticmethod
    def at(place: ir.Place) -> Expr:
        return Expr(None, (place,), place.target)

    @property
    def dtype(self) -> types.Scalar:
        """The scalar type."""
        return self._type.scalar

    def get_shape(self) -> Shape:
        return self._type.shape

    @property
    def _is_place(self) -> bool:
        return bool(self._places)

    @property
    def _is_whole(self) -> bool:
        return len(self._places) == 1 and self._places[0].target is self._type

    def _check_alive(self) -> None:
        if self._region is not None and self._region.ended:
            raise KernelSyntaxError(
                "this value was computed in a branch, loop or kernel that has ended\n"
                "To carry it out of a block, assign it to a variable that is defined before the block."
            )

    def _load(self) -> ir.Value:
        self._check_alive()
        if self._value is not None:
            return self._value
        builder = current().builder
        if self._is_whole:
            return builder.load(self._places[0])
        return builder.make(self._type.shape, [builder.load(place) for place in self._places])

    def _snapshot(self) -> Expr:
        return (Literal if is_literal(self) else Expr)(self._load()) if self._places else self

    def _pinned(self) -> Expr:
        """Read now, but still assignable."""
        return Expr(self._load(), self._places) if self._places else self

    def _handed_out(self) -> Expr:
        """As plain Python code expects it: a number or a slice stays as it is, while a vector can change in place."""
        if not self._places or current().watcher is None:
            return self
        if not self._type.shape or not self._is_whole:
            return self._pinned()
        held = _Held(self._value, self._places, self._type)
        current().held[id(held)] = held
        return held

    def _unpinned(self) -> Expr:
        if self._places:
            object.__setattr__(self, "_value", None)
        return self

    def _spread(self, value: object, what: str) -> list[tuple[ir.Place, ir.Value]]:
        """Each place, with its share of `value`."""
        self._check_alive()
        if not self._places:
            raise KernelSyntaxError(f"{what} needs a variable or an array's element, not a computed value")
        builder, new = current().builder, load(value, self.dtype)
        if self._places[0].root in current().literals:
            _widen(self._places[0].root, value)
        if new.type.shape not in ((), self._type.shape):
            shapes = describe_shape(new.type.shape), describe_shape(self._type.shape)
            raise KernelTypeError("cannot put {} in {}\nA variable keeps the type of its first value.".format(*shapes))
        object.__setattr__(self, "_value", None)
        parts = [new] * len(self._places) if self._is_whole or not new.type.shape else builder.components(new)
        return list(zip(self._places, parts, strict=True))

    def _assign(self, value: object) -> None:
        if isinstance(value, _Updated) and value._can_replay_on(self):
            for operation, operand in value._steps_taken:
                self._update(operation, operand, f"`{operation}=`")
            return
        for place, part in self._spread(value, "assignment"):
            current().builder.store(place, part.label(place.root.name) if isinstance(place.root, ir.Cell) else part)

    def _update(self, operation: str, value: object, what: str) -> Expr:
        """Combine `value` into the place, atomically if other threads can reach it, and give what was there."""
        tracer, builder, before = current(what), current().builder, []
        if operation in "&|^" and (self.dtype.is_float or arithmetic.scalar_of(term(value)).is_float):
            raise KernelTypeError(f"{what} takes integers")
        if operation in "+-" and self.dtype is types.u1 and self._places and self._places[0].root in tracer.literals:
            _widen(self._places[0].root, 2)  # `count = False` counts on.
        for place, part in self._spread(value, what):
            if tracer.is_shared(place):
                op = _ATOMIC_ON_TRUTH[operation] if self.dtype is types.u1 else _ATOMIC[operation]
                negate = operation == "-" and op is ops.ADD
                before.append(builder.atomic(op, place, builder.op(ops.NEG, part) if negate else part))
            else:
                before.append(builder.load(place))
                builder.store(place, builder.cast(arithmetic.compute(operation, before[-1], part), self.dtype))
        return Expr(before[0] if self._is_whole else builder.make(self._type.shape, before))

    def _updated(self, operation: str, value: object) -> Expr:
        """What `+=` and its kin give in plain Python."""
        return _Updated(self._pinned(), operation, value) if self._places else apply(operation, self, value)

    __iadd__, __isub__ = _in_place("+"), _in_place("-")
    __iand__, __ior__, __ixor__ = _in_place("&"), _in_place("|"), _in_place("^")

    def __getitem__(self, key: object) -> Expr:
        shape, indices = self._type.shape, flat_indices(key)
        if not shape:
            raise KernelTypeError(f"a scalar of type {self._type} cannot be indexed")
        if len(indices) != len(shape):
            advice = "\nFor a row, write `m[i, :]`." if len(shape) == 2 else ""
            wanted = "one index" if len(shape) == 1 else "two indices"
            raise KernelIndexError(f"{describe_shape(shape)} takes {wanted}, not {len(indices)}{advice}")
        steps = [self._steps(index, extent) for index, extent in zip(indices, shape, strict=True)]
        picked = tuple(len(each) for each, index in zip(steps, indices, strict=True) if isinstance(index, slice))
        return self._pick(list(itertools.product(*steps)), picked)

    def _steps(self, index: object, extent: int) -> list[ir.Value]:
        if isinstance(index, slice):
            return [ir.integer(k) for k in range(extent)[index]]
        step, tracer = index_value(index), current()
        if self._places and self._places[0].root in tracer.clamped:
            step = tracer.builder.op(ops.MAX, tracer.builder.op(ops.MIN, step, extent - 1), 0)
        if isinstance(step, ir.Const) and step.value < 0:
            raise NegativeIndex(f"the index {step.value} is negative\nCount from the start: {step.value % extent}.")
        if isinstance(step, ir.Const) and step.value >= extent:
            raise KernelIndexError(f"the index {step.value} is out of range for {describe_shape(self._type.shape)}")
        return [step]

    def _pick(self, paths: Sequence[tuple[ir.Value, ...]], shape: Shape) -> Expr:
        self._check_alive()
        builder, result_type = current().builder, types.tensor(self.dtype, shape)
        if not paths:
            return Expr(ir.const(result_type, []))
        numbers = [ir.component(self._type.shape, path) for path in paths]
        places: list[ir.Place] = []
        if self._is_whole:
            places = [self._places[0]._replace(path=path) for path in paths]
        elif self._places:
            places = [self._place_of(path) for path in paths]
        if places and self._value is None:
            return Expr(None, places, result_type)._handed_out()
        whole = self._load()
        if len(shape) == 1 and None not in numbers:
            return Expr(builder.op(ops.SWIZZLE, whole, attribute=tuple(numbers)), places)
        return Expr(builder.make(shape, [builder.extract(whole, path) for path in paths]), places)

    def _place_of(self, path: tuple[ir.Value, ...]) -> ir.Place:
        """One component of a swizzle or a slice. A path that misses those leads past the end of the whole."""
        b, shape, first = current().builder, self._type.shape, self._places[0]
        nearest = [b.op(ops.MAX, b.op(ops.MIN, step, extent - 1), 0) for step, extent in zip(path, shape, strict=True)]
        axes = zip(*(place.path for place in self._places), strict=True)
        *outer, last = (b.extract(b.make(shape, axis), nearest) for axis in axes)
        for step, inside in zip(path, nearest, strict=True):
            last = b.op(ops.SELECT, b.op(ops.EQ, step, inside), last, first.root.element.shape[-1])
        return first._replace(path=(*outer, last))

    def __setitem__(self, key: object, value: object) -> None:
        self._unpinned()[key]._assign(value)

    def __getattr__(self, name: str) -> Expr:
        indices = swizzle_indices(name, self._type.shape)
        if indices is None:
            advice = "\nUse `.n`, `.m` or `.get_shape()`." if name == "shape" else ""
            raise AttributeError(f"a value of type {self._type} has no attribute `{name}`{advice}")
        return self._pick([(ir.integer(index),) for index in indices], (len(indices),) if len(indices) > 1 else ())

    def __setattr__(self, name: str, value: object) -> None:
        self._unpinned().__getattr__(name)._assign(value)

    def cast(self, dtype: ScalarName) -> Expr:
        return cast(self, scalar_type(dtype))

    def _constant(self) -> Computed:
        """The Python number, where one is needed while compiling."""
        if isinstance(self._value, ir.Const) and not self._type.shape:
            return self._value.value
        raise needed_now(
            "this value is only known when the kernel runs, but is needed while compiling\n"
            "Use a constant, a `ti.template()` argument or the variable of a `ti.static` loop. "
            "To compute with run-time values, use the `ti.` functions and put helpers in a @ti.func."
        )

    def __bool__(self) -> bool:
        return bool(self._constant())

    def __copy__(self) -> Expr:
        return self._snapshot()

    def __deepcopy__(self, memo: object) -> Expr:
        return self._snapshot()

    def __hash__(self) -> int:
        if not isinstance(self._value, ir.Const):
            raise needed_now(
                "a run-time value cannot be a dictionary's key, a set's member or a cached function's argument\n"
                "Index a list or a field with it instead."
            )
        return hash(self._value.value)

    def __str__(self) -> str:
        tracer = active_tracer.get()
        return repr(self) if tracer is None or tracer.watcher is None else str(self._constant())

    def __index__(self) -> int:
        return operator.index(self._constant())

    def __float__(self) -> float:
        return float(self._constant())

    def __format__(self, spec: str) -> str:
        return format(self._constant(), spec) if active_tracer.get() else repr(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Computed:
        """NumPy's arrays and scalars hand their arithmetic over to this."""
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            return NotImplemented
        return apply(_UFUNCS[ufunc.__name__], *operands)

    def __repr__(self) -> str:
        return f"<run-time {self._type}>"


class Literal(Expr):
    """A value whose type comes only from integer literals."""

    __slots__ = ()


class _Held(Expr):
    """A vector or matrix in plain Python's hands, on which `structs.replace` can leave a note."""

    __slots__ = ("__dict__", "__weakref__")


class _Updated(Expr):
    """What was read from a place, after `+=` and its kin. Assigned back there, it is those updates, made atomically."""

    __slots__ = ("_source", "_steps_taken")
    _source: Expr
    _steps_taken: list[tuple[str, object]]

    def __init__(self, before: Expr, operation: str, value: object) -> None:
        source, steps = (before._source, before._steps_taken) if isinstance(before, _Updated) else (before, [])
        operand = value._snapshot() if isinstance(value, Expr) else value
        super().__init__(apply(operation, before, operand)._load())
        object.__setattr__(self, "_source", source)
        object.__setattr__(self, "_steps_taken", [*steps, (operation, operand)])

    def _updated(self, operation: str, value: object) -> Expr:
        return _Updated(self, operation, value)

    def _can_replay_on(self, target: Expr) -> bool:
        tracer, source = current(), self._source
        block, pairs = tracer.builder.current, zip(source._places, target._places, strict=True)
        return (
            len(source._places) == len(target._places)
            and all(tracer.is_shared(new) and updates.same_place(old, new, block) for old, new in pairs)
            and updates.is_current(source._load(), block)
        )


class NegativeIndex(KernelSyntaxError, IndexError):
    pass


_ATOMIC = {"+": ops.ADD, "-": ops.ADD, "*": ops.MUL, "min": ops.MIN, "max": ops.MAX}
_ATOMIC_ON_TRUTH = {"+": ops.OR, "-": ops.XOR, "*": ops.AND, "min": ops.AND, "max": ops.OR}
for _table in (_ATOMIC, _ATOMIC_ON_TRUTH):
    _table.update({"&": ops.AND, "|": ops.OR, "^": ops.XOR})

_UFUNCS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "power": "**",
    "matmul": "@", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
}  # fmt: skip
