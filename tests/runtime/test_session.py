import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import glisk
from glisk.runtime import taichi_options
from glisk.runtime.devices import open_device


def test_options(ti):
    ti.init(ti.cuda, ti.f64, ti.i64, offline_cache=False, device_memory_GB=4, log_level=ti.WARN)
    assert (ti.field(float, 1).dtype, ti.ndarray(int, 1).dtype, ti.cfg.default_fp) == (ti.f64, ti.i64, ti.f64)
    assert not ti.is_logging_effective(ti.INFO)
    ti.reset()
    assert ti.field(float, 1).dtype is ti.f32


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fastmath": True}, KeyError, "did you mean `fast_math`"),
        ({"default_up": glisk.u64}, KeyError, "default_ip"),
        ({"default_fp": glisk.i32}, ValueError, "default_fp"),
        ({"arch": "quantum"}, ValueError, "arch"),
        ({"disabled_passes": ["tiel"]}, ValueError, "tile"),
        ({"offline_cach": False}, KeyError, "did you mean `offline_cache`"),
        ({"offline_cache": "no"}, ValueError, "`offline_cache` must be True or False, not 'no'"),
        ({"device_memory_GB": "4"}, ValueError, "must be a number"),
        ({"opt_level": 1.5}, ValueError, "must be an integer"),
        ({"short_circuit_operators": False}, ValueError, "`and` and `or` always skip"),
        *(({"require_version": v}, ValueError, "Taichi 1.7.4") for v in ("1.7.5", "1.8", "1.10.0", "2.0", "0.9.1")),
        *(({name: "no"}, ValueError, "True or False") for name in ("debug", "fast_math", "enable_fallback")),
        *(({"require_version": v}, ValueError, "such as") for v in ("1", "new", 1.7)),
        ({"device": 99}, glisk.DeviceError, "99"),
    ],
)
def test_a_refused_init_leaves_the_session_alone(ti, options, error, message):
    x = ti.field(ti.i32, ())
    x[None] = 7
    with pytest.raises(error, match=message):
        ti.init(**options)
    assert x[None] == 7


@pytest.mark.parametrize("version", ["1.0", "1.6.9", "1.7", "1.7.4", "1.7.4.b4b956fd"])
def test_options_that_agree_with_glisk_are_taken(ti, version):
    ti.init(require_version=version, short_circuit_operators=True, print_kernel_asm=False, random_seed=3)
    assert ti.cfg.random_seed == 3


def test_an_option_that_asks_for_output_glisk_lacks_warns_at_the_callers_line(ti):
    with pytest.warns(UserWarning, match="glisk show") as caught:
        ti.init(print_kernel_llvm_ir=True)
    assert caught[0].filename == __file__


def test_cfg_holds_no_ignored_option(ti):
    ti.init(offline_cache=True, device_memory_GB=0.5)
    assert not vars(ti.cfg).keys() & taichi_options.IGNORED


def test_the_manual_lists_the_ignored_and_the_fixed_options():
    manual = (Path(__file__).parents[2] / "docs/differences.md").read_text(encoding="utf-8")
    fixed, ignored = manual.split("### Taken only one way")[1].split("\n## ")[0].split("### Ignored")
    assert sorted(re.findall(r"`(\w+)`", ignored)) == sorted(taichi_options.IGNORED)
    rows = re.findall(r"^\| (.*?) \| `(True|False)` \|", fixed, re.MULTILINE)
    listed = {name: value for names, value in rows for name in re.findall(r"`(\w+)`", names)}
    assert listed == {name: str(each.value) for name, each in taichi_options.FIXED.items()}


@pytest.mark.parametrize("software", [False, True])
def test_without_fallback_a_gpu_arch_needs_a_gpu(ti, monkeypatch, software):
    device = open_device()
    monkeypatch.setattr(device, "target", device.target.having(software=software))
    for arch in (None, ti.cpu, ti.arm64, [ti.cuda, ti.cpu]):
        ti.init(arch, enable_fallback=False)
    for arch in (ti.gpu, ti.cuda, "vulkan"):
        ti.init(arch)
        with pytest.raises(ti.DeviceError, match="on the CPU") if software else nullcontext():
            ti.init(arch, enable_fallback=False)


