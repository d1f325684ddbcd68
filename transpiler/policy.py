"""How to schedule for a kind of device: which passes pay there, and from what size."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """The defaults were tuned on an NVIDIA H100."""

    # The scheduling passes that are not worth running.
    skipped: frozenset[str] = frozenset()
    group_size: int = 256
    # The most shared memory that the passes may take, if that is less than the device has.
    shared_bytes: int | None = None
    # Whether a group adds up its threads' partial results, across barriers, before one atomic.
    reduces_in_groups: bool = True
    # Whether a group that takes several turns keeps to one stretch of the loop, instead of striding over all of it.
    keeps_to_a_stretch: bool = False
    # Whether one thread may run a whole loop that needs atomics which the device lacks.
    may_run_serially: bool = False
    # Whether `contract` and `extremes` run.
    spells_out_floats: bool = True
    # A vector or matrix with more components is computed in loops. A thread has at most 255 registers.
    largest_unrolled_tensor: int = 256
    # For a driver that is slow over long shaders: the accesses to memory from which a task's repeated statements are
    # rolled into loops, and from which it is refused.
    most_unrolled_work: int | None = None
    most_accesses: int | None = None

    # tile, split: an inner loop is worth barriers from this many iterations, and a lane from this many.
    fewest_swept_trips: int = 128
    fewest_trips_a_lane: int = 8
    # split: costs a large loop little, and fills the device with a small one.
    unsized_lanes: int = 8
    # split: enough for lanes that walk along a row together to read whole cache lines.
    row_lanes: int = 32

    # privatise: room for an array whose size is known only at launch; a larger one is updated in place.
    unsized_private_bytes: int = 8192
    # privatise: clearing and flushing the copies must be small change beside the updates.
    updates_per_private_element: int = 64

    # merge: runs of up to 2**rounds lanes become one atomic. Each round costs a shuffle for every scalar scattered.
    merge_rounds: int = 2
    # merge: finding the runs costs about as much as this many atomics.
    fewest_merged_scalars: int = 4
    # transpose: beyond this, the extra statements cost the driver most of a second to compile.
    most_transposed_words: int = 64

    # batch: it multiplies the code, and the registers that hold what was fetched.
    longest_batched: int = 400
    most_fetched_scalars: int = 8
    # vectorise: a longer body is bound by its arithmetic, and would only take four times as long to compile.
    longest_vectorised: int = 64

    coarse_group_size: int = 512
    longest_coarsened: int = 120
    # coarsen: a thread that loads more keeps the bus busy already. On a grid, neighbours share their loads.
    few_loaded_scalars: int = 4
    few_loaded_scalars_on_a_grid: int = 10
    # shape: rows by columns, as loops of uneven length want the cells of a warp close together.
    block: tuple[int, int] = (16, 8)
    # shape: for a few long iterations, which then spread over more of the device.
    small_group_size: int = 32

    # tables: what the constant cache holds; and the threads, and scalars a trip, that make up for binding them.
    table_bytes: int = 4096
    fewest_table_threads: int = 16384
    fewest_table_scalars: int = 8

    # join, chain, stencil: the nodes of one shader, which bounds the time that it takes to compile.
    longest_woven: int = 2500
    # Few enough that loops of any length are made of the same shaders.
    most_joined: int = 16
    most_chained: int = 32
    # chain: iterations times nodes that one group gets through in about the time of a dispatch.
    most_chained_work: int = 100_000
    # stencil: in a longer body or a larger grid, the halo costs more than the dispatches that it saves.
    longest_stencil: int = 150
    largest_stencil: int = 1_200_000
    # rename: the bytes of the largest array that may have a spare.
    largest_spare: int = 4 << 20


# The passes over a run of dispatches.
SEQUENCE_PASSES = ("drop", "stencil", "rename", "join", "chain", "overlap")


GPU = Policy()

# The other passes are tuned to a device, and most repeat the user's code, which would make an export hard to read.
# The sizes are all that WebGPU guarantees, and Vulkan's shared memory.
PORTABLE = Policy(
    skipped=frozenset({"split", "merge", "transpose", "batch", "vectorise", "coarsen", "shape", *SEQUENCE_PASSES}),
    group_size=256,
    shared_bytes=16384,
    spells_out_floats=False,
)

# On a CPU, barriers are dear, the caches make tiling pointless, and a new shader stalls the launch that first uses it.
# One thread is slow there, but not absurd.
SOFTWARE = Policy(
    skipped=PORTABLE.skipped | {"tile", "privatise"},
    reduces_in_groups=False,
    keeps_to_a_stretch=True,
    may_run_serially=True,
    spells_out_floats=False,
    largest_unrolled_tensor=100,
    most_unrolled_work=320,
    most_accesses=2000,
)
