"""All that the transpiler knows about where a shader will run."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from glisk.transpiler import policy
from glisk.transpiler.policy import Policy


@dataclass(frozen=True)
class Language:
    """A shading language, as far as the passes care. Its spellings are in `emit/targets`."""

    name: str
    suffix: str
    has_float64: bool = True
    has_int64_atomics: bool = True
    # Whether `-m` and `m / x` take a matrix whole.
    negates_matrices: bool = True
    # Whether an integer division by zero gives some number, instead of making the whole program undefined.
    survives_zero_divisor: bool = True
    # Whether signed integers wrap, instead of making the whole program undefined when they overflow.
    wraps_signed: bool = True
    # Whether its compiler may simplify floats as if they were real numbers, wherever it is not told otherwise.
    simplifies_floats: bool = True
    # Whether it can be told otherwise, by marking a variable `precise`.
    has_precise: bool = True
    # Whether it refuses a barrier unless it can prove that a group's threads all reach it.
    proves_barriers: bool = False


GLSL = Language("glsl", ".comp")
VULKAN = Language("vulkan", ".comp")
METAL = Language(
    "metal",
    ".metal",
    has_float64=False,
    has_int64_atomics=False,
    negates_matrices=False,
    survives_zero_divisor=False,
    wraps_signed=False,
    simplifies_floats=False,
    has_precise=False,
)
WGSL = Language("wgsl", ".wgsl", negates_matrices=False, has_precise=False, proves_barriers=True)
LANGUAGES = {language.name: language for language in (GLSL, VULKAN, METAL, WGSL)}


@dataclass(frozen=True)
class Capabilities:
    """A device's limits and features. The defaults hold on any desktop GPU, so exports use them."""

    max_buffers: int = 8
    max_buffer_bytes: int = 1 << 27
    max_groups: int = 65535
    max_group_size: int = 1024
    shared_bytes: int = 32768
    # Of one dispatch's scalars. More travel in a buffer.
    max_scalar_bytes: int = 2048
    int64: bool = True
    float64: bool = True
    int64_atomics: bool = False
    # A native f32 atomic add, in buffers and in shared memory.
    float_atomics: bool = False
    # Lanes that can shuffle, vote and reduce together; 0 without such operations.
    subgroup_size: int = 0
    # How many threads it takes to keep the device busy.
    resident_threads: int = 65536
    # Shaders run on the CPU.
    software: bool = False
    # The driver silently abandons a thread's loops after this many iterations; 0 if it never does.
    loop_limit: int = 0
    # The longest side of a texture that the device will filter, for one, two and three axes.
    max_texture: tuple[int, ...] = (0, 0, 0)
    # How many arrays a shader can read from constant memory.
    max_tables: int = 0


class Fault(enum.Flag):
    """What a driver's GLSL compiler gets wrong, and so a shader must avoid. docs/accuracy.md has the details."""

    NONE = 0
    CONSTANT_INDICES = enum.auto()
    DECIMAL_DOUBLES = enum.auto()
    NEGATED_CONVERSIONS = enum.auto()
    ROUGH_DIVISION = enum.auto()
    WIDE_LOCAL_ARRAYS = enum.auto()
    STORE_BEFORE_ATOMIC = enum.auto()
    SIGN_EXTENSION = enum.auto()
    READONLY_COPIES = enum.auto()
    FOLDED_COMPARISONS = enum.auto()
    UNSTEADY_ROUNDING = enum.auto()
    BARE_BARRIERS = enum.auto()
    CHOICES_IN_ATOMICS = enum.auto()
    LONG_SHIFTS = enum.auto()

    NVIDIA = (
        CONSTANT_INDICES
        | DECIMAL_DOUBLES
        | NEGATED_CONVERSIONS
        | ROUGH_DIVISION
        | WIDE_LOCAL_ARRAYS
        | CHOICES_IN_ATOMICS
        | LONG_SHIFTS
    )
    MESA = STORE_BEFORE_ATOMIC | READONLY_COPIES | FOLDED_COMPARISONS | UNSTEADY_ROUNDING | BARE_BARRIERS
    OLD_MESA = MESA | SIGN_EXTENSION
    # A GPU that has not been met may have any of these.
    ANY_GPU = NVIDIA | READONLY_COPIES | FOLDED_COMPARISONS | UNSTEADY_ROUNDING | BARE_BARRIERS


@dataclass(frozen=True)
class Target:
    language: Language
    capabilities: Capabilities
    policy: Policy = policy.GPU
    faults: Fault = Fault.NONE

    def having(self, **capabilities: object) -> Target:
        """The same, but for these capabilities."""
        return replace(self, capabilities=replace(self.capabilities, **capabilities))  # type: ignore[arg-type]

    def as_gpu(self) -> Target:
        """The same features, scheduled and spelt for a GPU, even if this is a software driver."""
        if not self.capabilities.software:
            return self
        return replace(self.having(software=False), policy=policy.GPU, faults=self.faults | Fault.NVIDIA)


# All that Vulkan guarantees.
_PUSH_CONSTANT_BYTES = 128
# What a browser gives a page that asks for nothing more.
_BROWSER = Capabilities(max_group_size=256, shared_bytes=16384, max_scalar_bytes=16384, int64=False, float64=False)
# Of a group's shared memory, what the passes leave for WGSL's own use: its votes, and each array's padding.
WGSL_SHARED_RESERVE = 128


def portable(language: Language) -> Target:
    """No device in particular. Only a kernel that cannot do without them gets 64-bit types or atomics."""
    if language is WGSL:
        room = _BROWSER.shared_bytes - WGSL_SHARED_RESERVE
        return Target(WGSL, _BROWSER, replace(policy.PORTABLE, shared_bytes=room), Fault.ROUGH_DIVISION)
    capabilities = Capabilities(float64=language.has_float64, int64_atomics=language.has_int64_atomics)
    if language is VULKAN:
        capabilities = replace(capabilities, max_scalar_bytes=_PUSH_CONSTANT_BYTES)
    return Target(language, capabilities, policy.PORTABLE, Fault.NONE if language is METAL else Fault.ANY_GPU)
