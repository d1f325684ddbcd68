"""Mistakes are refused with the right class, at the user's line, and quickly."""

import importlib.util
import textwrap
import traceback

import pytest

HEADER = """import glisk as ti
x, grid = ti.field(ti.i32, 4), ti.field(ti.f32, (2, 2))
constant = ti.Vector([1, 2])
@ti.func
def pair(a, b: ti.math.vec2): return a
@ti.func
def forever(n): return forever(n) + forever(n)
@ti.func
def doubling(depth: ti.template()): return doubling(depth - 1) + doubling(depth - 1) if ti.static(depth) else 1
@ti.func
def partial(n):
    if n > 0: return 1
@ti.kernel
def kernel(n: ti.i32):
    v, real = ti.Vector([n, n]), 0.5
"""

# Each is a kernel's last lines, with the error's class and a part of its message.
MISTAKES = [
    ("reel + 1", "Name", "Did you mean `real`"),
    ("if n: inner = 1\nn + inner", "Name", "before that block"),
    ("n = 1", "Syntax", "kernel argument"),
    ("v = ti.Vector([1, 2, 3])", "Type", "a 3-vector in a 2-vector"),
    ("real = v", "Type", "a 2-vector in a scalar"),
    ("v + ti.Vector([1, 2, 3])", "Type", "a 2-vector and a 3-vector"),
    ("ti.Matrix.identity(int, 3) @ v", "Type", "3x3 matrix by a 2-vector"),
    ("v.transpose()", "Type", "outer_product"),
    ("v.z", "Syntax", "only x, y"),
    ("v[2]", "Index", "out of range"),
    ("v[-1]", "Syntax", "negative"),
    ("v[0, 0]", "Index", "one index"),
    ("x[real]", "Type", "must be an integer"),
    ("grid[0]", "Index", "2 dimensions"),
    ("x[0:2]", "Syntax", "sliced"),
    ("n + x", "Type", "Index it"),
    ("real & 1", "Type", "takes integers"),
    ("if real: pass", "Type", "x != 0"),
    ("if v: pass", "Type", "all()"),
    ("big = 3_000_000_000", "Type", "ti.i64(3000000000)"),
    ("ti.u8(256)", "Type", "not a value of type u8"),
    ("ti.bit_cast(real, ti.i64)", "Type", "one width"),
    ("n ** -1", "Compilation", "negative power"),
    ("a, b = 1, 2, 3", "Syntax", "3 values into 2"),
    ("constant[0] = 1", "Syntax", "not a variable"),
    ("ti.atomic_add(n + 1, 1)", "Syntax", "computed value"),
    ("s = ti.Struct(a=1)\ns = ti.Struct(b=1)", "Type", "members a, not b"),
    ("ti.static(real)", "Compilation", "run-time value"),
    ("ti.static_assert(1 > 2, 'too small')", "Compilation", "too small"),
    ("for i in ti.static(range(n)): pass", "Type", "only known when the kernel runs"),
    ("for i in range(4): break", "Syntax", "serialize=True"),
    ("for i in range(4): return", "Syntax", "serialize=True"),
    ("for real in range(4): pass", "Syntax", "already a variable"),
    ("for i in range(0, 4, 0): pass", "Syntax", "zero"),
    ("for i in grid: pass", "Index", "2 dimensions, but 1"),
    ("for i in range(2):\n  for j in x: pass", "Syntax", "outermost"),
    ("for i in ti.static(range(2)):\n  if n: break", "Syntax", "run-time condition"),
    ("kept = []\nif n: kept.append(1)\nx[0] = len(kept)", "Syntax", "has ended"),
    ("kept = [[]]\nif n: kept[0].append(n + 1)\nx[0] = kept[0][0]", "Syntax", "has ended"),
    ("for i in ti.grouped(ti.static(ti.ndrange(2))): pass", "Syntax", "outermost"),
    ("yield 1", "Syntax", "yield"),
    ("pair(1)", "Syntax", "needs a value for `b`"),
    ("pair(1, 2)", "Syntax", "argument `b` of `pair`"),
    ("partial(n)", "Syntax", "without returning"),
    ("kernel(1)", "Syntax", "is a kernel"),
    ("return 1", "Syntax", "result type"),
    ("print(f'{real:d}')", "Type", "format `d`"),
    ("try: pass\nfinally: pass", "Syntax", "`try`"),
    ("1 / 0", "Compilation", "ZeroDivisionError"),
    ("for i in ti.static(range(10**9)): pass", "Syntax", "limit"),
    ("for i in ti.static(range(1000)):\n  for j in ti.static(ti.ndrange(10**9, 10**9)): pass", "Syntax", "limit"),
    ("[0 for i in range(1000) for j in range(1000)]", "Syntax", "limit"),
    ("ti.Matrix.zero(float, 10**5, 10**5)", "Syntax", "limit"),
    ("doubling(40)", "Syntax", "limit"),
    ("ti.Vector(range(10**9))", "Syntax", "limit"),
    ("for i in ti.static(range(60000)):" + "\n  x[0] += i" * 10, "Syntax", "limit"),
    ("if n == 0: pass" + "\nelif n == 1: pass" * 200, "Syntax", "limit"),
    ("forever(n)", "Syntax", "limit"),
]


