"""Draws loops that run up to an array's edge, behind protection that is either just enough or not quite."""

from tests.differential.choices import indent
from tests.differential.expressions import Role, Type
from tests.differential.kernels import Kernels

FAR = (2147483647, -2147483647, 1 << 28, 1000)


class Edges(Kernels):
    def slip(self):
        """One for a mistake of one, or else zero."""
        return int(self.chance(self.straying + 1))

    def number(self, usual, far=(), scalar="i32"):
        """A constant, or an argument that the second call may change."""
        if self.chance(5):
            return str(usual)
        return self.argument(scalar, *(self.pick((usual,) * same + (usual + 1, usual - 1, *far)) for same in (12, 2)))

    def extent(self, storage):
        return f"{storage.names[0]}.shape[0]" if self.chance(6) else self.number(storage.extents[0])

    def above(self, x):
        """That `x` is not negative."""
        low = -self.slip()
        return self.pick(
            (f"{x} >= {low}", f"{x} > {low - 1}", f"{low} <= {x}", f"not {x} < {low}", f"{x} != {low - 1}")
        )

    def under(self, x, extent):
        end, last = (f"{extent} + 1", extent) if self.slip() else (extent, f"{extent} - 1")
        forms = (f"{x} < {end}", f"{x} <= {last}", f"{x} + 1 <= {end}", f"{end} - ({x}) > 0", f"not {x} >= {end}")
        return self.pick((*forms, f"{x} != {end}", f"ti.cast({x}, ti.u32) < ti.cast({end}, ti.u32)"))

    def inside(self, x, extent):
        tests = [self.above(x), self.under(x, extent)]
        return self.pick(tests) if self.chance(2) else " and ".join(tests)

    def confined(self, x, extent):
        """`x`, brought within the extent."""
        low, last = -self.slip(), f"{extent} - {1 - self.slip()}"
        return self.pick(
            (
                f"ti.min(ti.max({x}, {low}), {last})",
                f"ti.max({low}, ti.min({last}, {x}))",
                f"({x}) % ({last} + 1)",
                f"ti.min(ti.abs({x}), {last})",
                f"ti.select({self.inside(x, extent)}, {x}, 0)",
            )
        )

    def protected(self, x, extent, lines):
        """The lines, where `x` should be within the extent."""
        test = self.inside(x, extent)
        match self.weighted(branch=4, otherwise=1, skip=3, nested=1, bare=2):
            case "branch":
                return [f"if {test}:", *indent(lines)]
            case "otherwise":
                return [f"if not ({test}):", "    pass", "else:", *indent(lines)]
            case "skip":
                return [f"if not ({self.above(x)}) or not ({self.under(x, extent)}):", "    continue", *lines]
            case "nested":
                return [f"if {self.under(x, extent)}:", *indent([f"if {self.above(x)}:", *indent(lines)])]
        return lines

    def near(self, i):
        """An index that differs from one thread to the next."""
        step = self.number(self.pick((0, 1, -1)), FAR, self.pick(("i32", "i32", "i64")))
        return self.pick((i, f"{i} + 1", f"{i} - 1", f"{i} + {step}", f"{i} - {step}", f"2 * {i} + {step}"))

    def edges(self):
        n, kind = self.pick((9, 16, 40, 5)), self.plain((), (), (2,))
        source, target, keys = self.array((n,), kind), self.array((n,), kind), self.array((n,), Type("i32"))

        def add(scope, total, x):
            extent, name = self.extent(source), self.pick(source.names)
            match self.weighted(protected=4, confined=3, choice=1, logic=1):
                case "protected":
                    return self.protected(x, extent, [f"{total} += {name}[{x}]"])
                case "confined":
                    return [f"{total} += {name}[{self.confined(x, extent)}]"]
                case "choice":
                    return [f"{total} += {name}[{x}] if {self.inside(x, extent)} else {total}"]
            return [f"if {self.inside(x, extent)} and {name}[{x}]{'[1]' * len(kind.shape)} > 0:", f"    {total} += 1"]

        def gather(scope, total, i):
            match self.weighted(near=5, loaded=2, walk=1, inner=3):
                case "near":
                    return add(scope, total, self.near(i))
                case "loaded":
                    key = self.name("k")
                    return [f"{key} = {self.element(scope, keys, (i,))}", *add(scope, total, key)]
                case "walk":
                    # A step after the test undoes its protection.
                    k = self.name("k")
                    steps = [f"{total} += {self.element(scope, source, (k,))}", f"{k} += 3"][:: 1 - 2 * self.slip()]
                    test = f"{k} < 50 and {self.under(k, self.extent(source))}"
                    return [f"{k} = {i}", f"while {test}:", *indent(steps)]
            j, extent = self.name("j"), self.extent(source)
            windows = (
                f"{i} - 1, {i} + 2",
                f"ti.max({i} - 2, {-self.slip()}), ti.min({i} + 2, {extent} + {self.slip()})",
                f"{i} + {1 + self.slip()}",
                f"{extent} - {1 - self.slip()}, {i} - 1, -1",
                f"{i}, {extent} + {self.slip()}, 3",
            )
            lines = add(scope, total, j) if self.chance(3) else [f"{total} += {self.element(scope, source, (j,))}"]
            return [f"for {j} in range({self.pick(windows)}):", *indent(lines)]

        def body(scope, i):
            total, x = self.name("v"), self.near(i) if self.chance(6) else i
            lines = [f"{total} = ti.cast({self.value(scope, kind, 0)}, ti.{kind.scalar})"]
            for _ in range(1 + self.below(2)):
                lines += gather(scope, total, i)
            own = self.element(scope, target, (x,))
            forms = (
                [f"{own} = {total}"],
                [f"{own} += {total}"],
                [f"{total} = ti.atomic_add({own}, {total})", f"{own} += {total}"],
                # What a dropped store would have left must not be read back.
                [f"{own} = {total} + 1", f"{self.element(scope, echo, (i,))} = {own}"],
            )
            return lines + self.protected(x, self.extent(target), self.pick(forms))

        echo, margin = self.array((n + 2,), kind), self.below(2)
        space = f"range({self.number(margin)}, {self.extent(self.pick((source, target)))} - {margin})"
        untouched = Role(read=False, write=False, atomics=())
        return self.special([n], {target: untouched, echo: "own"}, body, space)

    def neighbours(self):
        """A stencil over the whole of a grid, which reads past the sides that nothing protects."""
        shape, kind = self.pick(((8, 32), (16, 8), (7, 9), (3, 20))), self.plain((), (), (2,))
        source, target = self.array(shape, kind), self.array(shape, kind)

        def body(scope, *here):
            total = self.name("v")
            lines = [f"{total} = {self.element(scope, source, here)}"]
            for _ in range(2 + self.below(3)):
                steps = [self.pick((0, 0, 1, -1, 2)) for _ in here]
                there = [f"{i} + {step}" if step else i for i, step in zip(here, steps, strict=True)]
                axis, name = self.below(2), self.pick(source.names)
                extent, way = f"{name}.shape[{axis}]", self.weighted(bare=3, vector=1, confined=2, protected=3)
                if way == "confined":
                    there[axis] = self.confined(there[axis], extent)
                index = f"ti.Vector([{', '.join(here)}]) + ti.Vector({steps})" if way == "vector" else ", ".join(there)
                read = [f"{total} += {name}[{index}]"]
                lines += self.protected(there[axis], extent, read) if way == "protected" else read
            return [*lines, f"{self.element(scope, target, here)} = {total}"]

        axes = [range(margin, extent - margin) for margin in [self.below(2)] for extent in shape]
        return self.special(axes, {target: "own"}, body, self.chance(4) and self.pick((source, target)).names[0])
