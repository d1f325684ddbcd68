"""Runs hand-built IR on the device, with no front end or optimiser to hide an emitter's fault."""

import numpy as np

from glisk.runtime.devices import open_device
from glisk.runtime.devices.base import ALIGNMENT, Span
from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.emit import emit_task
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import FROM_NUMPY, ArrayType, tensor
from glisk.transpiler.ir.verify import Stage
from glisk.transpiler.options import Options
from glisk.transpiler.pipeline import LOWERING, run_passes

GROUP = 32


def supported(scalar):
    capabilities = open_device().capabilities
    return scalar.bits < 64 or (capabilities.float64 if scalar.is_float else capabilities.int64)


def as_gpu():
    return open_device().target.as_gpu()


class Program(Builder):
    """One task, whose `count` threads are numbered `i`."""

    def __init__(self, count, fast_math=True):
        super().__init__(fast_math)
        self.count = count
        self.contents = {}
        self.position = ir.Position("program.py", 7)
        self.i = self.op(ops.THREAD).label("i")
        with self.when(self.op(ops.GE, self.i, count)):
            self.emit(ir.Exit())

    def array(self, data, name="a", axes=1):
        """An array that starts as `data`, whose dimensions after the first `axes` are the element's."""
        shape = data.shape[:axes]
        element = tensor(FROM_NUMPY[data.dtype], data.shape[axes:])
        array = ir.Array(ArrayType(element, shape), name, tuple(map(ir.integer, shape)))
        self.contents[array] = np.array(data, order="C")
        return array

    def input(self, data, name="a"):
        return self.load(ir.Place(self.array(data, name), (self.i,))).label(name)

    def outputs(self, values):
        """Store each value, and return the NumPy array that `run` will put it in."""
        columns = {}
        for value in values:
            columns.setdefault(value.type, []).append(value)
        found = {}
        for type, members in columns.items():
            array = self.array(np.zeros((len(members), self.count, *type.shape), type.scalar.numpy), "out", 2)
            for k, value in enumerate(members):
                self.store(ir.Place(array, (ir.integer(k), self.i)), value)
                found[value] = self.contents[array][k]
        return [found[value] for value in values]

    def compile(self, target):
        task = ir.Task("program", tuple(self.current), self.position, GROUP, -(-self.count // GROUP))
        compilation = Compilation(Options(fast_math=self.fast_math, verify=True), target)
        rows = [row for row in LOWERING if row.stage >= Stage.LEGAL or row.name == "roll"]
        (bound,) = run_passes(rows, [task], compilation)
        return emit_task(bound, compilation)

    def run(self, target=None):
        device = open_device()
        task = self.compile(target or device.target)
        spans, scalars, homes = [], {}, []
        for binding in task.bindings:
            sizes = [-(-self.contents[array].nbytes // ALIGNMENT) * ALIGNMENT for array in binding.arrays]
            buffer = device.allocate(sum(sizes))
            starts = [sum(sizes[:k]) for k in range(len(sizes))]
            spans.append(Span(buffer, 0, sum(sizes)))
            scalars.update(zip(binding.offsets, (start // binding.word_bytes for start in starts), strict=False))
            homes += [(buffer, start, self.contents[a]) for a, start in zip(binding.arrays, starts, strict=True)]
        for home in homes:
            device.write(*home)
        (program,) = device.compile([task.shader])
        device.dispatch(program, spans, [scalars[param] for param in task.params], task.groups)
        for home in homes:
            device.read(*home)
        return task


def evaluate(cases, operands, fast_math):
    """Each case, a function of a builder and of the operands' values, for every row of the operands."""
    program = Program(len(operands[0]), fast_math)
    values = [program.input(data, name) for data, name in zip(operands, "abc", strict=False)]
    results = program.outputs([case(program, *values) for case in cases.values()])
    program.run()
    return dict(zip(cases, results, strict=True))


def fold(case, operands, fast_math):
    """What the builder makes of the case on constants, or None if it leaves that to run time."""
    constants = [ir.const(tensor(FROM_NUMPY[data.dtype], data.shape), data) for data in operands]
    result = case(Builder(fast_math), *constants)
    return result.data if isinstance(result, ir.Const) else None


def applying(op, arity, attribute=None):
    return lambda builder, *values: builder.op(op, *values[:arity], attribute=attribute)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))
