"""Random packs of quantised fields and random kernels on them, compared with arithmetic in plain Python.

python -m tests.sparse.packed FIRST COUNT     runs the programs with those seeds
"""

import linecache
import math
import random
import sys

import numpy as np

import glisk as ti

CELLS = 12


def nearest(number):
    return int(math.copysign(math.floor(abs(number) + 0.5), number))


class Whole:
    """An integer, or a fixed-point number whose step is a power of two, so that f32 holds every value."""

    def __init__(self, draw, room):
        self.step = draw.choice([None, 0.25, 2.0**-7])
        self.bits = draw.randint(1, min(room, 20 if self.step else 31))
        self.signed = self.bits > 1 and draw.random() < 0.5
        self.low, self.high = -self.signed * 2 ** (self.bits - 1), 2 ** (self.bits - self.signed) - 1
        quant = ti.types.quant
        self.type = (
            quant.fixed(self.bits, self.signed, scale=self.step) if self.step else quant.int(self.bits, self.signed)
        )

    def sample(self, draw):
        steps = draw.randint(2 * self.low, self.high + self.high // 2 * bool(self.step))
        return (steps + draw.choice([0, 0.25, 0.5])) * self.step if self.step else max(steps, -(2**31))

    def stored(self, number):
        if self.step:
            return min(max(nearest(number / self.step), self.low), self.high) * self.step
        return self.added(0, number)

    def added(self, old, number):
        step = self.step or 1
        return ((nearest(old / step) + nearest(number / step) - self.low) % 2**self.bits + self.low) * step


class Real:
    def __init__(self, draw, exponent, most):
        self.exponent, self.signed = exponent, draw.random() < 0.7
        self.precision = draw.randint(2, min(most - 1, 23))
        self.bits = self.precision + self.signed
        self.type = ti.types.quant.float(exponent, self.bits, self.signed)
        self.bias = 2 ** (exponent - 1) - 1

    def sample(self, draw):
        reach = min(self.bias, 20)
        size = float(np.float32(draw.random() * 2.0 ** draw.randint(-reach - 2, reach)))
        return draw.choice([0, size, size, -size if self.signed else size])

    def stored(self, number):
        step = 2.0 ** (math.frexp(number)[1] - 1 - self.precision)
        rounded = nearest(number / step) * step
        return rounded if abs(rounded) >= 2.0 ** (1 - self.bias) else 0


def shared(kinds, numbers):
    top = math.frexp(largest := max(map(abs, numbers)))[1]
    if largest < 2.0 ** (1 - kinds[0].bias):
        return [0] * len(kinds)
    steps = [2.0 ** (top - kind.precision) for kind in kinds]
    return [
        math.copysign(min(nearest(abs(number) / step), 2**kind.precision - 1) * step, number)
        for kind, number, step in zip(kinds, numbers, steps, strict=True)
    ]


def run(lines, fields, data, order):
    text = "def step(data: ti.types.ndarray(), order: ti.types.ndarray()):\n" + "".join(f" {x}\n" for x in lines)
    path, scope = f"<packed {random.random()}>", {"ti": ti, "__name__": "generated", "x": fields}
    linecache.cache[path] = len(text), None, text.splitlines(True), path
    exec(compile(text, path, "exec"), scope)
    ti.kernel(scope["step"])(data, order)


def check(seed):
    draw = random.Random(seed)
    room = size = draw.choice([8, 16, 32, 32, 64, 64])
    node = ti.root.pointer(ti.i, 2) if (is_sparse := draw.random() < 0.3) else ti.root.dense(ti.i, 2)
    kinds, sharing, offset = [], 0, draw.choice([0, -5])
    if draw.random() < 0.3:
        kinds.append(Whole(draw, size // (lanes := draw.choice([2, 3, 6]))))
        fields = [ti.field(kinds[0].type)]
        node.dense(ti.i, 6 // lanes).quant_array(ti.i, lanes, size).place(fields[0], offset=offset)
    else:
        if size >= 32 and draw.random() < 0.5:
            exponent, sharing = draw.randint(3, 8), draw.choice([2, 3])
            kinds += [Real(draw, exponent, (size - 10) // sharing) for _ in range(sharing)]
            room -= exponent + sum(kind.bits for kind in kinds)
        while room and (not kinds or draw.random() < 0.8):
            is_real = room > 12 and draw.random() < 0.3
            kinds.append(Real(draw, draw.randint(3, 8), room - 8) if is_real else Whole(draw, room))
            room -= kinds[-1].bits + getattr(kinds[-1], "exponent", 0)
        fields, pack = [ti.field(kind.type) for kind in kinds], ti.BitpackedFields(size)
        pack.place(*fields[:sharing], shared_exponent=bool(sharing))
        pack.place(*fields[sharing:])
        node.dense(ti.i, 6).place(pack, offset=offset)
    expected = np.zeros((len(kinds), CELLS))
    for turn in range(3):
        adds = turn > 0 and draw.random() < 0.5
        chosen = [k for k, kind in enumerate(kinds) if draw.random() < 0.7 and (isinstance(kind, Whole) or not adds)]
        chosen = sorted({*chosen, *range(sharing * (not adds))})
        is_own = not (is_sparse or adds) and draw.random() < 0.5
        order = draw.choices(range(CELLS), k=300) if adds else draw.sample(range(CELLS), CELLS)
        data = np.array([[kind.sample(draw) for kind in kinds] for _ in order], np.float64)
        head = ["for i in x[0]:", f" k = i - {offset}"] if is_own else ["for k in order:", f" i = order[k] + {offset}"]
        lines = [f" x[{j}][i] {'+' * adds}= ti.bit_cast(data[k, {j}], x[{j}].dtype)" for j in chosen]
        columns = (
            column.astype(x.dtype.numpy if x.dtype.is_float else int) for column, x in zip(data.T, fields, strict=True)
        )
        words = np.stack([x.view(np.int32) if x.dtype.kind == "f" else x.astype(np.int32) for x in columns], axis=1)
        run([*head, *lines], fields, words, np.array(order, np.int32))
        for k, cell in enumerate(range(CELLS) if is_own else order):
            for j in chosen:
                expected[j, cell] = (
                    kinds[j].added(expected[j, cell], data[k, j]) if adds else kinds[j].stored(data[k, j])
                )
            if sharing and not adds:
                expected[:sharing, cell] = shared(kinds[:sharing], data[k, :sharing])
        for kind, field, values in zip(kinds, fields, expected, strict=True):
            np.testing.assert_array_equal(field.to_numpy(), values, f"seed {seed}, turn {turn}, {kind.type}")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        ti.init(advanced_optimization=seed % 7 != 0)
        check(seed)
        print(seed, "agrees", flush=True)
