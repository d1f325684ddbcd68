"""One simulation on several GPUs, a process for each, under `mpiexec`. Without it, the same program has one rank."""

from glisk.distributed._grid import Grid
from glisk.distributed._particles import Particles
from glisk.distributed._reduce import reduce
from glisk.runtime import ranks as _ranks
from glisk.runtime.ranks import RankError

_ranks.join()

rank: int = _ranks.rank
size: int = _ranks.size

__all__ = ["Grid", "Particles", "RankError", "rank", "reduce", "size"]
