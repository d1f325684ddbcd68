"""Draws arrays, and a kernel's outermost statements. A parallel loop gives each array a role that rules out races."""

import math
from dataclasses import replace

from tests.differential.choices import indent
from tests.differential.expressions import FREE, READ, Place, Role, Scope, Storage, Type
from tests.differential.statements import Statements, has_atomics

STRUCT = {".count": Type("i32"), ".speed": Type("f32", (2,)), ".tag": Type("u8")}
STRUCT_SOURCE = '{"count": ti.i32, "speed": ti.types.vector(2, ti.f32), "tag": ti.u8}'


class Kernels(Statements):
    def __init__(self, choices):
        super().__init__(choices)
        self.declarations = []
        self.arguments = {}  # Parameter, with its annotation -> what the first call passes, and the second.
        self.scope = Scope()
        self.size = self.pick((12, 5, 9, 16, 33, 1, 70))
        self.grid = (self.pick((5, 3, 9)), self.pick((4, 7, 2)), self.pick((2, 3)))

    def array(self, extents=None, kind=None, role=FREE):
        if extents is None:
            n, grid = self.size, self.grid
            extents = self.pick(((n,), (n,), (n,), (n + 1,), (2 * n,), (n, 3), grid[:2], grid[:2], grid, (), (4,)))
        name, home = self.name("a"), "ndarray" if self.chance(4 + 2 * bool(self.straying)) else "field"
        second = name
        if kind is None and self.chance(1):
            storage = Storage([name], STRUCT, extents, "field")
            self.declarations.append(f"{name} = ti.Struct.field({STRUCT_SOURCE}, shape={extents})")
        else:
            kind = kind or self.type()
            storage = Storage([name] * (home == "field"), {"": kind}, extents, home)
            maker = ("", "Vector.", "Matrix.")[len(kind.shape)] + home
            given = [*map(str, kind.shape), f"ti.{kind.scalar}"]
            if home == "ndarray" and self.chance(2 * self.straying):
                second = self.name("a")
                self.declarations.append(f"{second} = ti.{maker}({', '.join(given)}, {self.shorter(extents)})")
            given.append(str(self.shorter(extents) if self.chance(self.straying) else extents))
            if extents and home == "field" and self.chance(self.straying):
                given.append(f"offset={tuple(self.pick((-1, 0, 1, -2)) for _ in extents)}")
            if kind.shape and home == "field" and self.chance(4):
                given.append(f"layout=ti.Layout.{self.pick(('AOS', 'SOA'))}")
            self.declarations.append(f"{name} = ti.{maker}({', '.join(given)})")
        # A second name for the same array is an aliased argument.
        for _ in range((storage.home == "ndarray") + self.chance(3)):
            parameter = self.name("p")
            annotation = "ti.types.ndarray()" if storage.home == "ndarray" else "ti.template()"
            self.arguments[f"{parameter}: {annotation}"] = name, second
            self.parameters.append(parameter)
            storage.names.append(parameter)
        self.scope.roles[storage] = role
        return storage

    def shorter(self, extents):
        """What an array is declared with, unknown to the code that is drawn for it."""
        axis = self.below(len(extents) or 1)
        cut = self.pick((1, 1, 1, 2, 5))
        return tuple(max(extent - cut, min(extent, 2)) if at == axis else extent for at, extent in enumerate(extents))

    def argument(self, scalar, first, second):
        name = self.name("s")
        self.arguments[f"{name}: ti.{scalar}"] = str(first), str(second)
        return name

    def plain(self, *shapes):
        return Type(self.pick(("f32", "i32", "f32", "u32")), self.pick(shapes or ((),)))

    def combining(self, storage):
        kinds = storage.members.values()
        if not all(map(has_atomics, kinds)):
            return READ
        choices = [("add", "sub")] * 4 + [("min",), ("max",)]
        choices += [] if any(kind.is_float for kind in kinds) else [("and",), ("or",), ("xor",)]
        return Role(read=False, write=False, atomics=self.pick(choices))

    def owning(self, storage, axes):
        """A role in which each thread has elements to itself, if the array is large enough."""
        extents = storage.extents or ()
        if len(axes) == 2 and len(extents) == 1:
            (i, rows), (j, columns) = axes.items()
            axes = {f"({i} * {columns.stop} + {j})": range(rows.stop * columns.stop)}
        if len(extents) < len(axes) or any(s.stop > extent for s, extent in zip(axes.values(), extents, strict=False)):
            return None
        (i, steps), *others = axes.items()
        rest, n, extent = tuple(name for name, _ in others), steps.stop, extents[0]
        options = [(i, None)] * 5 + [(f"{extent - 1} - {i}", None), (f"({i} + 1) % {extent}", None)]
        options += [(f"{i} + 1", None)] * 2 * (n < extent)
        options += [(f"{i} + 1", None), (f"{i} - 1", None)] * self.straying
        options += (
            [(f"2 * {i}", f"2 * {i} + 1"), (i, f"{i} + {n}"), (f"{i} + {n}", f"{i} // 2")] * 2 * (2 * n <= extent)
        )
        own, foreign = self.pick(options)
        role = Role(own=(own, *rest), foreign=(foreign,) if foreign else ())
        is_vector = [len(kind.shape) for kind in storage.members.values()] == [1]
        return replace(role, frozen_component=0) if is_vector and not foreign and self.chance(2) else role

    def threads(self, axes, fixed=None):
        """The scope of one iteration of a parallel loop over `axes`."""
        work = math.prod(map(len, axes.values()))
        scope = self.scope.inner(recent=[], work=work, exits=("continue",))
        scope.indices |= axes
        for storage, role in self.scope.roles.items():
            if fixed is not None:
                scope.roles[storage] = fixed.get(storage, READ)
            elif role is not READ:
                owned = self.chance(6) and self.owning(storage, axes)
                scope.roles[storage] = owned or (self.combining(storage) if self.chance(4) else READ)
        return scope

    def space(self):
        """A loop's header, and the range of each of its indices."""
        i, j, k = (self.name("i") for _ in range(3))
        n, arrays = self.size, [storage for storage in self.scope.roles if storage.extents]
        match self.weighted(constant=5, array=4 * bool(arrays), loaded=2, offset=1, grid=2):
            case "constant":
                return f"{i} in range({n})", {i: range(n)}
            case "offset":
                return f"{i} in range({n // 3}, {n})", {i: range(n // 3, n)}
            case "loaded":
                return f"{i} in range(int({self.integer(self.scope, 0)}) % {n + 1})", {i: range(n)}
            case "array":
                storage = self.pick(arrays)
                space, steps = self.pick(storage.names), [range(extent) for extent in storage.extents]
            case "grid":
                steps = [range(self.below(2), extent) for extent in self.grid[: self.pick((2, 2, 3))]]
                bounds = [f"({axis.start}, {axis.stop})" for axis in steps]
                if self.chance(2):
                    axis = self.below(2)
                    steps[axis] = range(steps[axis].stop)
                    bounds[axis] = f"int({self.integer(self.scope, 0)}) % {steps[axis].stop + 1}"
                space = f"ti.ndrange({', '.join(bounds)})"
        if self.chance(2):
            return f"{i} in ti.grouped({space})", {f"{i}[{axis}]": step for axis, step in enumerate(steps)}
        axes = dict(zip((i, j, k), steps, strict=False))
        return f"{', '.join(axes)} in {space}", axes

    def parallel(self):
        """One to three loops over the same space: neighbours that fusion must judge."""
        header, axes = self.space()
        lines = [f"ti.loop_config(block_dim={self.pick((32, 8, 64))})"] if self.chance(1) else []
        count = self.pick((1, 1, 1, 2, 2, 3))
        for _ in range(count):
            scope = self.threads(axes)
            if count > 1 and self.chance(7):
                scope.depth, scope.exits = 3, ()
            lines += [f"for {header}:", *indent(self.block(scope, 4))]
        return lines

    def serial(self):
        scope = self.scope
        match self.weighted(store=2, update=1, declare=3, alias=1, branch=2, loop=2, repeat=1):
            case "declare":
                return self.declare(scope, self.plain((), (), (3,)))
            case "loop":
                inner = scope.inner(work=self.size, exits=("break", "continue"))
                inner.indices[name := self.name("j")] = range(self.size)
                return [
                    "ti.loop_config(serialize=True)",
                    f"for {name} in range({self.size}):",
                    *indent(self.block(inner)),
                ]
            case "repeat":
                return self.repeat(scope)
            case way:
                return getattr(self, way)(scope) or []

    def special(self, axes, roles, body, space=None):
        """A parallel loop over `axes`, in which only the storages in `roles` change."""
        axes = {self.name("i"): steps if isinstance(steps, range) else range(steps) for steps in axes}
        roles = {storage: Role(own=tuple(axes)) if role == "own" else role for storage, role in roles.items()}
        bounds = [f"{steps.start}, {steps.stop}" for steps in axes.values()]
        space = space or (f"range({bounds[0]})" if len(axes) == 1 else f"ti.ndrange(({'), ('.join(bounds)}))")
        return [f"for {', '.join(axes)} in {space}:", *indent(body(self.threads(axes, roles), *axes))]

    def at(self, scope, storage, *indices):
        """The storage's element at these indices, which later expressions are likely to use."""
        text = self.element(scope, storage, indices)
        scope.recent.append(Place(text, storage.members[""], storage, scope.roles[storage]))
        return scope.recent[-1]

    def maybe_guarded(self, scope, make):
        if self.chance(7):
            return make(scope)
        return [f"if {self.condition(scope, 0)}:", *indent(make(scope.inner()))]

    def maybe(self, tenths, make, scope):
        return (self.chance(tenths) and make(scope)) or []

    def length(self, storage, axis=0):
        """An array's extent, as a constant, as the array gives it, or less a number from memory."""
        extent, unchanging = storage.extents[axis], Scope({storage: READ})
        loaded = f"{extent} - int({self.integer(unchanging, 0)}) % 3"
        return self.pick((extent, extent, f"{storage.names[0]}.shape[{axis}]", loaded))
