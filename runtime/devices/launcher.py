"""What `mpiexec` or `srun` has told this process about its place in a job. Asking does not start MPI."""

import os
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

# In each, the variables of MPICH and Intel MPI, of Open MPI, and of Slurm.
_SIZE = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_RANK_ON_MACHINE = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


def size() -> int:
    return _first(_SIZE, 1)


def rank() -> int:
    return _first(_RANK, 0) if size() > 1 else 0


def own_turn(gpus: Sequence[T]) -> T:
    """This rank's GPU. A machine's ranks take them in turn."""
    return gpus[_first(_RANK_ON_MACHINE, 0) % len(gpus) if size() > 1 else 0]


def _first(names: Sequence[str], default: int) -> int:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), default)
