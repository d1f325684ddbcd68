"""What Taichi's programs ask for beyond the core of the language."""

import importlib
import math
import pickle
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest


def test_an_ndarrays_element_by_rank_or_shape(ti):
    @ti.kernel
    def norms(rows: ti.types.ndarray(element_dim=1), blocks: ti.types.ndarray(ti.f32, element_shape=(2, 2))):
        for i in rows:
            rows[i] *= blocks[i].trace()

    rows, blocks = np.ones((4, 3), np.float32), np.tile(np.eye(2, dtype=np.float32), (4, 1, 1))
    norms(rows, blocks)
    assert (rows == 2).all()
    with pytest.raises(ti.KernelRuntimeTypeError, match="must have elements of type"):
        norms(rows, np.zeros((4, 2, 3), np.float32))
    with pytest.raises(TypeError, match="has a shape already"):
        ti.types.ndarray(ti.math.vec3, element_dim=1)
    for wrong in ({"element_dim": 3}, {"element_dim": -1}, {"element_dim": 2, "element_shape": (3,)}):
        with pytest.raises(ValueError, match="0, 1 or 2 dimensions"):
            ti.types.ndarray(**wrong)


def test_a_derived_dataclass_has_its_parents_members_and_methods(ti):
    @ti.dataclass
    class Body(ti.types.struct(mass=ti.f32)):
        speed: ti.f32

        @ti.func
        def energy(self):
            return self.mass * self.speed**2 / 2

    @ti.dataclass
    class Ion(Body):
        charge: ti.f32

        @ti.func
        def energy(self):
            return super().energy() + self.charge

    @ti.func
    def doubled(body: Body):
        return 2 * body.energy()

    ions = Ion.field(shape=2)
    ions[1] = Ion(4, 3, charge=5)

    @ti.kernel
    def run() -> tuple[ti.f32, ti.f32]:
        return doubled(ions[1]), doubled(Body(4, 3))

    assert run() == [46, 36]
    assert list(Ion.members) == ["mass", "speed", "charge"]
    assert isinstance(Ion(), Body) and not isinstance(Body(), Ion)


def test_a_struct_types_members_can_be_changed_before_it_is_used(ti):
    @ti.dataclass
    class Grain:
        stress: ti.math.vec3
        spare: int

    Grain.members.update({"stress": ti.math.mat2, "keys": float})
    del Grain.members["spare"]
    assert Grain.members == {"stress": ti.math.mat2, "keys": ti.f32}
    grains = Grain.field(shape=2)

    @ti.kernel
    def run() -> ti.f32:
        grains[1] = Grain([[1, 2], [3, 4]], 0.5)
        return grains[1].stress.trace() + grains[1].keys

    assert run() == 5.5
    with pytest.raises(ti.KernelTypeError, match="member `name` needs"):
        Grain.members["name"] = str


def test_python_scope_drops_a_vectors_extra_components(ti):
    with pytest.warns(UserWarning, match="keeps only 2 of 3"):
        assert list(ti.math.ivec2([1, 2, 3])) == [1, 2]
    with pytest.raises(ti.KernelTypeError, match="2 components, not 3"):
        ti.types.struct(at=ti.math.vec2)([1, 2, 3])


def test_an_element_type_tells_its_parts(ti):
    element = ti.Matrix.ndarray(2, 3, ti.i16, 4).element_type
    assert (element.element_type(), element.shape()) == (ti.i16, [2, 3])


def test_integer_vectors_follow_default_ip(ti):
    assert (ti.math.uvec2.dtype, ti.math.ivec2.dtype) == (ti.u32, ti.i32)
    stored = pickle.dumps(ti.math.uvec3)
    ti.init(default_ip=ti.i64)

    @ti.kernel
    def large() -> ti.u64:
        return (ti.math.uvec2(1, 3) << 62).y

    assert large() == 3 << 62
    assert pickle.loads(stored).field(shape=1).dtype == ti.u64


