"""Functions, references, classes, and where their source comes from."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from typing import Literal

import numpy as np
import pytest
from numpy.testing import assert_allclose


def test_arguments_are_copied_unless_they_are_templates(ti):
    x = ti.Vector.field(2, ti.i32, ())

    @ti.func
    def by_value(v, amount=1):
        v[0] += amount
        return v

    @ti.func
    def by_reference(v: ti.template(), amount: ti.i32):
        v[0] += amount

    @ti.real_func
    def by_ref(n: ti.ref(ti.i32)) -> ti.i32:
        for i in range(10):
            if i == 4:
                break
            n += i
        return n

    @ti.kernel
    def run() -> tuple[int, int, int, int]:
        v = ti.Vector([1, 2])
        copy = by_value(amount=5, v=v)
        by_reference(v, 10.9)
        by_reference(x[None], 3)
        return copy[0], v[0], by_ref(v[1]), by_value(v)[1]

    assert run() == [6, 11, 8, 8]
    assert x[None].to_list() == [3, 0]


def test_a_list_of_variables_is_passed_by_reference(ti):
    @ti.func
    def double_all(items: ti.template()):
        for k in ti.static(range(len(items))):
            items[k] *= 2

    @ti.kernel
    def run() -> tuple[int, int, int]:
        a, b = 1, 2
        kept = []
        kept.append([a, b])
        double_all([a, b, a])
        for each in ti.static((a, b)):
            each += 10
        kept[0][0] += 5
        return a, b, kept[0][0]

    assert run() == [14, 14, 6]


def test_a_solver_passes_methods_and_accumulates_by_reference(ti):
    @ti.data_oriented
    class Base:
        def __init__(self):
            self.mass = ti.field(ti.f32, 8)
            self.out = ti.Vector.field(4, ti.f32, 8)
            self.weight = self.linear

        @ti.func
        def linear(self, i, j):
            return i + j

        @ti.func
        def for_all_neighbours(self, i, task: ti.template(), total: ti.template()):
            for j in range(8):
                if j != i:
                    task(i, j, total)

        @ti.func
        def prepare(self):
            self.mass.fill(2)
            for i in self.mass:
                self.mass[i] += i

        @ti.kernel
        def step(self):
            self.prepare()
            for i in self.mass:
                scalar, vector, struct = 0.0, ti.Vector([0.0, 0.0]), ti.Struct(count=0)
                self.for_all_neighbours(i, self.add, scalar)
                self.for_all_neighbours(i, self.add, vector)
                self.for_all_neighbours(i, self.count, struct)
                self.out[i] = [scalar, *vector, struct.count]

    class Solver(Base):
        __SCALE = 3

        @ti.func
        def linear(self, i, j):
            return super().linear(i, j) * self.__SCALE

        @ti.func
        def add(self, i, j, total: ti.template()):
            total += self.mass[j] * self.weight(i, j)

        @staticmethod
        @ti.func
        def count(i, j, total: ti.template()):
            total.count += 1

    solver = Solver()
    solver.step()
    sums = [sum((2 + j) * 3 * (i + j) for j in range(8) if j != i) for i in range(8)]
    assert solver.out.to_numpy().tolist() == [[total] * 3 + [7] for total in sums]


def test_recursion_on_a_template_argument(ti):
    @ti.func
    def power(x, n: ti.template()):
        if ti.static(n == 0):
            return 1
        return x * power(x, n - 1)

    @ti.kernel
    def run(x: ti.i32) -> int:
        return power(x, 20)

    assert run(2) == 2**20


def test_pyfunc_runs_in_both_scopes(ti):
    @ti.pyfunc
    def reflect(v, normal):
        return v - 2 * v.dot(normal) * normal

    @ti.kernel
    def run(v: ti.math.vec2) -> ti.math.vec2:
        return reflect(v, ti.Vector([0.0, 1.0]))

    v = ti.Vector([3.0, -4.0])
    assert run(v).to_list() == reflect(v, ti.Vector([0.0, 1.0])).to_list() == [3, 4]


def test_a_large_pure_function_is_compiled_once(ti):
    def churn(x, v):
        for k in range(30):
            x = (x * 5 + v[k % 2]) % 1009
        return x, v * x

    @ti.func
    def scramble(x, v):
        for k in ti.static(range(30)):
            x = (x * 5 + v[k % 2]) % 1009
        return x, v * x

    @ti.kernel
    def twice(x: ti.i32) -> tuple[int, ti.math.ivec2]:
        y, v = scramble(x, ti.Vector([x, 1]))
        return scramble(y, v)

    number, vector = twice(7)
    expected = churn(*churn(7, np.array([7, 1])))
    assert (number, vector.to_list()) == (expected[0], expected[1].tolist())
    assert "".join(twice.shaders(7)).count("scramble(") == 3


def test_a_large_function_that_reads_its_callers_variables_is_inlined(ti):
    class Holder:
        def __init__(self, value):
            self.value = value

    @ti.func
    def long_sum(holder: ti.template(), x):
        for k in ti.static(range(60)):
            x = x * 3 % 101 + holder.value + k
        return x

    @ti.kernel
    def run(n: ti.i32) -> int:
        holder = Holder(n)
        first = long_sum(holder, 1)
        holder.value += 1
        return first * 1000 + long_sum(holder, 1)

    def expected(value, x=1):
        for k in range(60):
            x = x * 3 % 101 + value + k
        return x

    assert run(4) == expected(4) * 1000 + expected(5)


def test_annotations_that_type_checkers_accept(ti):
    scale = ti.field(ti.f32, ())
    scale[None] = 2

    @ti.func
    def double(v: ti.Vector, factor: ti.Field) -> ti.Vector:
        return v * factor[None]

    @ti.kernel
    def run(points: ti.types.NDArray[ti.math.vec2, Literal[1]], factor: ti.Template) -> ti.Vector:
        for i in points:
            points[i] = double(points[i], factor)
        return points[0]

    points = np.ones((3, 2), np.float32)
    assert run(points, scale).to_list() == [2, 2]
    assert_allclose(points, 2)
    with pytest.raises((TypeError, ValueError)):
        run(np.ones((3, 3, 2), np.float32), scale)


def load(path, source):
    path.write_bytes(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_files_as_people_save_them(ti, tmp_path):
    source = 'import glisk as ti\nif 1:\n\t@ti.kernel\n\tdef größe(é: int) -> int:\n\t\t"""ü\n"""\n\t\treturn é + 1\n'
    assert load(tmp_path / "ünï.py", source.replace("\n", "\r\n").encode("utf-8-sig")).größe(1) == 2


def test_postponed_annotations_see_local_and_later_names(ti, tmp_path):
    source = b"""from __future__ import annotations
