"""What structs and arrays of them share: attributes whose names the user chose, and links to an array's element."""

from __future__ import annotations

import sys
from typing import Protocol

from glisk.transpiler.frontend.values.kinds import Computed, PythonValue

_GLISK = ("glisk.transpiler.", "glisk.runtime.")


class HasMembers:
    """A member may have any name, even that of a method here. The user's code gets the member, and Glisk's its own."""

    def _users_attribute(self, name: str) -> Computed:
        """The member, or `NotImplemented` if the user gave nothing this name."""
        raise NotImplementedError

    def __getattribute__(self, name: str) -> Computed:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(_GLISK):
            found = type(self)._users_attribute(self, name)
            if found is not NotImplemented:
                return found
        return object.__getattribute__(self, name)


class Link(Protocol):
    """An array's element, which a vector, a matrix or a struct stands for in Python scope."""

    # A value that is good only for its shape and type.
    form: PythonValue

    def read(self) -> Computed:
        """A copy of what it holds now."""

    def read_part(self, part: PythonValue) -> Computed: ...

    def write_part(self, part: PythonValue, value: PythonValue) -> None: ...

    def moved(self) -> Computed:
        """The copy to assign to another element."""
