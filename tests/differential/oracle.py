"""Runs a program's own source as plain Python over NumPy. Imports nothing from Glisk.

Python needs help in two places only. Assignment must store into a variable, not rebind its name; and a kernel's
outermost loops must say which iteration is running, so that a race is noticed and the program set aside.
"""

import ast
import builtins
import functools
import inspect
import itertools
import math
import re
from types import SimpleNamespace

import numpy as np

from tests.differential.values import (
    COMBINE,
    FILE,
    I32,
    Memory,
    Place,
    Struct,
    Threads,
    Value,
    binary,
    convert,
    integers,
    read,
    require,
    unify,
    variable,
)

TYPES = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)}
TYPES |= {"f32": np.dtype("f4"), "f64": np.dtype("f8")}
ATOMIC_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
# Far above any generated loop, and low enough that shrinking cannot make one that takes for ever.
MAX_ITERATIONS = 5000


class Array:
    def __init__(self, dtype, shape, element=(), offset=None, layout=None):
        self.shape = shape if isinstance(shape, tuple) else (shape,)
        self.offset = offset or (0,) * len(self.shape)
        self.whole = Place(Memory(np.zeros(math.prod(self.shape + element), dtype)), 0, self.shape + element)

    def __getitem__(self, indices):
        return self.whole.at([index - first for index, first in zip(integers(indices), self.offset, strict=True)])

    def points(self):
        return _points((first, first + extent) for first, extent in zip(self.offset, self.shape, strict=True))

    def __iter__(self):
        return (point if len(point) > 1 else point[0] for point in self.points())

    def to_numpy(self):
        return np.array(self.whole.get())

    def from_numpy(self, data):
        self.whole.memory.cells[:] = data.ravel()


class StructArray(Array):
    def __init__(self, members, shape):
        self.members = {name: Array(kind.base, shape, kind.shape) for name, kind in members.items()}
        self.shape, self.offset = shape, (0,) * len(shape)

    def __getitem__(self, indices):
        return Struct(**{name: member[indices] for name, member in self.members.items()})

    def to_numpy(self):
        return {name: member.to_numpy() for name, member in self.members.items()}

    def from_numpy(self, data):
        for name, member in self.members.items():
            member.from_numpy(data[name])


class Texture(Array):
    def __init__(self, fmt, shape):
        channels, bits, kind = re.fullmatch(r"([a-z]+)(\d+)(.)", fmt.replace("depth", "r")).groups()
        super().__init__(TYPES[kind + bits], shape, (len(channels),) * (channels != "r"))
        self.channels, self.channel = len(channels), TYPES[f"{kind}32"]

    def load(self, index, lod=0):
        color = np.array([0, 0, 0, 1], self.channel)
        color[: self.channels] = self[index].get()
        return Value(color)

    fetch = load

    def store(self, index, color):
        self[index].set(Value(read(color)[: self.channels].reshape(self.whole.shape[len(self.shape) :])))

    def sample_lod(self, point, lod):
        position, total = read(point) * self.shape - 0.5, 0
        for corner in map(np.array, itertools.product((0, 1), repeat=len(self.shape))):
            texel = self.load(Value((np.floor(position).astype(int) + corner) % self.shape)).get()
            require((abs(texel) < 1000).all(), "a filter that rounds")
            total += np.where(corner, position % 1, 1 - position % 1).prod() * texel
        return Value(total.astype(self.channel))


class _Names:
    def __getattr__(self, name):
        return name


def _range(*bounds):
    steps = builtins.range(*bounds)
    require(len(steps) <= MAX_ITERATIONS, "a loop that is too long")
    return (Value(np.int32(k)) for k in steps)


def _points(axes):
    return itertools.product(*(_range(*axis) if isinstance(axis, tuple) else _range(axis) for axis in axes))


def _tensor(parts):
    """All of a matrix's entries are promoted together, not row by row."""
    if isinstance(parts[0], list):
        return Value(np.stack(unify(*itertools.chain(*parts))).reshape(len(parts), -1))
    return Value(np.stack(unify(*parts)))


def _cast(value, dtype):
    return Value(convert(read(value), dtype))


def _function(definition):
    """Arguments are copied, and cast to their annotations; templates and arrays are references."""
    signature = inspect.signature(definition)

    def receive(parameter, value):
        if isinstance(parameter.annotation, np.dtype):
            return variable(_cast(value, parameter.annotation))
        return value if parameter.annotation == "reference" else variable(value)

    def call(*arguments):
        result = definition(*itertools.starmap(receive, zip(signature.parameters.values(), arguments, strict=True)))
        if not isinstance(signature.return_annotation, np.dtype):
            return None
        return _cast(result, signature.return_annotation)

    return call


def _kernel(definition):
    def call(*arguments):
        result = _function(definition)(*arguments)
        return None if result is None else result.get().item()

    return call


