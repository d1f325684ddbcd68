"""What each optional pass is worth: every workload that it changes, timed with it and without, in one process.

python benchmarks/passes.py [--small] [--only a,b]
"""

import argparse
import statistics
from functools import partial

import more_workloads
import pass_workloads
import workloads
from compare import wake
from timing import seconds_a_step

import glisk as ti
from glisk.runtime import stream
from glisk.transpiler.pipeline import OPTIONAL_PASSES

WORKLOADS = workloads.ALL | more_workloads.ALL | pass_workloads.ALL


class AppliedPasses(stream.Consumer):
    def __init__(self):
        self.names = set()

    def on_command(self, command):
        if isinstance(command, stream.Launch):
            self.names |= command.code.compiled.applied


def measure(name, small, **options):
    """Milliseconds a step, and the passes that changed something."""
    ti.init(**options)
    step, _ = WORKLOADS[name](ti, small)
    with stream.followed_by(applied := AppliedPasses()):
        step()

    timed = partial(seconds_a_step, ti.sync, step)
    if not small:
        wake(ti)
    repeats = min(10, max(1, int(0.01 / timed(1))))
    return 1e3 * statistics.median(timed(repeats) for _ in range(3)), applied.names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--small", action="store_true", help="sizes for a machine without a GPU")
    parser.add_argument("--only", default=",".join(WORKLOADS))
    parser.add_argument("--passes", default=",".join(OPTIONAL_PASSES))
    args = parser.parse_args()
    print(f"{ti.device_info().name}: ms a step, then times as long without each pass")
    for name in args.only.split(","):
        base, applied = measure(name, args.small)
        settings = {"all": {"advanced_optimization": False}}
        settings |= {each: {"disabled_passes": [each]} for each in args.passes.split(",") if each in applied}
        ratios = (f"{label} {measure(name, args.small, **off)[0] / base:.2f}" for label, off in settings.items())
        print(f"{name:20}{base:9.3f}  " + ", ".join(ratios), flush=True)


if __name__ == "__main__":
    main()
