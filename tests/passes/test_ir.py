"""Types, folding, rewriting and the verifier, on IR built by hand."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

from glisk.transpiler import ir, pipeline
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import ops, types
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.dump import format_block
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import f16, f32, f64, i8, i32, i64, tensor, u8, u32
from glisk.transpiler.ir.verify import InvalidIR, Stage, verify
from glisk.transpiler.options import Options
from glisk.transpiler.target import GLSL, Capabilities, Target


def test_types_are_interned():
    assert tensor(f32, (3,)) is tensor(f32, (3,)) is pickle.loads(pickle.dumps(tensor(f32, (3,))))
    assert tensor(f32, ()) is f32 is pickle.loads(pickle.dumps(f32))
    assert types.struct(f32, i32) is types.struct(f32, i32)
    assert types.reference(f32) is types.reference(f32) is not types.reference(f64)


@pytest.mark.parametrize("a, b, wanted", [(i64, f16, f16), (i8, i32, i32), (i32, u32, u32), (u8, i32, i32)])
def test_promotion(a, b, wanted):
    assert types.promote(a, b) is types.promote(b, a) is wanted


def test_constants_fold_as_python_computes():
    b = Builder()
    for x, y in itertools.product((-7, 0, 12), (-3, 2)):
        assert b.op(ops.FLOOR_DIV, ir.integer(x), y).value == x // y
        assert b.op(ops.MOD, ir.integer(x), y).value == x % y
        assert b.op(ops.TRUNC_DIV, ir.integer(x), y).value == int(x / y)
    assert b.op(ops.ADD, ir.const(i8, 127), 1).value == -128
    assert b.op(ops.ROUND, ir.const(tensor(f32, (3,)), [2.5, -2.5, 0.49999997])).value == (3, -3, 0)
    assert b.op(ops.SATURATE, ir.const(tensor(f32, (3,)), [-1, 300, np.nan]), attribute=u8).value == (0, 255, 0)
    assert ir.const(tensor(types.u64, (2,)), (3, 2**64 - 2)).value == (3, 2**64 - 2)
    assert b.close() == ()


def test_negated_comparisons_obey_their_law():
    x, y = ir.Param(i32), ir.Param(i32)
    for op in (ops.LT, ops.LE, ops.GT, ops.GE, ops.EQ, ops.NE):
        b = Builder()
        negated = b.op(ops.NOT, b.op(op, x, y))
        assert negated.args == (x, y)
        assert all(negated.op.fold(a, 1) == (not op.fold(a, 1)) for a in (0, 1, 2))


def test_a_rewrite_shares_what_it_does_not_change():
    b, x, y, out = Builder(), ir.Param(i32), ir.Param(i32), ir.scratch(i32, "out", (8,))
    with b.counting("k", 0, 8) as k:
        b.store(ir.Place(out, (k,)), b.op(ops.MUL, k, x))
    b.store(ir.Place(out, (ir.integer(0),)), b.op(ops.ADD, y, 1))
    body = b.close()
    assert Rewriter().block(body) is body

    rewriter = Rewriter()
    rewriter.values[y] = ir.integer(4)
    loop, store = rewriter.block(body)
    assert loop is body[0]
    assert format_block((store,)) == "store out[0], 5"
    with pytest.raises(AttributeError):
        store.value = y


def test_the_verifier_finds_faults():
    b, cell = Builder(), ir.Place(ir.Cell(i32, "x"))
    with b.counting("k", 0, 8) as k:
        doubled = b.op(ops.MUL, k, 2)
    loop = b.close()
    faults = {
        "out of scope": (*loop, ir.Store(cell, doubled)),
        "wrong type": (ir.Store(cell, ir.const(f32, 1)),),
        "before its cell has a value": (ir.Load(i32, cell),),
        "no loop": (ir.Break(),),
    }
    verify(loop, "building")
    for complaint, body in faults.items():
        with pytest.raises(InvalidIR, match=complaint):
            verify(body, "building")


@pytest.mark.parametrize("op", [ops.LT, ops.LE, ops.GT, ops.GE])
def test_comparing_a_length_by_its_square_is_exact(op):
    b, d = Builder(), ir.Param(tensor(f32, (3,)))
    length = b.op(ops.SQRT, b.op(ops.DOT, d, d))
    for limit in np.random.default_rng(0).uniform(0.001, 50, 40).astype(np.float32):
        squares = (np.square(limit).view(np.int32) + np.arange(-9, 10, dtype=np.int32)).view(np.float32)
        bound = b.op(op, length, float(limit)).args[1].data
        assert (op.fold(squares, bound) == op.fold(np.sqrt(squares), limit)).all()
        bound = b.op(op, float(limit), length).args[0].data
        assert (op.fold(bound, squares) == op.fold(limit, np.sqrt(squares))).all()


def test_the_verifier_knows_what_each_stage_has_lowered():
    b, out = Builder(), ir.scratch(u32, "out", (8, 8))
    index = ir.Index(i32)
    b.store(ir.Place(out, (index, index)), b.op(ops.RANDOM))
    loop = ir.Parallel(b.close(), (index,), (ir.integer(0),), (ir.integer(8),))
    store = ir.Store(ir.Place(out, (ir.integer(0), ir.integer(1))), ir.const(u32, 1))
    last_allowed = {
        Stage.KERNEL: (loop,),
        Stage.SEEDED: (loop.with_body((store,)), store),
        Stage.TASKS: (loop.with_body((store,)),),
        Stage.THREADS: (ir.Report(("hello",), ()),),
        Stage.SILENT: (ir.Load(tensor(f32, (7,)), ir.Place(ir.scratch(tensor(f32, (7,)), "long"))),),
        Stage.LEGAL: (store,),
    }
    for stage, body in last_allowed.items():
        verify(body, "building", stage)
        with pytest.raises(InvalidIR):
            verify(body, "building", Stage(stage + 1))


@pytest.mark.parametrize("number", range(len(pipeline.PASSES)))
def test_a_fault_is_put_down_to_the_pass_that_made_it(number):
    def broken(units, compilation):
        return [ir.Task("broken", (ir.Break(),), ir.Position("program.py", 1))]

    rows = list(pipeline.PASSES)
    rows[number] = rows[number]._replace(run=broken)
    with pytest.raises(InvalidIR) as caught:
        pipeline.run_passes(rows, [], Compilation(Options(verify=True), Target(GLSL, Capabilities())))
    assert caught.value.__notes__[0].startswith(f"after {rows[number].name},")


def test_every_switch_has_a_file_of_its_name():
    folder = Path(pipeline.__file__).parent
    assert all(len(list(folder.glob(f"*/{name}.py"))) == 1 for name in pipeline.OPTIONAL_PASSES)
