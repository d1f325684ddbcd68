"""What every pass is told."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from glisk.transpiler import ir
from glisk.transpiler.analysis.assumptions import Assumptions
from glisk.transpiler.options import Options
from glisk.transpiler.policy import Policy
from glisk.transpiler.reports import Reports
from glisk.transpiler.target import GLSL, Capabilities, Target


@dataclass
class Compilation:
    """One kernel's trip through the passes."""

    options: Options
    target: Target
    assumptions: Assumptions = field(default_factory=Assumptions)
    # Code for every thread of every task to begin with, which may `Exit`.
    gate: ir.Block = ()
    constant_names: Mapping[ir.Const, ir.ConstantName] = field(default_factory=dict)
    # As `ir.Kernel.is_derived`.
    is_derived: bool = False
    # The optional passes that have changed something.
    applied: set[str] = field(default_factory=set)
    # The tasks that `simplify` has nothing left to do to.
    simplified: set[ir.Task] = field(default_factory=set)
    # The names of the tasks whose finished shaders turned out to need the probe for a driver's loop limit.
    probed: set[str] = field(default_factory=set)
    # How to read what the tasks print or raise, once that has been lowered.
    reports: Reports | None = None
    # For a task woven from those of several kernels: their logs, which have been laid out already.
    logs: Mapping[int, Reports] | None = None
    # Whether the kernel as written draws random numbers.
    seeded: bool = False

    @property
    def fast_math(self) -> bool:
        return self.options.fast_math

    @property
    def capabilities(self) -> Capabilities:
        return self.target.capabilities

    @property
    def policy(self) -> Policy:
        return self.target.policy

    @property
    def spells_out_floats(self) -> bool:
        """Whether arithmetic may be made quicker and more repeatable, at the price of a shader that reads less well."""
        return self.fast_math and self.policy.spells_out_floats and self.target.language is GLSL

    @property
    def shared_room(self) -> int:
        """The bytes of shared memory that a task keeps to, unless the user's own arrays take more."""
        return self.policy.shared_bytes or self.capabilities.shared_bytes

    def enables(self, switch: str) -> bool:
        return self.options.enables(switch) and switch not in self.policy.skipped
