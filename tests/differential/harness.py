"""Runs a program on the oracle and on Glisk, and says how they differ."""

import os
import re
import runpy
import tempfile
import traceback
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

import glisk as ti
from glisk.runtime.devices import open_device
from glisk.transpiler.pipeline import compile_kernel
from tests.differential import oracle
from tests.differential.shrink import shrink
from tests.differential.values import Undefined

# Which passes run depends on the device, so each program also runs as if on a GPU: one with too few threads for
# its loops, or with too many.
MODES = ("unoptimised", "optimised", "gpu-like", "varied")
RESIDENT_THREADS = (8, 4096)
# What else the last mode changes: options of `init`, and capabilities. A program's seed picks one.
VARIATIONS = (
    ({"debug": True}, {}),
    ({"fast_math": False}, {}),
    ({}, {"max_buffers": 4}),
    ({}, {"max_groups": 2, "float_atomics": False}),
    ({"disabled_passes": ["demote", "tile"]}, {}),
)


@dataclass(frozen=True)
class Failure:
    source: str
    mode: str
    kind: str  # "wrong answer", or an exception and where it came from.
    detail: str

    def __str__(self):
        report = f"{self.mode}: {self.kind}\n{self.detail}"
        return "".join(f"# {line}\n" for line in report.splitlines()) + self.source


def _data(like, random):
    if isinstance(like, dict):
        return {name: _data(like[name], random) for name in sorted(like)}
    small = random.integers(-8, 9, like.shape).astype(like.dtype)
    if like.dtype.kind == "f":
        return small
    wide = random.integers(0, 2**64, like.shape, np.uint64).astype(like.dtype)
    return np.where(random.random(like.shape) < 0.2, wide, small)


def _outcome(names):
    """Fill the program's arrays, call its kernel, and return all that it left behind."""
    arrays = {name: array for name, array in names.items() if hasattr(array, "from_numpy")}
    for name, array in arrays.items():
        array.from_numpy(_data(array.to_numpy(), np.random.default_rng([names["seed"], zlib.crc32(name.encode())])))
    outcome = {"the result": np.array(names["kernel"](*names["arguments"]))}
    for name, array in arrays.items():
        data = array.to_numpy()
        outcome |= {f"{name}.{member}": data[member] for member in data} if isinstance(data, dict) else {name: data}
    return outcome


def expected(source, order=list):
    with np.errstate(all="ignore"):
        return _outcome(oracle.load(source, order))


@contextmanager
def _compiling_as(mode, seed, fired):
    device = open_device()
    target = device.target
    options, limits = VARIATIONS[seed % len(VARIATIONS)] if mode == "varied" else ({}, {})
    if mode in ("gpu-like", "varied"):
        target = target.as_gpu().having(resident_threads=RESIDENT_THREADS[seed % 2], **limits)

    def recording(*arguments):
        compiled = compile_kernel(*arguments)
        fired.update(compiled.applied)
        return compiled

    with (
        mock.patch.object(device, "target", target),
        mock.patch("glisk.runtime.launch.kernel.compile_kernel", recording),
        mock.patch.dict(os.environ, GLISK_VERIFY="1"),
    ):
        ti.init(advanced_optimization=mode != "unoptimised", **options)
        yield target.capabilities


def actual(source, mode, fired):
    """Glisk's outcome. Adds to `fired` the passes that changed the kernel."""
    seed = int(re.search(r"^seed = (\d+)", source, re.M)[1])
    with _compiling_as(mode, seed, fired) as capabilities, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        # Every float is exact in 32 bits, so a device without f64 owes the same answers.
        path.write_text(source if capabilities.float64 else source.replace("f64", "f32"))
        return _outcome(runpy.run_path(str(path), {"ti": ti}))


def _differences(wanted, got):
    for name, values in wanted.items():
        if not np.array_equal(values, got[name]):
            at = tuple(np.argwhere(values != got[name])[0].tolist())
            yield f"{name}{list(at)} is {got[name][at]}, not {values[at]} ({np.sum(values != got[name])} differ)"


def _kind_of(error):
    """Where an error came from and how it begins, less the names and numbers that vary from program to program."""
    message = str(error).partition("\n")[0].rpartition(".py:")[2]
    words = " ".join(word for word in message.split() if word.isalpha())
    return f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}: {words[:50]}"


def check(source, modes=MODES, fired=None):
    """The first failure, or None. Raises Undefined for a program that has no one right answer."""
    wanted = expected(source)
    for mode in modes:
        try:
            got = actual(source, mode, set() if fired is None else fired)
        except Exception as error:
            return Failure(source, mode, _kind_of(error), "".join(traceback.format_exception(error, limit=-4)))
        if differences := list(_differences(wanted, got)):
            if any(_differences(wanted, expected(source, reversed))):
                raise Undefined("an answer that depends on the threads' order")
            return Failure(source, mode, "wrong answer", "\n".join(differences))
    return None


def smallest(failure, seconds):
    """The same failure, in as small a program as that time finds."""
    found = [failure]

    def still_fails(source):
        try:
            again = check(source, [failure.mode])
        except Exception:  # The cut left something that the oracle cannot run.
            return False
        if again and again.kind == failure.kind:
            found.append(again)
        return found[-1] is again

    shrink(failure.source, still_fails, seconds)
    return found[-1]
