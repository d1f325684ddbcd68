"""An export with every kind of step and expression, written by hand over real kernels, and what Python makes of it."""

import io
import itertools
import math
import operator

import numpy as np

from glisk.runtime.export.folder import write_folder
from glisk.runtime.export.hosts import host_named
from glisk.runtime.export.kernels import Compiler
from glisk.runtime.export.manifest import Manifest
from glisk.transpiler.ir.types import SCALARS, ArrayType

AWKWARD = 'it\'s "100%s" */ /* ??/ \\ {{ φ }} 位'
START = np.arange(5, dtype=np.float32)
CELLS = 8

UNARY = {"neg": operator.neg, "abs": abs, "not": operator.not_, "round": round, "f32": lambda x: float(np.float32(x))}
UNARY |= {name: getattr(math, name) for name in "floor ceil trunc sqrt exp log sin cos tan asin acos atan tanh".split()}
BINARY = {sign: eval(f"lambda a, b: a {sign} b") for sign in "+ - * / ** // % < <= > >= == != and or".split()}
BINARY |= {"min": min, "max": max, "atan2": math.atan2}
BITWISE = {sign: eval(f"lambda a, b: a {sign} b") for sign in "& | ^ << >>".split()}


def _sums():
    """Pairs of an expression and its value in Python."""
    for functions, operands in (
        (UNARY, [[0.7], [-2.5], [3.5], [0]]),
        (BINARY, [[7.5, 2], [-7, 3], [7, -3], [1, 0.1], [0, 2], [2, 2]]),
        (BITWISE, [[-13, 2], [2**40 + 5, 6]]),
    ):
        for (name, function), values in itertools.product(functions.items(), operands):
            try:
                value = function(*values)
            except ValueError:
                continue
            yield [name, *(["*", "one", each] for each in values)], bool(value) if name in ("and", "or") else value
    yield ["/", ["<", "one", 2], ["+", [">", "one", 0], [">", "one", 0]]], 0.5
    yield ["-", 1, ["-", "one", ["neg", -3]]], 3
    yield ["*", ["select", ["not", ["not", "one"]], ["select", 0, 1, 2], 3], 4], 8
    yield ["==", ["not", "one"], 5], 0
    yield ["and", ["or", 1, 0], 0], 0
    yield ["min", "nan", 1], math.nan
    yield ["max", 1, "nan"], 1
    yield ["not", "nan"], 0
    yield ["/", -1, ["-", "one", 1]], -math.inf
    yield ["exact", ["**", 2, 53]], 2**53
    yield ["==", ["*", ["/", "one", 3], 1e-30], 1 / 3 * 1e-30], 1


SUMS = list(_sums())
FORMATS = ["{0}", "{0:+.2e}", "{0:010.3f}", "{0:*^12.1f}", "{0:.3g}", "{0:,.1f}", "{0:.0%}", "{0:G}", "{0:9g}"]
FORMATS += ["{1}", "{1:#x}", "{1:<7d}", "{1:09,d}", "{1:_b}", "{1:.1f}"]


def printed(x, n):
    return "|".join(FORMATS).replace("{0}", "{0:f}").format(x, n) + f" [[{n}, 1], [2, 3]] {AWKWARD}\n"


def _kernels(ti):
    Floats = ti.types.ndarray(ti.f32, ndim=1)
    line = "|".join(FORMATS)

    @ti.kernel
    def relax(old: Floats, double: ti.f32, new: Floats, NAN: ti.i8):
        for i in old:
            new[i] = 0.5 * old[i] + double + NAN

    @ti.kernel
    def largest(values: Floats) -> ti.f32:
        most = 0.0
        for i in values:
            ti.atomic_max(most, values[i])
        return most

    @ti.kernel
    def φ(values: Floats, index: ti.i32):
        values[index] = ti.random()

    @ti.kernel
    def tell(x: ti.f32, n: ti.i32):
        print(line.format(x, n), ti.Matrix([[n, 1], [2, 3]]), AWKWARD)

    return relax, largest, φ, tell


