"""Quantised fields, as programs use them."""

import json

import numpy as np
import pytest

from tests.cli.command import glisk, write
from tests.export.hosts import needs_opengl, run_on_opengl
from tests.runtime.reloads import starter
from tests.sparse import packed
from tests.sparse.test_sparse_fields import VERSION_2, device_bytes


@pytest.mark.parametrize("seed", range(8))
def test_generated_programs_agree_with_python(ti, seed):
    packed.check(seed)


@pytest.mark.parametrize("device", ["on_wgpu", "on_metal"])
def test_other_devices(request, device):
    request.getfixturevalue(device)
    request.getfixturevalue("ti")
    packed.check(2)


def test_life_takes_a_bit_a_cell(ti):
    boards = [ti.field(ti.types.quant.int(1, signed=False)) for _ in range(2)]
    for board in boards:
        ti.root.dense(ti.ij, (256, 8)).quant_array(ti.j, 32, max_num_bits=32).place(board)
    assert device_bytes() == 2 * 256 * 256 // 8

    @ti.kernel
    def step(old: ti.template(), new: ti.template()):
        for i, j in old:
            near = 0
            for a, b in ti.static(ti.ndrange(3, 3)):
                near += old[(i + a - 1) % 256, (j + b - 1) % 256]
            new[i, j] = near == 3 or near == 4 and old[i, j]

    @ti.kernel
    def mirror(old: ti.template(), new: ti.template()):
        for i, j in ti.ndrange(256, 256):
            new[j, i] = old[i, j]

    cells = np.random.default_rng(0).integers(0, 2, (256, 256))
    boards[0].from_numpy(cells)
    step(*boards)
    mirror(*boards[::-1])
    near = sum(np.roll(cells, (a, b), (0, 1)) for a in (-1, 0, 1) for b in (-1, 0, 1))
    assert (boards[0].to_numpy().T == (near == 3) | (near == 4) & cells).all()


def test_components_in_several_packs_and_every_atomic(ti):
    quant = ti.types.quant
    m, low, energy = (
        ti.Matrix.field(2, 2, quant.fixed(12, scale=0.25)),
        ti.field(quant.int(8)),
        ti.field(quant.float(6, 14)),
    )
    packs = [ti.BitpackedFields(max_num_bits=32) for _ in range(3)]
    packs[0].place(m.get_scalar_field(0, 0), m.get_scalar_field(1, 1), low)
    packs[1].place(m.get_scalar_field(0, 1), m.get_scalar_field(1, 0))
    packs[2].place(energy)
    ti.root.place(*packs)

    @ti.kernel
    def stir() -> ti.i32:
        firsts = 0
        for k in range(400):
            m[None][k % 2, k // 2 % 2] += 0.25 * (k % 4 - 1)
            ti.atomic_min(low[None], k % 50 - 20)
            firsts += ti.atomic_add(energy[None], 2) == 0
        return firsts

    assert (stir(), m[None].to_list(), low[None], energy[None]) == (1, [[-25, 25], [0, 50]], -20, 800)


def sums(ti):
    total, other = (ti.field(ti.types.quant.fixed(32, scale=1)) for _ in range(2))
    pack = ti.BitpackedFields(64)
    pack.place(total, other)
    ti.root.dense(ti.i, 2).place(pack)

    @ti.kernel
    def add(n: ti.f32):
        total[1] += n

    return total, other, add


def test_a_checkpoint_holds_bits_that_f32_cannot_and_leaves_the_rest_of_the_word(ti, tmp_path):
    total, other, add = sums(ti)
    add(2**30), add(1)
    ti.save(tmp_path / "sums.npz", total=total)
    for path in (tmp_path / "sums.npz", VERSION_2):
        total[1], other[1] = 5, 7
        ti.load(path, total=total)
        add(-(2**30))
        assert (total[1], other[1]) == (1, 7)


def test_it_is_exported_as_its_words(ti, tmp_path):
    ti.export(tmp_path, sums(ti)[2])
    arrays = json.loads((tmp_path / "manifest.json").read_text())["arrays"]
    assert list(arrays) == ["total"] and "u32" in str(arrays["total"])


NIBBLES = """
    x, out = ti.field(ti.types.quant.int(4, False)), ti.field(ti.i32, 8)
    ti.root.dense(ti.i, 1).quant_array(ti.i, 8, 32).place(x)
    x[2] = 9
    @ti.kernel
    def step():
        for i in out:
            x[i] = x[i] + i
            out[i] = x[i]
"""


@needs_opengl
def test_an_export_packs_as_the_program_does(tmp_path):
    loop = "    gui = ti.GUI('', 4)\n    while gui.running:\n        step()\n        gui.show()\n"
    program = write(tmp_path, "    import glisk as ti\n    ti.init()" + NIBBLES + loop)
    glisk(tmp_path, "export", program, "--target", "glsl", "-o", "out")
    assert run_on_opengl(tmp_path / "out", 3)["out"].tolist() == [(3 * i + 9 * (i == 2)) % 16 for i in range(8)]


def test_edits_keep_a_quantised_field(tmp_path):
    with starter(tmp_path) as start:
        program = start(NIBBLES.replace("+ i", "+ 0") + "    while True:\n        step()\n        answer()\n")
        program.ask("x.__setitem__(5, 13)")
        program.edit(("out[i] = x[i]", "out[i] = -x[i]"))
        assert program.ask("out.to_numpy().tolist()") == [0, 0, -9, 0, 0, -13, 0, 0]
        program.edit(("int(4,", "int(8,"), ("8, 32", "8, 64"), expect="restarted")
        assert program.ask("x.to_numpy().tolist()") == [0, 0, 9, 0, 0, 13, 0, 0]


def test_what_is_refused(ti):
    five = ti.types.quant.int(5)
    with pytest.raises(ti.GliskError, match="cannot be placed by itself"):
        ti.field(five, shape=4)
    with pytest.raises(ti.GliskError, match="only a field"):
        ti.ndarray(five, 4)
    with pytest.raises(ti.GliskError, match="at least 10 bits"):
        ti.BitpackedFields(8).place(ti.Vector.field(2, five))
    with pytest.raises(ti.GliskError, match="at least 35 bits"):
        ti.root.quant_array(ti.i, 7, 32).place(ti.field(five))
    with pytest.raises(ti.GliskError, match="shared exponent"):
        ti.BitpackedFields(32).place(ti.field(five), shared_exponent=True)
    with pytest.raises(ti.GliskError, match="from 1 to 8"):
        ti.types.quant.float(9, 4)


@pytest.mark.parametrize("kind", ["dense", "pointer"])
def test_fields_that_share_an_exponent_are_loaded_together(ti, tmp_path, kind):
    a, b = (ti.field(ti.types.quant.float(exp=6, frac=10)) for _ in range(2))
    packed_fields = ti.BitpackedFields(max_num_bits=32)
    packed_fields.place(a, b, shared_exponent=True)
    getattr(ti.root, kind)(ti.i, 2).dense(ti.i, 2).place(packed_fields)
    a[0] = 1
    ti.save(path := tmp_path / "both.npz", a=a, b=b)
    ti.load(path, a=a)
    b[0] = b[3] = 64
    with pytest.raises(ti.CheckpointError, match="its exponent"):
        ti.load(path, a=a)
    assert b[0] == 64
    ti.load(path, a=a, b=b)
    assert (a[0], b[0], b[3]) == (1, 0, 0)