import glisk as ti

@ti.dataclass
class Pair:
    a: ti.i32
    b: float

    @ti.func
    def swapped(self) -> Pair:
        return Pair(self.b, self.a)

def make(kind):
    @ti.kernel
    def run(x: kind) -> kind:
        return Pair(x, 2.5).swapped().a + x
    return run
"""
    module = load(tmp_path / "later.py", source)
    assert [module.make(kind)(1) for kind in (ti.f32, ti.u8)] == [3.0, 3]


def test_a_local_annotation_sees_the_enclosing_variable(ti, tmp_path):
    """Postponed, as every one is from Python 3.14, it puts nothing in the closure."""
    source = b"""from __future__ import annotations
import glisk as ti
real = ti.i32
def make(real):
    @ti.kernel
    def run() -> float:
        total: real = 2.5
        return total
    return run
def make_later(real):
    def make():
        @ti.kernel
        def run():
            total: real = 2.5
        return run
    return make
"""
    module = load(tmp_path / "annotated.py", source)
    assert [module.make(kind)() for kind in (ti.f32, ti.u8)] == [2.5, 2]
    with pytest.raises(ti.KernelNameError, match="did not keep `real`"):
        module.make_later(ti.f32)()()


def test_a_factory_keeps_its_source_when_the_file_changes(ti, tmp_path):
    source = b"""import glisk as ti
def make():
    @ti.kernel
    def f() -> int:
        return %d
    return f
make()
"""
    old = load(tmp_path / "edited.py", source % 1)
    new = load(tmp_path / "edited.py", source % 22)
    assert (old.make()(), new.make()()) == (1, 22)


def test_a_kernel_on_the_command_line():
    program = """
        import glisk as ti
        @ti.kernel
        def square(n: int) -> int:
            return n * n
        print(square(12))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, timeout=60)
    assert done.stdout.split()[-1:] == ["144"], done.stderr


def test_a_real_func_that_returns_nothing_is_caught_as_it_runs(ti):
    @ti.real_func
    def positive(n: int) -> int:
        if n > 0:
            return n

    @ti.kernel
    def run(n: int) -> int:
        return positive(n)

    assert run(3) == 3
    with pytest.raises(ti.TaichiAssertionError, match="without returning"):
        run(0)


def test_repeated_lines_at_the_prompt(tmp_path):
    """Readline's history drops the second `n += 1`."""
    pty = pytest.importorskip("pty")
    typed = "import glisk as ti\n@ti.kernel\ndef two() -> int:\n n = 0\n n += 1\n n += 1\n return n\n\n"
    typed += "exit(40 + two())\nexit()\n"
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as screen:
        keys.write(typed.encode())
        environment = dict(os.environ, HOME=str(tmp_path), TERM="dumb", PYTHON_BASIC_REPL="1")
        done = subprocess.run([sys.executable, "-q"], stdin=screen, stdout=screen, env=environment, timeout=60)
    assert done.returncode == 42
