"""Which Python objects a kernel has made, and which of them can no longer be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.state.lessons import Site


@dataclass(eq=False)
class Region:
    """The body of a run-time branch or loop. What is computed in it cannot be used once it has ended."""

    depth: int
    block: ir.Block = ()
    ended: bool = False


class Origin(NamedTuple):
    # Kept alive, so that nothing else gets its id.
    made: object
    region: Region
    loop_depth: int
    site: Site | None


class Objects:
    def __init__(self) -> None:
        # By id. An object that is not here was there before the kernel, and outlives it.
        self.origins: dict[int, Origin] = {}
        # Python changes an object while compiling, whether or not the branch around the change will run.
        self.doubtful: dict[int, tuple[object, Region]] = {}
        self.change_count = 0

    def check(self, value: object, what: str) -> None:
        if id(value) in self.doubtful and self.doubtful[id(value)][1].ended:
            raise KernelSyntaxError(
                f"what {what} holds depends on a run-time branch or loop that has ended\n"
                "Give it all its items first, and assign numbers to them there."
            )