def _maker(rank):
    def make(parts):
        return _tensor(parts)

    make.field = make.ndarray = lambda *given, **options: Array(*given[rank:], given[:rank], **options)
    return make


def _random(generator, dtype):
    """Not Glisk's numbers, but as good for telling whether a program races or rounds."""
    return Value(
        dtype.type(generator.integers(4) / 4) if dtype.kind == "f" else generator.integers(2**32).astype(dtype)
    )


def _language(generator):
    return SimpleNamespace(
        **TYPES,
        **{f"atomic_{name}": lambda place, value, name=name: place.combine(name, value) for name in COMBINE},
        kernel=_kernel,
        func=_function,
        field=Array,
        ndarray=Array,
        Vector=_maker(1),
        Matrix=_maker(2),
        Layout=SimpleNamespace(AOS=None, SOA=None),
        Struct=SimpleNamespace(field=StructArray),
        Texture=Texture,
        Format=_Names(),
        types=SimpleNamespace(
            texture=lambda _: "reference",
            ndarray=lambda: "reference",
            vector=lambda size, dtype: np.dtype((dtype, (size,))),
        ),
        template=lambda: "reference",
        static=lambda steps: steps,
        loop_config=lambda **_: None,
        ndrange=lambda *axes: _points(axes),
        grouped=lambda space: map(_tensor, space.points() if isinstance(space, Array) else space),
        cast=_cast,
        min=binary(np.minimum),
        max=binary(np.maximum),
        abs=abs,
        random=functools.partial(_random, generator),
        floor=lambda x: Value(np.floor(read(x))),
        select=lambda condition, a, b: Value(np.where(read(condition), *unify(a, b))[()]),
    )


def _parallel(order, iterations):
    iterations = list(enumerate(iterations))
    Threads.accesses = {}
    for Threads.current, iteration in order(iterations):  # noqa: B020
        yield iteration
    Threads.current = None


def _store(places, values):
    values = [variable(value) for value in values]
    for place, value in zip(places, values, strict=True):
        place().set(value)


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _loaded(target):
    target.ctx = ast.Load()
    return target


def _rewrite(block, known, outermost=False):
    """Rewrite a block's statements. `known` holds the variables in scope."""
    known, serial = set(known), False
    for at, statement in enumerate(block):
        match statement:
            case ast.Assign([ast.Name(name)], value) if name not in known:
                known.add(name)
                statement.value = _call("_variable", value)
            case ast.Assign([target], value):
                targets, values = (target.elts, value.elts) if isinstance(target, ast.Tuple) else ([target], [value])
                nothing = ast.arguments([], [], None, [], [], None, [])
                places = [ast.Lambda(nothing, _loaded(target)) for target in targets]
                block[at] = ast.Expr(_call("_store", ast.List(places, ast.Load()), ast.List(values, ast.Load())))
            case ast.AugAssign(target, operator, value):
                name = ast.Constant(ATOMIC_OPERATORS[type(operator)])
                block[at] = ast.Expr(_call("_combine", _loaded(target), name, value))
            case ast.Return(value) if value:
                statement.value = _call("_variable", value)
            case ast.For():
                if outermost and not serial:
                    require("static" not in ast.unparse(statement.iter), "an outermost static loop")
                    statement.iter = _call("_parallel", statement.iter)
                _rewrite(statement.body, known)
            case ast.While():
                fuel = ast.Name("_", ast.Store())
                guard = ast.If(ast.UnaryOp(ast.Not(), statement.test), [ast.Break()], [])
                _rewrite(statement.body, known)
                block[at] = ast.For(fuel, _call("_fuel"), [guard, *statement.body], [])
            case ast.If():
                _rewrite(statement.body, known)
                _rewrite(statement.orelse, known)
        ast.copy_location(block[at], statement)
        if outermost and isinstance(statement, ast.For | ast.Expr):
            serial = isinstance(statement, ast.Expr) and "serialize" in ast.unparse(statement)


def _fuel():
    yield from builtins.range(MAX_ITERATIONS)
    require(False, "a loop that is too long")


def load(source, order=list, random_seed=0):
    """The program's globals. `order` arranges each parallel loop's iterations."""
    tree = ast.parse(source)
    for definition in tree.body:
        if isinstance(definition, ast.FunctionDef):
            _rewrite(definition.body, {a.arg for a in definition.args.args}, outermost=definition.name == "kernel")
    Threads.current = None
    names = {
        "ti": _language(np.random.default_rng(random_seed)),
        "range": _range,
        "int": lambda value: _cast(value, I32),
        "_variable": variable,
        "_store": _store,
        "_combine": Place.combine,
        "_fuel": _fuel,
        "_parallel": functools.partial(_parallel, order),
    }
    exec(compile(ast.fix_missing_locations(tree), FILE, "exec"), names)
    return names
