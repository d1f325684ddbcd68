"""The parts of the kernel language that are written in the kernel language."""

from glisk.transpiler.library.linalg import eig, polar_decompose, solve, svd, sym_eig
from glisk.transpiler.library.sampling import randn

__all__ = ["eig", "polar_decompose", "randn", "solve", "svd", "sym_eig"]
