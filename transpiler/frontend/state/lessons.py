"""What tracing a kernel finds out too late to act on, and so hands to another attempt."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.ir.types import Scalar


class Site(NamedTuple):
    """Where something is made: the calls that lead there, ending with its own place in the source."""

    path: tuple[ir.Position | None, ...]
    name: str


# A variable is known from one attempt to the next by its site, and by how many were made there before it.
Widths = dict[tuple[Site, int], Scalar]


@dataclass
class Lessons:
    # The types of variables that begin as an integer literal, and are then given what an `int` cannot hold.
    widths: Widths = field(default_factory=dict)
    # Attributes and items that begin as Python numbers, and change under a run-time branch or loop.
    variables: set[tuple[Site, object]] = field(default_factory=set)
    # How many calls of `static_print` have had their say.
    printed: int = 0


class TraceAgain(BaseException):
    """Abandons an attempt. It is no `Exception`, so that the user's helpers let it pass."""
