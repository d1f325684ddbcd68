"""Random functions that call kernels give the same as programs. `python -m pytest` draws few; `SEEDS=0:500` more."""

import os
import random
import runpy
from types import SimpleNamespace

import pytest

import glisk

PRELUDE = """
import math
import glisk as ti

@ti.kernel
def add(x: ti.types.ndarray(), by: ti.f32):
    for i in x:
        x[i] = x[i] * 0.5 + by

@ti.kernel
def mix(x: ti.types.ndarray(), y: ti.types.ndarray(), k: ti.i32):
    for i in x:
        x[i] = (x[i] + y[i]) * 0.5 + (k + i) % 3

@ti.kernel
def shake(x: ti.types.ndarray()):
    for i in x:
        x[i] += ti.random()

@ti.kernel
def real(x: ti.types.ndarray()) -> ti.f32:
    x[1] += 1
    return x[0]

@ti.kernel
def whole(x: ti.types.ndarray()) -> ti.i32:
    return int(x[0] * 3) % 7 - 2
"""


class Drawer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.has_helper = False

    def pick(self, *forms):
        """One of the forms, with something drawn for each of its fields."""
        form, self.depth = self.random.choice(forms), self.depth + 1
        parts = form.split("$")
        text = parts[0] + "".join(getattr(self, part[0])() + part[1:] for part in parts[1:])
        self.depth -= 1
        return text

    depth = 0

    def A(self):
        return self.random.choice(["a", "b", "s.c"])

    def F(self):
        if self.depth > 2:
            return self.pick("x", "y", "s.z", "1.5", "real($A)", "$A[0]")
        forms = "x", "real($A)", "($F + $F)", "($F * $I)", "($F / $F)", "($I / 4)", "math.sqrt(abs($F))", "(-$F)"
        return self.pick(
            *forms, "min($F, $F)", "($F if $C else $F)", "($F - $I)", *["help(a, b, s, $I)"] * self.has_helper
        )

    def I(self):  # noqa: E743
        if self.depth > 2:
            return self.pick("i", "j", "n", "s.k", "2", "whole($A)")
        return self.pick("i", "whole($A)", "($I + $I)", "($I * $I)", "($I // 2)", "($I % $I)", "int($F)", "max($I, $I)")

    def C(self):
        return self.pick(
            "$F < $F", "$I % 2", "$I >= $I", *("($C and $C)", "($C or not $C)", "0 < $I < 4") * (self.depth < 3)
        )

    def block(self, indent, in_loop):
        return [line for _ in range(self.random.randint(1, 4)) for line in self.statement(indent, in_loop)]

    def statement(self, indent, in_loop):
        pad, kind = "    " * indent, self.random.random()
        if indent < 4 and kind < 0.25:
            lines = [pad + self.pick("if $C:"), *self.block(indent + 1, in_loop)]
            if self.random.random() < 0.4:
                lines.append(pad + "    " + self.pick("return $F", *("break", "continue", "continue") * in_loop))
            return lines + ([pad + "else:", *self.block(indent + 1, in_loop)] if kind < 0.1 else [])
        if indent < 3 and kind < 0.35:
            return self.loop(indent)
        forms = "add($A, $F)", "mix($A, $A, $I)", "shake($A)", "a, b = b, a", "a, s.c = s.c, a", "$A.fill($F)"
        forms += "x = $F", "x, y = y, $F", "s.z += $F", "j = $I % 50", "s.k += 1", "$A[j % 2] = $F", "$A.copy_from($A)"
        return [pad + self.pick(*forms, "add($A, $F)", "x = $F", *["s.seen.append($I)"] * (kind > 0.9))]

    def loop(self, indent):
        pad, head = (
            "    " * indent,
            self.pick("for i in range(n):", "for j in range(2):", "for i in range(n, 0, -2):", ""),
        )
        if head:
            return [pad + head, *self.block(indent + 1, True)]
        return [pad + self.pick("while s.fuel < 30 and $C:"), pad + "    s.fuel += 1", *self.block(indent + 1, True)]

    def source(self):
        start = "    x, y, i, j = 1.0, 2.0, 3, 4"
        helper = ["def help(a, b, s, n):", start, "    n %= 4", *self.block(1, False), "    return x"]
        self.has_helper = True
        body = [*self.loop(1), *self.block(1, False), "    return x, y, i, j"]
        return "\n".join([PRELUDE, *helper, "def run(a, b, s, n):", start, *body, ""])


def outcome(function):
    glisk.init(arch=glisk.gpu)
    arrays, seen = [glisk.ndarray(glisk.f32, 2) for _ in range(3)], []
    for k, array in enumerate(arrays):
        array.fill(k + 1.25)
    for n in (9, 0, 14):
        state = SimpleNamespace(c=arrays[2], z=0.5, k=1, fuel=0, seen=[])
        try:
            seen.append(function(*arrays[:2], state, n))
        except (ArithmeticError, ValueError) as error:
            seen.append(error)
        seen += [vars(state) | {"c": arrays.index(state.c)}, *(each.to_numpy().tolist() for each in arrays)]
    return list(map(repr, seen))


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SEEDS", "0:8").split(":"))))
def test_a_drawn_function_means_the_same_as_a_program(seed, tmp_path):
    (path := tmp_path / "drawn.py").write_text(Drawer(seed).source())
    function = runpy.run_path(str(path))["run"]
    assert outcome(glisk.program(function)) == outcome(function), path.read_text()
