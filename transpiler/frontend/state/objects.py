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
        # The region is the one that it was changed in; None if its twin was changed instead.
        self.doubtful: dict[int, tuple[object, Region | None]] = {}
        # Assignment copies a list or a dictionary, where Python shares it. These are the copies that would be one.
        self._twins: dict[int, dict[int, object]] = {}
        self.change_count = 0

    def check(self, value: object, what: str) -> None:
        if id(value) not in self.doubtful:
            return
        _, region = self.doubtful[id(value)]
        if region is None:
            raise KernelSyntaxError(
                f"in Python, {what} would have changed under another name, but a kernel's assignment copies it\n"
                "Use one name for it, or make the copy plain, as with `list(...)`."
            )
        if region.ended:
            raise KernelSyntaxError(
                f"what {what} holds depends on a run-time branch or loop that has ended\n"
                "Give it all its items first, and assign numbers to them there."
            )

    def note_copy(self, original: object, copy: object) -> None:
        """`copy` now stands for `original`, whatever it stood for before."""
        self._twins.pop(id(copy), {}).pop(id(copy), None)
        if id(copy) in self.doubtful and self.doubtful[id(copy)][1] is None:
            del self.doubtful[id(copy)]
        twins = self._twins[id(copy)] = self._twins.setdefault(id(original), {id(original): original})
        twins[id(copy)] = copy

    def note_change(self, container: object) -> None:
        """Its twins have missed the change."""
        for key, twin in self._twins.get(id(container), {}).items():
            del self._twins[key]
            if twin is not container:
                self.doubtful[key] = twin, None
