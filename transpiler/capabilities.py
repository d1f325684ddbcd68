"""All that the transpiler knows about a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    """A device's limits and features. The defaults hold on any desktop GPU, so exports use them."""

    max_buffers: int = 8
    max_buffer_bytes: int = 1 << 27
    max_groups: int = 65535
    max_group_size: int = 1024
    shared_bytes: int = 32768
    int64: bool = True
    float64: bool = True
    int64_atomics: bool = False
    # A native f32 atomic add, in buffers and in shared memory.
    float_atomics: bool = False
    # Lanes that can shuffle, vote and reduce together; 0 without such operations.
    subgroup_size: int = 0
    # How many threads it takes to keep the device busy.
    resident_threads: int = 65536
    # Shaders run on the CPU, where barriers are dear and the caches make tiling pointless.
    software: bool = False
    # The driver is known to compile `readonly` buffers correctly in every shader.
    trusts_readonly: bool = False
    # The driver silently abandons a thread's loops after this many iterations; 0 if it never does.
    loop_limit: int = 0

    @property
    def is_portable(self) -> bool:
        """Whether these are the defaults, which stand for no device in particular."""
        return self == Capabilities()
