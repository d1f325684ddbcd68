"""Draws whole programs: arrays, and a kernel whose parallel loops give each array a role that rules out races.

A program is the text of a script that expects `ti`, and defines `kernel`, its `arguments`, and a `seed` for its data.
"""

import math
from dataclasses import replace

import hypothesis
from hypothesis import strategies as st

from tests.differential.expressions import FREE, READ, Place, Role, Scope, Storage, Type
from tests.differential.statements import Statements, has_atomics, indent

STRUCT = {".count": Type("i32"), ".speed": Type("f32", (2,)), ".tag": Type("u8")}
STRUCT_SOURCE = '{"count": ti.i32, "speed": ti.types.vector(2, ti.f32), "tag": ti.u8}'


class Program(Statements):
    def __init__(self, choices):
        super().__init__(choices)
        self.declarations = []
        self.arguments = {}  # Parameter, with its annotation -> what is passed.
        self.scope = Scope()
        self.size = self.pick((12, 5, 9, 16, 33, 1, 70))
        self.grid = (self.pick((5, 3, 9)), self.pick((4, 7, 2)), self.pick((2, 3)))

    def array(self, extents=None, kind=None, role=FREE):
        if extents is None:
            n, grid = self.size, self.grid
            extents = self.pick(((n,), (n,), (n,), (n + 1,), (2 * n,), (n, 3), grid[:2], grid[:2], grid, (), (4,)))
        name, home = self.name("a"), "ndarray" if self.chance(4) else "field"
        if kind is None and self.chance(1):
            storage = Storage([name], STRUCT, extents, "field")
            self.declarations.append(f"{name} = ti.Struct.field({STRUCT_SOURCE}, {extents})")
        else:
            kind = kind or self.type()
            storage = Storage([name] * (home == "field"), {"": kind}, extents, home)
            maker = ("", "Vector.", "Matrix.")[len(kind.shape)] + home
            given = [*map(str, kind.shape), f"ti.{kind.scalar}", str(extents)]
            if kind.shape and home == "field" and self.chance(4):
                given.append(f"layout=ti.Layout.{self.pick(('AOS', 'SOA'))}")
            self.declarations.append(f"{name} = ti.{maker}({', '.join(given)})")
        # A second name for the same array is an aliased argument.
        for _ in range((storage.home == "ndarray") + self.chance(3)):
            parameter = self.name("p")
            annotation = "ti.types.ndarray()" if storage.home == "ndarray" else "ti.template()"
            self.arguments[f"{parameter}: {annotation}"] = name
            self.parameters.append(parameter)
            storage.names.append(parameter)
        self.scope.roles[storage] = role
        return storage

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
        for _ in range(self.pick((1, 1, 1, 2, 2, 3))):
            lines += [f"for {header}:", *indent(self.block(self.threads(axes), 4))]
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

    def special(self, count, roles, body):
        """A loop of `count` threads, in which only the storages in `roles` change."""
        name = self.name("i")
        roles = {storage: Role(own=(name,)) if role == "own" else role for storage, role in roles.items()}
        scope = self.threads({name: range(count)}, roles)
        return [f"for {name} in range({count}):", *indent(body(scope, name))]

    def at(self, scope, storage, *indices):
        """The storage's element at these indices, which later expressions are likely to use."""
        text = self.element(scope, storage, indices)
        scope.recent.append(Place(text, storage.members[""], storage, scope.roles[storage]))
        return scope.recent[-1]

    def maybe_guarded(self, scope, make):
        if self.chance(6):
            return make(scope) or []
        return [f"if {self.condition(scope, 0)}:", *indent(make(scope.inner()))]

    def streaming(self):
        count, kind = self.pick((64, 37, 130, 259)), self.plain((), (), (), (2,))
        target, *sources = (self.array((count,), kind) for _ in range(3))

        def body(scope, i):
            x, y, z = (self.at(scope, storage, i).text for storage in (target, *sources))
            z = self.at(scope, sources[1], self.index(scope, count)).text if self.chance(2) else z
            return self.maybe_guarded(scope, lambda _: [f"{x} {self.pick(('=', '+='))} 2 * {y} + {self.pick((x, z))}"])

        return self.special(count, {target: "own"}, body)

    def reduction(self):
        """Many threads combine into one cell, or into a small array."""
        count = self.pick((70, 300, 33))
        source = self.array((count,), self.plain())
        targets = [self.array(self.pick(((), (), (4,), (9,), (2, 3))), self.plain((), (), (2,))) for _ in range(2)]

        def body(scope, i):
            self.at(scope, source, i)
            lines = self.leave(scope) if self.chance(2) else []
            for target in targets[: 1 + self.below(2)]:
                lines += self.maybe_guarded(scope, lambda inner, t=target: self.update(inner, self.at(inner, t)))
            return lines + (self.statement(scope) if self.chance(3) else [])

        return self.special(count, {target: self.combining(target) for target in targets}, body)

    def pairs(self):
        """Every thread reads all of an array."""
        count, inner_count = self.pick(((9, 70), (5, 130), (3, 300), (40, 40)))
        kind = self.plain((), (), (3,))
        source, target = self.array((max(count, inner_count),), kind), self.array((count,), kind)

        def body(scope, i):
            lines = self.leave(scope) if self.chance(1) else []
            own, j = self.at(scope, target, i), self.name("j")
            total = own if self.chance(4) else None
            if not total:
                lines += self.declare(scope, kind)
                total = self.at(scope, list(scope.roles)[-1])
            # Reading the running total would make the order matter.
            inner = scope.inner(work=count * inner_count, exits=("continue", "break"), depth=3, recent=[])
            if self.chance(8):
                inner.roles[total.storage] = replace(total.role, read=False, write=False, atomics=("add", "sub"))
            inner.indices[j] = range(inner_count)
            mine, other = self.at(inner, source, i).text, self.at(inner, source, j).text
            steps = self.leave(inner) if self.chance(2) else []
            steps += self.maybe_guarded(inner, lambda _: [f"{total.text} += {other} - {mine}"])
            steps += self.statement(inner) if self.chance(3) else []
            unchanging = Scope({storage: role for storage, role in scope.roles.items() if role is READ})
            bound = inner_count if self.chance(7) else f"{inner_count} - int({self.integer(unchanging, 0)}) % 3"
            return [*lines, f"for {j} in range({bound}):", *indent(steps), f"{own.text} += {total.text}"]

        return self.special(count, {target: "own"}, body)

    def scatter(self):
        """Particles add to the grid cells around them."""
        count, side = self.pick((70, 40)), self.pick((6, 80))
        cells, grid = self.array((count,), Type("i32")), self.array((side, side), self.plain((), (2,)))

        def body(scope, i):
            base, dx, dy = self.name("k"), self.name("j"), self.name("j")
            lines = [f"{base} = {self.at(scope, cells, i).text} % {self.pick((2, side - 1))}"]
            scope.indices[base] = range(side - 1)

            def spread(inner):
                inner = inner.inner(work=4 * count)
                inner.indices |= {dx: range(2), dy: range(2)}
                update = self.update(inner, self.at(inner, grid, f"{base} + {dx}", f"{base} // 2 + {dy}"))
                return [f"for {dx}, {dy} in ti.static(ti.ndrange(2, 2)):", *indent(update)]

            return lines + self.maybe_guarded(scope, spread)

        return self.special(count, {grid: self.combining(grid)}, body)

    def tickets(self):
        """Which thread gets which old value is unknown, but each is handed out once."""
        counts, sums = (self.array((4,), Type("i32")) for _ in range(2))

        def body(scope, _):
            key, ticket = self.name("k"), self.name("v")
            return [
                f"{key} = {self.index(scope, 4)}",
                f"{ticket} = ti.atomic_add({self.at(scope, counts, key).text}, 1)",
                f"{self.at(scope, sums, key).text} += {ticket} * {ticket}",
            ]

        adding = Role(read=False, write=False, atomics=("add",))
        return self.special(70, {counts: adding, sums: adding}, body)

    def source(self):
        for _ in range(2 + self.below(3)):
            self.array()
        if self.chance(4):
            kind, name = self.plain(), self.name("s")
            self.arguments[f"{name}: ti.{kind.scalar}"] = str(self.below(8))
            self.scope.roles[Storage([name], {"": kind})] = READ
        body = []
        for _ in range(self.pick((1, 1, 2, 2, 3))):
            way = self.weighted(parallel=11, serial=5, streaming=1, reduction=2, pairs=2, scatter=1, tickets=1)
            body += getattr(self, way)()
        returns = self.chance(3)
        body += [f"return {self.integer(self.scope, 1)}"] * returns
        return "\n".join(
            [
                *self.declarations,
                "",
                *self.functions,
                "@ti.kernel",
                f"def kernel({', '.join(self.arguments)}){' -> ti.i32' * returns}:",
                *indent(body),
                "",
                f"arguments = [{', '.join(self.arguments.values())}]",
                f"seed = {self.below(10)}\n",
            ]
        )


# One byte a choice. Drawn one by one, choices cost more, and Hypothesis's mutations make half of the programs repeats.
programs = st.binary(min_size=2048, max_size=2048).map(lambda choices: Program(choices).source())


def sample(count, seed):
    """`count` programs, the same ones for the same seed."""
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count + 1,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs)
    def collect(source):
        drawn.append(source)

    collect()
    return drawn[1:]  # The first is always the simplest.
