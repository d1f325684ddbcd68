"""Runs a program on the oracle and on Glisk, and says how they differ."""

import re
import tempfile
import traceback
import warnings
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import numpy as np

import glisk as ti
from glisk.runtime.devices import open_device
from glisk.transpiler.pipeline import compile_kernel
from tests.differential import oracle, python_oracle
from tests.differential.python_oracle import means_python
from tests.differential.reports import Heard, mistakes
from tests.differential.shrink import shrink
from tests.differential.values import Mishaps, Undefined

# Which passes run depends on the device, so each program also runs as if on a GPU: one with too few threads for
# its loops, or with too many.
MODES = ("unoptimised", "optimised", "gpu-like", "varied")
RESIDENT_THREADS = (8, 4096)
# What else the varied mode changes: options of `init`, and capabilities. A program's seed picks one.
VARIATIONS = (
    ({"debug": True}, {}),
    ({"fast_math": False}, {}),
    ({}, {"max_buffers": 4}),
    ({}, {"max_groups": 2, "float_atomics": False}),
    ({"disabled_passes": ["demote", "tile"]}, {}),
)
# The generator can arrive at these by folding, in code that the oracle never reaches.
REFUSED_CONSTANTS = re.compile(r"an ndarray's index cannot be negative|the integer -?\d+ does not fit")


@dataclass(frozen=True)
class Failure:
    source: str
    mode: str
    kind: str  # "wrong answer", a report that is missing or spurious, or an exception and where it came from.
    detail: str

    def __str__(self):
        report = f"{self.mode}: {self.kind}\n{self.detail}"
        return "".join(f"# {line}\n" for line in report.splitlines()) + self.source


@dataclass
class Outcome:
    values: dict = field(default_factory=dict)  # Each call's result, and the arrays at the end.
    calls: list = field(default_factory=list)  # For each, the oracle's Mishaps or what was Heard from Glisk.


def _data(like, random):
    if isinstance(like, dict):
        return {name: _data(like[name], random) for name in sorted(like)}
    small = random.integers(-8, 9, like.shape).astype(like.dtype)
    if like.dtype.kind == "f":
        return small
    wide = random.integers(0, 2**64, like.shape, np.uint64).astype(like.dtype)
    return np.where(random.random(like.shape) < 0.2, wide, small)


def _calls(names):
    yield names["arguments"]
    if "again" in names:
        yield names["again"]
    for change in names.get("changes", ()):
        change()
        yield names["arguments"]


def _outcome(names, call):
    """Fill the program's arrays, `call` its kernel, and return all that it left behind."""
    arrays = {name: array for name, array in names.items() if hasattr(array, "from_numpy")}
    for name, array in arrays.items():
        array.from_numpy(_data(array.to_numpy(), np.random.default_rng([names["seed"], zlib.crc32(name.encode())])))
    outcome = Outcome()
    for number, arguments in enumerate(_calls(names), 1):
        result, reported = call(names["kernel"], arguments)
        outcome.calls.append(reported)
        outcome.values[f"result {number}"] = np.array(result)
    for name, array in arrays.items():
        data = array.to_numpy()
        outcome.values |= {f"{name}.{key}": data[key] for key in data} if isinstance(data, dict) else {name: data}
    return outcome


def expected(source, order=list, random_seed=0):
    def call(kernel, arguments):
        Mishaps.current = Mishaps()
        return kernel(*arguments), Mishaps.current

    with np.errstate(all="ignore"):
        names = python_oracle.load(source) if means_python(source) else oracle.load(source, order, random_seed)
        return _outcome(names, call)


@contextmanager
def _compiling_as(mode, seed, fired):
    device = open_device()
    target = device.target
    options, limits = VARIATIONS[seed % len(VARIATIONS)] if mode == "varied" else ({}, {})
    if mode in ("gpu-like", "varied"):
        target = target.as_gpu().having(resident_threads=RESIDENT_THREADS[seed % 2], **limits)

    def recording(kernel, options, *others):
        # Not through GLISK_VERIFY: changing the environment can crash a thread of Mesa's that is reading it.
        compiled = compile_kernel(kernel, replace(options, verify=True), *others)
        fired.update(compiled.applied, ["(checked on the host)"] * bool(compiled.conditions))
        return compiled

    with (
        mock.patch.object(device, "target", target),
        mock.patch("glisk.runtime.launch.kernel.compile_kernel", recording),
    ):
        ti.init(advanced_optimization=mode != "unoptimised", **options)
        yield target.capabilities, options