def _npy(data):
    np.save(file := io.BytesIO(), data)
    return file.getvalue()


def _relax(old, new, double, NAN=0):
    scalars = {"old_shape0": 5, "new_shape0": 5, "double": double, "NAN": NAN}
    return {"launch": "relax", "arrays": {"old": old, "new": new}, "scalars": scalars}


def _scatter(index):
    return {"launch": "φ", "arrays": {"values": "noise"}, "scalars": {"values_shape0": 5, "index": index}}


def _swapping(double):
    return [
        {"if": "turn", "then": [_relax("new", "old", double)], "else": [_relax("old", "new", double)]},
        {"set": "turn", "to": ["-", 1, "turn"]},
    ]


def _changes(dtype):
    """Each way to change an array, and to read it. `changed` does the same."""
    name, width = f"cells_{dtype}", SCALARS[dtype].numpy.itemsize
    return [
        {"fill": name, "offset": width, "size": 5 * width, "value": ["*", "one", -3.7]},
        {"write": name, "offset": ["*", "one", 2 * width], "size": 2 * width, "values": [["*", "one", 300.3], False]},
        {"copy": name, "offset": 3 * width, "size": 3 * width, "from": name, "from_offset": 2 * width},
        {"read": name, "offset": ["*", "one", width], "into": "last"},
        {"write": name, "offset": 7 * width, "size": width, "values": [["/", "last", 2]]},
    ]


def changed(dtype):
    def converted(value):
        return np.array(int(value) % 2**64 if dtype[0] != "f" and dtype != "u1" else value).astype(cells.dtype)

    cells = np.zeros(CELLS, SCALARS[dtype].numpy)
    cells[1:6], cells[2:4] = converted(-3.7), [converted(300.3), 0]
    cells[3:6] = cells[2:5].copy()
    cells[7] = converted(float(cells[1]) / 2)
    return cells


