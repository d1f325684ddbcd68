"""Draws whole programs, with the loop shapes that the scheduling passes look for, and near misses of them.

A program is the text of a script that expects `ti`, and defines `kernel`, its `arguments`, and a `seed` for its data.
If it defines `again`, those are the arguments of a second call. Each function in `changes` is run, and followed by
another call.
"""

from dataclasses import replace

import hypothesis
from hypothesis import strategies as st

from tests.differential.choices import indent
from tests.differential.everyday import Everyday
from tests.differential.expressions import FREE, READ, STATIC, Role, Scope, Storage, Type
from tests.differential.textures import Textures

ADDING = Role(read=False, write=False, atomics=("add", "sub"))


class Program(Textures):
    def streaming(self):
        """Iteration k touches element k of each array, which may be longer than the loop."""
        shape, kind = self.pick(((64,), (37,), (130,), (259,), (7, 6), (3, 4, 5))), self.plain((), (), (), (2,))
        target, *sources = (self.array((*shape[:-1], shape[-1] + self.pick((0, 0, 0, 3))), kind) for _ in range(3))

        def body(scope, *here):
            x, y, z = (self.at(scope, storage, *here).text for storage in (target, *sources))
            z = self.at(scope, sources[1]).text if self.chance(2) else z
            line = f"{x} {self.pick(('=', '=', '+='))} 2 * {y} + {self.pick((x, z, z))}"
            return self.maybe_guarded(scope, lambda _: [line]) + self.maybe(3, self.statement, scope)

        shortest = min(sources, key=lambda storage: storage.extents)
        exact = shortest.extents == shape and self.chance(5)
        space = exact and (f"range({self.length(shortest)})" if len(shape) == 1 else shortest.names[0])
        return self.special(shape, {target: "own"}, body, space)

    def stencil(self):
        shape = self.pick(((8, 32), (16, 8), (7, 9), (2, 20), (2, 16, 8), (15, 16)))
        kind, edge = self.plain((), (), (2,)), self.pick((0, 0, 1))
        source, target = self.array(tuple(extent + 2 for extent in shape), kind), self.array(shape, kind)
        total = self.array(self.pick(((), shape[:-1], shape[:1])), kind)

        def body(scope, *here):
            around = [self.at(scope, source, *here[:-2], f"{here[-2]} + {k}", here[-1]).text for k in range(3)]
            own = self.at(scope, target, *here).text
            lines = [f"{own} {self.pick(('=', '=', '+='))} {around[0]} - 2 * {around[1]} + {around[2]}"]
            lines += [f"{self.at(scope, total, *here[: len(total.extents)]).text} += {around[0]}"] * self.chance(4)
            if self.chance(3):
                lines = [f"for {self.name('j')} in range({here[-1]} % 3):", *indent(lines)]
            return self.maybe(1, self.leave, scope) + lines + self.maybe(3, self.statement, scope)

        axes = [*shape[:-1], range(edge, shape[-1])]
        return self.special(axes, {target: "own", total: ADDING}, body, self.chance(3) and target.names[0])

    def reduction(self):
        """Many threads combine into one cell, or into a small array."""
        source = self.array((self.pick((70, 300, 33, 600)),), self.plain())
        targets = [self.array(self.pick(((), (), (4,), (9,), (2, 2))), self.plain((), (), (2,))) for _ in range(2)]

        def body(scope, i):
            self.at(scope, source, i)
            lines = self.maybe(2, self.leave, scope)
            for target in (self.pick(targets) for _ in range(1 + self.below(3))):
                lines += self.maybe_guarded(scope, lambda inner, t=target: self.update(inner, self.at(inner, t)))
            return lines + self.maybe(3, self.statement, scope)

        roles = {target: self.combining(target) for target in targets}
        return self.special(source.extents, roles, body, f"range({self.length(source)})")

    def pairs(self):
        """Every thread reads all of an array."""
        count, length = self.pick(((9, 128), (5, 130), (3, 300), (2, 256), (21, 21)))
        kind = self.plain((), (), (3,))
        source, target, tally = self.array((length,), kind), self.array((count,), kind), self.array((4,), Type("i32"))

        def sweep(scope, i, total):
            j = self.name("j")
            inner = scope.inner(work=count * length, exits=("continue", "continue", "break"), depth=3, recent=[])
            inner.indices[j] = range(length)
            ordered = self.chance(2)
            inner.roles[total.storage] = total.role if ordered else replace(ADDING, own=total.role.own)
            at = self.pick((j, j, j, f"{length - 1} - {j}", f"({j} + {i}) % {length}"))
            step = f"{self.at(inner, source, at).text} - {self.at(inner, source, i).text}"
            forms = ["{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0} = ti.max({0}, {1})", "{0} = {1} + {0}"]
            line = self.pick(["{0} = {1} - {0}", "{0} = {1}"] if ordered else forms).format(total.text, step)
            lines = self.maybe(2, self.leave, inner) + self.maybe_guarded(inner, lambda _: [line])
            start = self.pick(("", "", "", "1, "))
            return [
                f"for {j} in range({start}{self.length(source)}):",
                *indent(lines + self.maybe(3, self.statement, inner)),
            ]

        def body(scope, i):
            own = self.at(scope, target, i)
            lines = self.maybe(3, self.statement, scope)
            if self.chance(3):
                lines += [f"{own.text} = {self.value(scope, kind, 0)}"] * self.chance(6) + sweep(scope, i, own)
            else:
                for _ in range(self.pick((1, 1, 1, 2))):
                    lines += self.declare(scope, kind)
                    total = self.at(scope, list(scope.roles)[-1])
                    lines += [*sweep(scope, i, total), f"{own.text} {self.pick(('=', '+='))} {total.text}"]
            return lines + self.maybe(3, self.statement, scope)

        space = count == length and self.pick(source.names)
        return self.special([count], {target: "own", tally: ADDING}, body, space)

    def scatter(self):
        """Particles add to the cells around them, in one grid or two."""
        count, side, reach = (
            self.pick((45, 70, 33)),
            self.pick((20, 7)),
            self.pick(((2, 2), (3, 3), (1, 4), (2, 3), (1, 5))),
        )
        cells = self.array((count,), Type("i32"))
        grids = [self.array((side, side), self.plain((), (), (2,), (3,))) for _ in range(self.pick((1, 1, 2)))]

        def body(scope, i):
            row, column, dx, dy = (self.name(stem) for stem in ("k", "k", STATIC, STATIC))
            keys = (self.at(scope, cells, i).text, f"{i} // 5", f"{i} // 3")
            spans = (2, side - 4, *[side] * self.straying)
            lines = [f"{name} = {self.pick(keys)} % {self.pick(spans)}" for name in (row, column)]
            scope.indices |= dict.fromkeys((row, column), range(side - 4))

            def spread(outer):
                inner, steps = outer.inner(), []
                inner.indices |= {dx: range(reach[0]), dy: range(reach[1])}
                for grid in grids:
                    place = self.at(inner, grid, f"{row} + {dx}", f"{column} + {dy}")
                    steps += self.maybe_guarded(inner, lambda innermost, place=place: self.update(innermost, place))
                return [f"for {dx}, {dy} in ti.static(ti.ndrange{reach}):", *indent(steps)]

            return lines + self.maybe(2, self.leave, scope) + self.maybe_guarded(scope, spread)

        return self.special([count], {grid: ADDING if self.chance(8) else self.combining(grid) for grid in grids}, body)

    def rows(self):
        """An inner loop keeps to a few cells of the thread's own row, which may be one another."""
        table = self.array((self.size, 3), self.plain((), (), (2,)))

        def body(scope, i):
            lines, j = self.alias(scope), self.name("j")
            columns = ("0", "1", f"{list(scope.indices)[-1]} % 3", f"{i} % 3")
            inner = scope.inner(exits=("break", "continue"), depth=3)
            steps = []
            for _ in range(2 + self.below(2)):
                cell = self.at(inner, table, i, self.pick(columns))
                steps += self.maybe_guarded(inner, lambda innermost, cell=cell: self.update(innermost, cell))
            if self.chance(5):
                steps.append(f"{self.at(inner, table, i, '2').text} += {self.at(inner, table, i, '0').text}")
            bound = 3 if self.chance(7) else f"int({self.integer(scope, 0)}) % 4"
            loop = [f"for {j} in range({bound}):", *indent(steps + self.maybe(3, self.leave, inner))]
            # The second store does not make the first one dead.
            reset = [f"{self.at(scope, table, i, '0').text} = {self.value(scope, cell.type, 0)}"] * self.chance(4)
            return lines + reset + loop + reset

        return self.special([self.size], {table: "own"}, body)

    def search(self):
        """Every thread looks through an array for the best candidate. Ties are common."""
        count, length = self.pick(((5, 130), (3, 300), (2, 256)))
        kind = self.plain()
        source, target = self.array((length,), kind), self.array((count, 2), Type("i32"))

        def body(scope, i):
            best, at, j, score = (self.name(stem) for stem in "vvjv")
            inner = scope.inner(work=count * length, exits=("continue",), depth=3)
            inner.indices[j] = range(length)
            relation = self.pick(("<", "<=", ">", ">="))
            kept = [f"{best} = {score}{self.pick(('', '', '', ' + 1'))}", f"{at} = {self.pick((j, j, j, f'{at} + 1'))}"]
            steps = [
                *self.maybe(2, self.leave, inner),
                f"{score} = {self.at(inner, source, j).text} - {self.at(inner, source, i).text}",
                f"if {self.pick((f'{score} {relation} {best}', f'{best} {relation} {score}'))}:",
                *indent(kept),
            ]
            return [
                f"{best} = {self.at(scope, source).text}",
                f"{at} = -1",
                f"for {j} in range({self.length(source)}):",
                *indent(steps),
                f"{self.at(scope, target, i, '0').text} = {at}",
                f"{self.at(scope, target, i, '1').text} = int({best})",
            ]

        return self.special([count], {target: "own"}, body)

    def gather(self):
        """Each thread follows a list of indices of its own length, perhaps into a row that it is changing."""
        count, room, kind = self.pick((9, 33)), self.pick((8, 7, 12)), self.plain((), (), (2,))
        members, source, rows = (
            self.array((count, room), Type("i32")),
            self.array((5,), kind),
            self.array((count, 3), kind),
        )

        def body(scope, i):
            j, member = self.name("j"), self.name("k")
            inner = scope.inner(work=count * room, exits=("continue", "break"), depth=3)
            inner.indices |= {j: range(room), member: range(5)}
            key = self.at(inner, members, self.pick((i, f"{i} // 2")), j).text
            lines = [f"{member} = {key} % {5 + self.chance(3 * self.straying)}"]
            found = self.at(inner, rows, i, f"{member} % 3") if self.chance(4) else self.at(inner, source, member)
            total = self.at(inner, rows, i, self.pick(("0", f"{j} % 3"))).text
            lines += self.maybe_guarded(inner, lambda _: [f"{total} = {found.text} - {total}"])
            bounds = f"{self.pick(('', '', '1, '))}({i} + int({self.integer(Scope({source: READ}), 0)})) % {room + 1}"
            return [f"for {j} in range({bounds}):", *indent(lines + self.maybe(2, self.statement, inner))]

        return self.special([count], {rows: "own"}, body)

    def shuffle(self):
        """Serial code reaches a few cells by literal and by run-time indices."""
        cells = self.array((4,), self.plain((), (), (3,), (2, 2)))
        lines = self.alias(self.scope) + self.alias(self.scope)
        scope = Scope({cells: FREE}, dict(self.scope.indices), depth=3)
        for _ in range(3 + self.below(4)):
            self.at(scope, cells, self.pick(("0", "1", "3", *scope.indices)))
            lines += self.maybe_guarded(scope, self.pick((self.store, self.update)))
        return lines

    def tickets(self):
        """Which thread gets which old value is unknown, but each is handed out once."""
        size = self.pick((4, 1))
        counts, sums = (self.array((size,), Type("i32")) for _ in range(2))

        def body(scope, _):
            key, ticket = self.name("k"), self.name("v")
            lines = [
                f"{ticket} = ti.atomic_add({self.at(scope, counts, key).text}, 1)",
                f"{self.at(scope, sums, key).text} += {ticket} * {ticket}",
            ]
            if self.chance(3):
                lines = [f"for {self.name('j')} in range(2):", *indent(lines)]
            return [f"{key} = {self.index(scope, size)}", *lines]

        return self.special([self.pick((70, 300))], {counts: ADDING, sums: ADDING}, body)

    def source(self, shape=None):
        for _ in range(2 + self.below(3)):
            self.array()
        if self.chance(4):
            kind = self.plain()
            name = self.argument(kind.scalar, self.below(8), self.below(8))
            self.scope.roles[Storage([name], {"": kind})] = READ
        body = []
        for _ in range(self.pick((1, 1, 2, 2, 3))):
            way = shape or self.weighted(
                parallel=18,
                serial=8,
                streaming=3,
                stencil=3,
                reduction=2,
                pairs=4,
                scatter=2,
                rows=2,
                shuffle=3,
                search=2,
                gather=2,
                tickets=1,
                textured=3,
                edges=20 * bool(self.straying),
                neighbours=8 * bool(self.straying),
            )
            body += getattr(self, way)()
        returns = self.chance(3)
        body += [f"return {self.integer(self.scope, 1)}"] * returns
        first, second = (", ".join(given[call] for given in self.arguments.values()) for call in range(2))
        return "\n".join(
            [
                *self.declarations,
                "",
                *self.functions,
                "@ti.kernel",
                f"def kernel({', '.join(self.arguments)}){' -> ti.i32' * returns}:",
                *indent(body),
                "",
                f"arguments = [{first}]",
                *[f"again = [{second}]"] * bool(self.straying and first != second),
                f"seed = {self.below(10)}\n",
            ]
        )


def _program(choices, shape):
    if shape == "everyday" or (shape is None and choices[-1] % 8 == 1):
        return Everyday(choices).source()
    return Program(choices).source(shape)


def sample(count, seed, shape=None):
    """`count` programs, the same ones for the same seed. A `shape` is a method of Program, or "everyday"."""
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count + 1,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    # One byte a choice. Drawn one by one, choices cost more, and Hypothesis's mutations make half the programs repeats.
    @hypothesis.given(st.binary(min_size=2048, max_size=2048))
    def collect(choices):
        drawn.append(_program(choices, shape))

    collect()
    return drawn[1:]  # The first is always the simplest.
