"""The settings that change what a kernel compiles to."""

from dataclasses import dataclass

from glisk.transpiler.ir.types import Scalar, f32, i32


@dataclass(frozen=True)
class Options:
    default_fp: Scalar = f32
    default_ip: Scalar = i32
    fast_math: bool = True
    debug: bool = False
    # Check indices and divisors.
    check_out_of_bound: bool = True
    # A bad read is an error too. `debug` implies it.
    refuses_bad_reads: bool = False
    # Making a NaN is an error.
    check_nan: bool = False
    # A call waits to raise its kernel's errors. Each of the two above implies it.
    raises_at_once: bool = False
    advanced_optimization: bool = True
    cache_loop_invariant_global_vars: bool = True
    # Run every parallel loop in order, in one thread.
    serial: bool = False
    # Names from `pipeline.OPTIONAL_PASSES`.
    disabled_passes: frozenset[str] = frozenset()
    # Run the verifier after every pass.
    verify: bool = False

    def enables(self, name: str) -> bool:
        """Whether the optional pass of this name runs."""
        if name == "cache" and (self.serial or not self.cache_loop_invariant_global_vars):  # it reorders sums
            return False
        return self.advanced_optimization and name not in self.disabled_passes