FRAME = [
    {"view": "canvas.circles", "arguments": {"centers": {"array": "old"}}},
    {"set": "time", "to": ["+", "time", "int"]},
    *_swapping("time"),
    _scatter(["select", ["==", "mode", 1], 9, ["%", "frames", 5]]),
    {"set": "frames", "to": ["+", "frames", 1]},
    {"if": ["==", "mode", 2], "then": [{"fail": AWKWARD}]},
    {"if": ["==", "mode", 3], "then": [_relax("old", "new", 0, ["*", "one", 128])]},
    {"if": ["==", "mode", 4], "then": [{"set": "last", "to": ["exact", ["<<", "one", 64]]}]},
    {"if": ["==", "mode", 5], "then": [{"read": "old", "offset": ["*", "one", 32], "into": "last"}]},
    {
        "if": "speak",
        "then": [{"launch": "tell", "arrays": {}, "scalars": {"x": ["*", "one", -1234.5], "n": ["+", "frames", 4320]}}],
    },
    {"set": "speak", "to": 0},
    {"write": "seen", "offset": 0, "size": 48, "values": ["x", "y", "held", "event", "key", "ray"]},
]
SETTLE = [
    {"set": "settle_turns", "to": 0},
    {"set": "last", "to": "inf"},
    {
        "while": [">", "last", "settle_limit"],
        "do": [
            *_swapping(0),
            *_swapping(0),
            {"launch": "largest", "arrays": {"values": "old"}, "scalars": {"values_shape0": 5}},
            {"read": "largest_result", "offset": 0, "into": "last"},
            {"set": "settle_turns", "to": ["+", "settle_turns", 1]},
        ],
    },
]
MODES = ["calm", "bad index", "fail", "bad argument", "too large", "bad offset"]
FAILURES = {
    "bad index": r"every_step.py:\d+: index \(9,\) is out of bounds for `values`, of shape \(5,\)",
    "bad argument": "`NAN` of `relax` is 128, out of the range of i8",
    "too large": r"exact only up to 2\*\*53",
    "bad offset": "4 bytes at offset 32 are not within `old`",
}
HUGE = [2**62 + 1, -(2**63)]
VERSION_2 = {
    "version": 2,
    "variables": {"one": 1, "int": 0.25, "key": -1, "x": 0.5}
    | dict.fromkeys("time turn frames last mode speak y held event ray settle_turns settle_limit".split(), 0),
    "parameters": {
        "int": {"kind": "float", "label": AWKWARD, "minimum": 0, "maximum": 2},
        "mode": {"kind": "choice", "label": "mode", "options": MODES},
        "speak": {"kind": "button", "label": "speak"},
    },
    "inputs": {
        "x": {"kind": "cursor", "axis": 0},
        "y": {"kind": "cursor", "axis": 1},
        "held": {"kind": "held", "key": "LMB"},
        "event": {"kind": "event"},
        "key": {"kind": "event_key"},
        "ray": {"kind": "ray_direction", "axis": 2},
    },
    "keys": ["\\", "LMB"],
    "aliases": {"old": {"by": "turn", "arrays": ["old", "new"]}, "new": {"by": "turn", "arrays": ["new", "old"]}},
    "programs": {
        "settle": {"source": "heat.py:9", "arguments": ["settle_limit"], "results": ["settle_turns"], "steps": SETTLE}
    },
    "setup": [
        *({"write": "sums", "offset": 8 * k, "size": 8, "values": [each]} for k, (each, _) in enumerate(SUMS)),
        *(step for dtype in SCALARS for step in _changes(dtype)),
        {"fill": "huge", "offset": 0, "size": 32, "value": -HUGE[0]},
        {"write": "huge", "offset": 8, "size": 16, "values": HUGE},
        {"write": "old", "offset": ["-", "one", 1], "size": 20, "file": "start.npy"},
    ],
    "frame": FRAME,
}


def export(ti, folder, host, target, huge=True):
    compiler = Compiler(target, native=False)
    manifest = Manifest(compiler)
    for kernel in _kernels(ti):
        manifest.add_kernel(compiler.compile_call(kernel, []))
    arrays = {"old": ("f32", 5), "new": ("f32", 5), "noise": ("f32", 5), "seen": ("f64", 6), "huge": ("i64", 4)}
    arrays |= {"sums": ("f64", len(SUMS))} | {f"cells_{dtype}": (dtype, CELLS) for dtype in SCALARS}
    for name, (dtype, length) in arrays.items():
        manifest.add_array(name, name, ArrayType(SCALARS[dtype], (length,)), (length,))
    manifest.share_buffer(["new", "noise", "old"])
    manifest.add_file("start", ".npy", _npy(START))
    contents = manifest.finish()
    contents.manifest.update(VERSION_2)
    if not huge:
        contents.manifest["setup"] = [step for step in VERSION_2["setup"] if "huge" not in step.values()]
    contents.files.update(host_named(host).sources("time", contents.manifest, contents.files))
    write_folder(folder, contents)


def relaxed(frames, step):
    values = START
    for frame in range(frames):
        values = np.float32(0.5) * values + np.float32(step * (frame + 1))
    return values


def settled(values, limit):
    """The number of turns that `settle` takes."""
    return next(turns for turns in itertools.count(1) if values.max() / 4**turns <= limit)


def check_set_up(read, huge=int):
    np.testing.assert_allclose(read("sums"), [value for _, value in SUMS], rtol=1e-14)
    for dtype in SCALARS:
        np.testing.assert_array_equal(read(f"cells_{dtype}"), changed(dtype), dtype, strict=True)
    if huge:  # the type that `read` passes them through
        assert read("huge").tolist() == list(map(huge, [-HUGE[0], *HUGE, -HUGE[0]]))
    assert read("old").tolist() == START.tolist()
