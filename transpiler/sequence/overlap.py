"""Run each part as early as it can go, so that only those which depend on one another have a barrier between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from glisk.transpiler.compilation import Compilation
from glisk.transpiler.pauses import allow_pause
from glisk.transpiler.sequence.join import Joined, may_join
from glisk.transpiler.sequence.pieces import Part, Use


@dataclass
class _Group:
    parts: list[Part] = field(default_factory=list)
    uses: dict[int, Use] = field(default_factory=dict)

    def add(self, part: Part) -> None:
        self.parts.append(part)
        for buffer, use in part.uses:
            self.uses[buffer] = use.beside(self.uses.get(buffer, use))

    def conflicts(self, part: Part) -> list[tuple[Use, Use]]:
        uses = self.uses
        return [(uses[buffer], use) for buffer, use in part.uses if buffer in uses and use.conflicts(uses[buffer])]


def arrange(parts: Sequence[Part], compilation: Compilation) -> list[list[Joined]]:
    """Levels, each of which must wait for the one before. The steps of one level are independent."""
    levels: list[list[_Group]] = []
    for part in parts:
        allow_pause()
        blockers: list[_Group] = []
        free = len(levels)
        while free and not (blockers := [group for group in levels[free - 1] if group.conflicts(part)]):
            free -= 1
        hosts = [*(blockers if len(blockers) == 1 else ()), *(levels[free] if free < len(levels) else ())]
        host = next((each for each in hosts if may_join(each.parts, part, each.conflicts(part), compilation)), None)
        if host is None:
            if free == len(levels):
                levels.append([])
            levels[free].append(host := _Group())
        host.add(part)
    return [[Joined(tuple(group.parts)) for group in level] for level in levels]
