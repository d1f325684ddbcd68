"""The oracle is independent, knows the language's rules, and sets aside programs that have no one answer."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.differential.harness import expected
from tests.differential.programs import sample
from tests.differential.values import Undefined


def program(*body):
    lines = "".join(f"    {line}\n" for line in body)
    return f"a = ti.field(ti.i32, (8,))\n@ti.kernel\ndef kernel() -> ti.i64:\n{lines}arguments = []\nseed = 0\n"


def test_the_oracle_imports_nothing_from_glisk():
    script = "import sys, tests.differential.oracle, tests.differential.python_oracle; sys.exit('glisk' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        (["return ti.cast(200, ti.u8) + ti.cast(100, ti.u8)"], 44),
        (["return ti.cast(200, ti.u8) + 100"], 300),
        (["return ti.cast(1, ti.u32) + -3"], 2**32 - 2),
        (["return ti.cast(-7, ti.i8) // 2 * 10 + ti.cast(-7, ti.i8) % 3"], -38),
        (["x = ti.cast(0, ti.i8)", "x = 200", "return x"], -56),
        (["u = ti.Vector([1, 2])", "v = u", "v[0] = 9", "return u[0]"], 1),
        (["x = 5", "old = ti.atomic_max(x, 7)", "return 10 * old + x"], 57),
        (["x = 0", "for i in range(8):", "    x += i", "return x"], 28),
    ],
)
def test_rules_of_meaning(body, result):
    assert expected(program(*body)).values["result 1"] == result


@pytest.mark.parametrize(
    ("statements", "fault"),
    [
        ("a[i] = a[7 - i]", "race"),
        ("a[i // 2] = 1", "race"),
        ("a[0] += a[i]", "race"),
        ("a[0] += 1; a[0] ^= i", "race"),
        ("x = ti.cast(i, ti.f32) * 0.1", "inexact"),
    ],
)
def test_undefined_programs_are_set_aside(statements, fault):
    with pytest.raises(Undefined, match=fault):
        expected(program("for i in range(8):", f"    {statements}", "return 0"))


@pytest.mark.parametrize(
    ("body", "result", "lines"),
    [
        (["x = 8", "return a[x] + a[x - 9]"], 0, {"reads": {5}}),
        (["x = 8", "a[x] = 3", "return a[x]"], 0, {"writes": {5}, "reads": {6}}),
        (["x = -1", "return ti.atomic_add(a[x], 3)"], 0, {"writes": {5}}),
        (["v = ti.Vector([1, 2])", "v[v[1]] = 9", "return v.sum() + v[v[1]]"], 3, {"writes": {5}, "reads": {6}}),
        (["x = 8", "return x < 8 and a[x] > 0"], 0, {}),
        (["x = 0", "y = 1 // x", "return 0"], 0, {"divisions": {5}}),
    ],
)
def test_mishaps_are_noted_by_line(body, result, lines):
    outcome = expected(program(*body))
    assert outcome.values["result 1"] == result
    assert {
        kind: seen for kind in ("reads", "writes", "divisions") if (seen := getattr(outcome.calls[0], kind))
    } == lines


def test_programs_are_repeatable_and_cover_the_language():
    sources = sample(100, seed=0)
    assert sources == sample(100, seed=0)
    assert len(set(sources)) == 100
    features = (
        "break|continue|        return|while|else:|Struct|Matrix|atomic_min|ti.i8|ti.u64|grouped|ndrange|serialize"
        "|offset=|again =|ti.random"
    )
    assert [feature for feature in features.split("|") if feature not in "".join(sources)] == []
