"""Checks many random kernels against plain Python: python -m tests.differential --count 10000 --workers 16"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import pytest
from tqdm import tqdm

import glisk as ti
from tests.differential import harness
from tests.differential.faults import FAULTS, planted
from tests.differential.programs import sample
from tests.differential.values import Undefined
from tests.metal import use_metal
from tests.wgsl import use_wgpu

BATCH = 25
HANG_SECONDS = 120
_shrunk = Counter()


def prepare(fault):
    faulthandler.enable()
    if fault:
        planted(fault).start()


def run_batch(options, number, deadline):
    outcomes, fired = Counter(), Counter()
    # If the driver takes the process down, this file says which program did it.
    running = options.out / f"running-{os.getpid()}.py"
    count = min(BATCH, options.count - number * BATCH)
    for at, source in enumerate(
        sample(count, f"{options.seed}/{number}", options.shape) if time.time() < deadline else []
    ):
        running.write_text(source)
        faulthandler.dump_traceback_later(HANG_SECONDS + options.shrink, exit=True)
        passes = set()
        try:
            failure = harness.check(source, harness.one_mode(source) if options.once else options.modes, passes)
        except Undefined as reason:
            outcomes[f"set aside: {reason}"] += 1
            continue
        fired.update(passes)
        outcomes[f"FAILED {failure.mode}: {failure.kind}" if failure else "agreed"] += 1
        if failure:
            # One fault often fails many programs: shrink only its first few.
            _shrunk[failure.kind] += 1
            failure = harness.smallest(failure, options.shrink * (_shrunk[failure.kind] <= options.shrink_first))
            (options.out / f"failure-{options.seed}-{number * BATCH + at}.py").write_text(str(failure))
    faulthandler.cancel_dump_traceback_later()
    running.unlink(missing_ok=True)
    return outcomes, fired


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("programs", nargs="*", type=Path, help="saved programs to check and shrink, not random ones")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--modes", nargs="+", choices=harness.MODES, default=harness.MODES)
    parser.add_argument("--once", action="store_true", help="run each program in just one mode, which it picks")
    parser.add_argument("--shape", help="draw only this: a loop shape in programs.py, or everyday")
    parser.add_argument("--metal", action="store_true", help="run on Metal (through clang, except on a Mac)")
    parser.add_argument("--wgpu", action="store_true", help="run on the wgpu device")
    parser.add_argument("--plant", choices=FAULTS, help="break a pass, to see how often that is caught")
    parser.add_argument("--out", type=Path, default=Path("build/differential"), help="where failures are saved")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no more programs after this long")
    parser.add_argument("--shrink", type=float, default=20, metavar="SECONDS", help="time to shrink one failure")
    parser.add_argument("--shrink-first", type=int, default=2, metavar="N", help="failures of a kind to shrink")
    return parser.parse_args()


def replay(options):
    prepare(options.plant)
    failures = [harness.check(path.read_text(), options.modes) for path in options.programs]
    for path, failure in zip(options.programs, failures, strict=True):
        print(f"# {path}", harness.smallest(failure, options.shrink) if failure else "# agreed", sep="\n")
    return any(failures)


def explore(options):
    # Workers cannot import a package's __main__ by that name.
    from tests.differential.__main__ import prepare, run_batch

    options.out.mkdir(parents=True, exist_ok=True)
    outcomes, fired, start = Counter(), Counter(), time.time()
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn"), prepare, [options.plant]) as pool:
        numbers = range(-(-options.count // BATCH))
        batches = [pool.submit(run_batch, options, number, start + options.seconds) for number in numbers]
        for batch in tqdm(as_completed(batches), total=len(batches), unit_scale=BATCH, disable=None):
            if error := batch.exception():
                outcomes[f"FAILED batches, see {options.out}/running-*.py: {error!r}"] += 1
            else:
                outcomes.update(batch.result()[0])
                fired.update(batch.result()[1])
    print(f"Programs, on {ti.device_info().name} in {time.time() - start:.0f} s:")
    print(*(f"{count:7} {outcome}" for outcome, count in outcomes.most_common()), sep="\n")
    print("Programs that each pass changed, or in which something else happened:")
    print(*(f"{count:7} {name}" for name, count in fired.most_common()), sep="\n")
    return any(outcome.startswith("FAILED") for outcome in outcomes)


if __name__ == "__main__":
    chosen = parse_options()
    # Shaders that run once would only push the useful ones out of the drivers' caches.
    os.environ.update(MESA_SHADER_CACHE_DISABLE="true", __GL_SHADER_DISK_CACHE="0")
    if chosen.metal:
        use_metal(pytest.MonkeyPatch())
    if chosen.wgpu:
        use_wgpu(pytest.MonkeyPatch())
    sys.exit(replay(chosen) if chosen.programs else explore(chosen))