def test_without_fallback_a_missing_driver_raises_at_once(ti, monkeypatch, capsys):
    def no_driver(*_):
        raise ti.DeviceError("no driver")

    ti.reset()
    with monkeypatch.context() as patch:
        patch.setattr("glisk.runtime.session.open_device", no_driver)
        with pytest.raises(ti.DeviceError, match="no driver"):
            ti.init(ti.gpu, enable_fallback=False)
        ti.init(ti.cpu, enable_fallback=False)
    assert "no driver" in capsys.readouterr().err


def test_init_works_from_another_thread(ti):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ti.init, default_ip=ti.i64).result()
    x = ti.field(int, ())
    x[None] = 2**40
    assert x[None] == 2**40


def test_init_discards_arrays_but_kernels_compile_again(ti):
    old = ti.field(ti.f32, 2, name="old")

    @ti.kernel
    def third(x: float) -> float:
        return x / 3

    @ti.kernel
    def touch():
        old[0] = 1

    touch()
    assert third(1) != 1 / 3
    ti.init(default_fp=ti.f64)
    assert third(1) == 1 / 3
    for use in (touch, old.to_numpy, lambda: old.fill(0)):
        with pytest.raises(ti.TaichiRuntimeError, match="`old`.* before the last `init`"):
            use()


def test_random_streams_advance(ti):
    @ti.kernel
    def draw() -> ti.u32:
        return ti.random(ti.u32)

    assert len({draw() for _ in range(20)}) == 20


def test_an_array_that_the_device_has_no_room_for_is_refused(ti):
    with pytest.raises(ti.DeviceError, match="out of memory.*`big`"):
        ti.field(ti.f64, (2**20, 2**20), name="big").fill(1)


def decay(rate):
    glisk.init()
    x = glisk.field(glisk.f32, 4)
    x.fill(1)

    @glisk.kernel
    def step():
        for i in x:
            x[i] *= 1 - rate

    for _ in range(10):
        step()
    return x


def test_a_sweep_runs_in_spawned_workers_and_returns_fields(ti):
    rates = [0.1, 0.2, 0.3]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(decay, rates))
    assert np.allclose([field[3] for field in results], [(1 - rate) ** 10 for rate in rates])


@pytest.mark.skipif(sys.platform != "linux", reason="hides the driver from libglvnd")
def test_without_a_driver_shaders_can_be_written_but_not_run(tmp_path):
    script = tmp_path / "no_driver.py"
    script.write_text(
        "import glisk as ti\n"
        "ti.init()\n"
        "x = ti.field(ti.f32, 4)\n"
        "@ti.kernel\n"
        "def clear():\n"
        "    x.fill(0)\n"
        "print(clear.shaders()[0])\n"
        "clear()\n"
    )
    hidden = {"GLISK_HEADLESS": "1", "GLISK_DEVICE": "opengl", "__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none")}
    done = subprocess.run([sys.executable, script], env=os.environ | hidden, capture_output=True, text=True, timeout=60)
    assert "#version 430" in done.stdout
    assert "DeviceError" in done.stderr and "install" in done.stderr.lower()


def test_environment_variables_stand_for_keywords_left_out(ti, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in dict(TI_DEBUG="1", TI_FAST_MATH="0", TI_DEFAULT_FP="16", TI_RANDOM_SEED="5").items():
            patch.setenv(name, value)
        ti.init(random_seed=7, cpu_max_num_threads=3)
        assert (ti.cfg.debug, ti.cfg.fast_math, ti.cfg.default_fp) == (True, False, ti.f16)
        assert (ti.cfg.random_seed, ti.cfg.default_up) == (7, ti.u32)
        patch.setenv("TI_DEBUG", "yes")
        with pytest.raises(ValueError, match="TI_DEBUG must be an integer"):
            ti.init()