def load(path, source):
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(("lines", "kind", "hint"), MISTAKES, ids=[lines[:60] for lines, _, _ in MISTAKES])
def test_mistakes(ti, tmp_path, lines, kind, hint):
    source = HEADER + textwrap.indent(lines, "    ") + "\n"
    with pytest.raises(ti.TaichiCompilationError) as caught:
        load(tmp_path / "mistake.py", source).kernel(1)
    error = caught.value
    assert (
        f"Taichi{kind}Error" in [base.__name__.replace("Kernel", "Taichi") for base in type(error).__mro__]
        or kind == "Compilation"
    )
    assert hint in str(error)
    outermost = [error.position, *error.calls][-1]
    assert outermost.file.endswith("mistake.py") and outermost.line > HEADER.count("\n")


@pytest.mark.parametrize("header", ["f(a)", "f(a: int = 1)", "f(*a: int)", "f(*, a: int)", "f(**a: int)", "f(a: str)"])
def test_kernel_signatures_are_checked_at_once(ti, tmp_path, header):
    with pytest.raises(ti.TaichiSyntaxError, match="signature.py:3"):
        load(tmp_path / "signature.py", f"import glisk as ti\n@ti.kernel\ndef {header}: pass\n")


def test_an_error_shows_the_calls_and_hides_the_compiler(ti, tmp_path):
    source = """import glisk as ti
@ti.func
def force(é, offset):
    return 2 * (é @ offset)
@ti.kernel
def step():
    f = force(ti.Matrix.identity(float, 3), ti.Vector([1, 2]))
"""
    path = tmp_path / "mpm.py"
    with pytest.raises(ti.TaichiTypeError) as caught:
        load(path, source).step()
    assert str(caught.value).splitlines() == [
        f"{path}:4: cannot multiply a 3x3 matrix by a 2-vector with `@`",
        "    return 2 * (é @ offset)",
        "                ^^^^^^^^^^",
        "The left side needs as many columns as the right has rows.",
        f"{path}:7: called from here",
        "    f = force(ti.Matrix.identity(float, 3), ti.Vector([1, 2]))",
        "        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^",
    ]
    shown = "".join(traceback.format_exception(caught.value))
    assert "called from here" in shown and "expressions.py" not in shown


def test_a_syntax_error_shows_its_source_in_a_traceback(ti):
    @ti.kernel
    def jump():
        for _ in range(3):
            break

    with pytest.raises(SyntaxError) as caught:
        jump()
    assert "    break\n    ^^^^^" in "".join(traceback.format_exception(caught.value))


def test_an_error_in_the_library_points_at_the_users_call(ti):
    @ti.kernel
    def bad(x: ti.f32):
        ti.math.mix(ti.Vector([x, x]), ti.Vector([x, x, x]), x)

    with pytest.raises(ti.TaichiTypeError) as caught:
        bad(1)
    assert (caught.value.position.file, caught.value.calls) == (__file__, [])


def test_functions_are_refused_in_python_scope(ti):
    @ti.func
    def helper():
        pass

    for call in (helper, ti.random, lambda: ti.atomic_add(1, 1)):
        with pytest.raises(ti.TaichiSyntaxError):
            call()


def test_what_is_left_out_is_named_when_used(ti):
    uses = {
        "meshes": ti.Mesh,
    }
    for feature, use in uses.items():
        with pytest.raises(NotImplementedError, match=feature):
            use()


def test_a_format_must_be_known_while_compiling(ti):
    @ti.kernel
    def show(x: float, digits: int):
        print(f"{x:.{digits}f}")

    with pytest.raises(ti.KernelTypeError, match="a format cannot depend on a run-time value"):
        show(1.5, 2)
