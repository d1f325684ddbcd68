"""IPython's `%autoreload`, which updates old functions and classes in place, and here learns to update ours."""

from __future__ import annotations

import ast
import sys
import textwrap
from collections.abc import Iterator
from typing import Any


def enlist(kind: type) -> None:
    """Call as each of the kind is made: a module that is reloading makes them just before the old ones are updated."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if rules is not None and all(update is not _update for _, update in rules):
        rules.append((lambda old, new: isinstance(old, kind) and type(old) is type(new), _update))


def _update(old: Any, new: Any) -> None:
    if old is not new:
        old._follow(new)


def patches(tree: Any) -> Iterator[str]:
    """The texts that it compiles when it updates one function alone. They claim to be the module's file."""
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.FunctionDef):
            yield (text := ast.unparse(node))
            yield "class __autoreload_class__:\n" + textwrap.indent(text, "    ")