def test_formats_mean_what_they_do_in_c(ti, capsys):
    @ti.kernel
    def show(n: ti.i32, x: ti.f32):
        print(f"{n:i}|{n:.1}|{-n:.1i}|{n:.4}|{n:+.3d}|{n:-5d}|{n:05}|{n:hd}|{n:lld}|{n:>4}|{n:_b}")
        print(f"{x:.3}|{x:10}|{x:-8.2f}|{x:+.1e}|{x:.f}|{x:lf}|{x:^7.1f}")

    show(42, 3.14159)
    ti.sync()
    assert capsys.readouterr().out.splitlines() == [
        "%i|%.1d|%.1i|%.4d|%+.3d|%-5d|%05d|42|42|  42|10_1010" % (42, 42, -42, 42, 42, 42, 42),  # noqa: UP031
        "%.3f|%10f|%-8.2f|%+.1e|%.f|%f|  3.1  " % ((3.14159,) * 6),  # noqa: UP031
    ]


def test_yaw_and_pitch(ti):
    direction = ti.ui.utils.euler_to_vec(math.pi / 2, math.pi / 6)
    assert list(direction) == pytest.approx([math.sqrt(3) / 2, 0.5, 0], abs=1e-6)
    assert ti.ui.utils.vec_to_euler(ti.Vector([-2, 0, -2])) == pytest.approx((-3 * math.pi / 4, 0))
    assert ti.ui.utils.vec_to_euler([0, 3, 0]) == pytest.approx((0, math.pi / 2))


def test_names_are_found_where_taichi_defines_them(ti):
    for path, name, expected in [
        ("tools.image", "imwrite", ti.tools.imwrite),
        ("profiler.memory_profiler", "print_memory_profiler_info", ti.profiler.print_memory_profiler_info),
        ("types.primitive_types", "f32", ti.f32),
        ("lang.field", "ScalarField", ti.ScalarField),
        ("ui.gui", "GUI", ti.GUI),
    ]:
        assert getattr(importlib.import_module(f"glisk.{path}"), name) is expected
    assert ti.argpack.ArgPack is ti.ArgPack
    for use in (ti.profiler.CuptiMetric, ti.lang.source_builder.SourceBuilder):
        with pytest.raises(NotImplementedError, match="Glisk does not support"):
            use()


def test_bit_vectorize_changes_no_result(ti):
    flags = ti.field(ti.types.quant.int(1, False))
    ti.root.dense(ti.i, 2).quant_array(ti.i, 32, max_num_bits=32).place(flags)

    @ti.kernel
    def mark():
        ti.loop_config(bit_vectorize=True)
        for i in flags:
            flags[i] = i % 3 == 0

    mark()
    assert flags.to_numpy().tolist() == [i % 3 == 0 for i in range(64)]
    assert ti.is_extension_supported(ti.gpu, ti.extension.quant)
    assert not ti.is_extension_supported(ti.gpu, ti.extension.mesh)


def test_the_arch_is_the_one_asked_for(ti):
    for arch in (ti.cpu, ti.cuda):
        ti.init(arch)
        assert ti.lang.impl.current_cfg().arch == arch


def test_compile_time_grows_only_while_compiling(ti):
    total = ti.lang.impl.get_runtime().prog.get_total_compilation_time

    @ti.kernel
    def twice(n: int) -> int:
        return 2 * n

    assert total() == 0
    start = time.perf_counter()
    twice(1)
    first = total()
    assert 0 < first <= time.perf_counter() - start
    twice(2)
    assert total() == first


def test_rare_names_work_or_are_refused(ti):
    field = ti.Vector.field(2, ti.f32, 2, layout=ti.Layout.NULL)
    field.dual.fill(1)
    mode = ti.ad.FwdMode(field, field)
    mode.clear_seed()
    assert not field.dual.to_numpy().any()
    assert ti.f32.element_type() is ti.f32
    for use in (mode.insert, mode.recover_kernels):
        with pytest.raises(NotImplementedError, match="Glisk does not support"):
            use()


def test_diagnose_names_the_device(ti, capsys):
    ti.tools.diagnose.main()
    assert ti.device_info().name in capsys.readouterr().out


def test_fields_go_to_and_from_paddle(ti, monkeypatch):
    def to_tensor(data, place):
        return SimpleNamespace(numpy=lambda: data, place=place)

    monkeypatch.setitem(sys.modules, "paddle", SimpleNamespace(to_tensor=to_tensor))
    first, second = (ti.Struct.field({"mass": ti.f32, "at": ti.math.ivec2}, shape=2) for _ in range(2))
    first[1].at = [3, 4]
    tensors = first.to_paddle("there")
    second.from_paddle(tensors)
    assert tensors["mass"].place == "there" and second.at.to_numpy().tolist() == [[0, 0], [3, 4]]
    assert first.at.to_paddle(keep_dims=True).numpy().shape == (2, 2, 1)