def _listen(kernel, arguments, wait, debug):
    """A call's result, and all that it reports by the time that `wait` is over."""
    heard, result = Heard(debug), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ti.OutOfBoundsWarning)
        try:
            result = kernel(*arguments)
            heard.waited = True
            wait()
        except (ti.KernelAssertionError, ti.KernelIndexError) as error:
            heard.error = error
    heard.warnings = [each.lineno for each in caught if each.category is ti.OutOfBoundsWarning]
    return result, heard


def actual(source, mode, fired):
    """Glisk's outcome. Adds to `fired` the passes that changed the kernel, and in brackets what else happened."""
    seed = int(re.search(r"^seed = (\d+)", source, re.M)[1])
    with _compiling_as(mode, seed, fired) as (capabilities, options), tempfile.NamedTemporaryFile("w") as file:
        # Every float is exact in 32 bits, so a device without f64 owes the same answers.
        file.write(source if capabilities.float64 else source.replace("f64", "f32"))
        file.flush()
        names = {"ti": ti, "__name__": "program"}
        exec(compile(Path(file.name).read_text(), file.name, "exec"), names)
        reads = [array.to_numpy for array in names.values() if hasattr(array, "from_numpy")]
        wait = reads[0] if reads and seed % 3 else ti.sync
        outcome = _outcome(names, lambda *call: _listen(*call, wait, "debug" in options))
    fired.update(event for heard in outcome.calls for event in heard.events)
    return outcome


def _differences(wanted, got):
    unreturned = [f"result {number}" for number, heard in enumerate(got.calls, 1) if heard.error]
    for name, values in wanted.values.items():
        if name not in unreturned and not np.array_equal(values, found := got.values[name]):
            at = tuple(np.argwhere(values != found)[0].tolist())
            yield f"{name}{list(at)} is {found[at]}, not {values[at]} ({np.sum(values != found)} differ)"


def _require_one_answer(source):
    """Look harder at a program before blaming Glisk."""
    for seed in range(20 if "ti.random" in source else 1):
        forwards, backwards = (expected(source, order, seed).values for order in (list, reversed))
        if "ti.random" not in source and not all(np.array_equal(forwards[name], backwards[name]) for name in forwards):
            raise Undefined("an answer that depends on the threads' order")


def _kind_of(error):
    """Where an error came from and how it begins, less the names and numbers that vary from program to program."""
    message = str(error).partition("\n")[0].rpartition(".py:")[2]
    words = " ".join(word for word in message.split() if word.isalpha())
    return f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}: {words[:50]}"


def check(source, modes=MODES, fired=None):
    """The first failure, or None. Raises Undefined for a program that has no one right answer."""
    wanted, fired = expected(source), set() if fired is None else fired
    draws = "ti.random" in source
    fired.update(["(plain Python)"] * means_python(source))
    for mode in modes:
        try:
            # The oracle does not know Glisk's random numbers, but no pass may change them.
            if draws and mode == modes[0]:
                wanted.values = actual(source, "unoptimised", fired).values
                fired.add("(drew)")
            got = actual(source, mode, fired)
        except Exception as error:
            if means_python(source) and isinstance(error, ti.CompilationError) and error.position:
                fired.add("(refused plain Python)")
                continue
            if REFUSED_CONSTANTS.search(str(error)):
                raise Undefined("a constant that the language refuses") from None
            return Failure(source, mode, _kind_of(error), "".join(traceback.format_exception(error, limit=-4)))
        for kind, detail in mistakes(wanted.calls, got.calls):
            return Failure(source, mode, kind, detail)
        if any(heard.refused for heard in got.calls) or any(call.divisions for call in wanted.calls):
            continue
        if differences := list(_differences(wanted, got)):
            _require_one_answer(source)
            return Failure(source, mode, "wrong answer", "\n".join(differences))
    return None


def one_mode(source):
    """A mode for this program, to cover the most programs in the least time. Half get the defaults."""
    return [(*MODES, *["optimised"] * 4)[zlib.crc32(source.encode()) % 8]]


def smallest(failure, seconds):
    """The same failure, in as small a program as that time finds."""
    found = [failure]

    def still_fails(source):
        try:
            again = check(source, [failure.mode])
        except Exception:  # The cut left something that the oracle cannot run.
            return False
        if again and again.kind == failure.kind and means_python(source) == means_python(failure.source):
            found.append(again)
        return found[-1] is again

    shrink(failure.source, still_fails, seconds)
    return found[-1]
