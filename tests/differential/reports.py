"""Judges a program's errors and warnings by the oracle's mishaps. One too many is as wrong as one too few."""

from dataclasses import dataclass, field

import glisk as ti


@dataclass
class Heard:
    """What one call reported."""

    debug: bool
    error: Exception | None = None
    waited: bool = False  # Whether the call itself returned.
    warnings: list = field(default_factory=list)  # Their lines.

    @property
    def refused(self):
        return isinstance(self.error, ti.CompilationError)

    @property
    def events(self):
        return ["(refused)" if self.refused else "(raised)"] * bool(self.error) + ["(warned)"] * bool(self.warnings)


def _errors(due, heard):
    lines = due.writes | due.divisions | (due.reads if heard.debug or heard.refused else set())
    error = heard.error
    if error is None:
        if lines:
            yield "missing error", f"for one of lines {sorted(lines)}"
    elif heard.debug and heard.waited:
        yield "late error", str(error)
    # What a division by zero gives is not defined, so neither is what goes wrong next.
    elif not due.divisions and not (isinstance(error, IndexError) and error.position.line in lines):
        yield "spurious error", str(error)


def mistakes(dues, heards):
    """Each kind of mistake, with its details. A line is warned of once, whichever call gets there first."""
    warned = []
    for due, heard in zip(dues, heards, strict=True):
        yield from _errors(due, heard)
        if due.divisions or heard.refused:
            return
        allowed = set() if heard.debug else (due.reads | due.writes) - set(warned)
        warned += heard.warnings
        if not allowed.issuperset(heard.warnings) or len(set(warned)) < len(warned):
            yield "spurious warning", f"lines {heard.warnings}, of which only {sorted(allowed)} may be"
        elif not heard.debug and (due.sole_reads - set(warned) or (due.reads and not warned and not due.writes)):
            yield "missing warning", f"lines {warned}, for bad reads at {sorted(due.reads)}"
