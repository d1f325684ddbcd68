"""Compiles a run of dispatches into a function that gives fewer. Until it is done, it keeps no array alive."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from glisk.runtime.devices.base import Alongside, Buffer, Device, Dispatch, Program, Site, Span
from glisk.runtime.turns import Turns
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.options import Options
from glisk.transpiler.sequence import pieces
from glisk.transpiler.sequence.pieces import Part, Piece
from glisk.transpiler.sequence.planning import Woven, plan, weave
from glisk.transpiler.sequence.steps import Step

_MOST_KEPT = 256


class _Shader(NamedTuple):
    woven: Woven
    # None until the driver is done.
    program: Callable[[], Program | None]


class Replacer:
    def __init__(self, device: Device, options: Options, turns: Turns) -> None:
        self._device, self._options, self._turns = device, options, turns
        self._pieces: dict[Hashable, Piece] = {}
        # None for what has failed to compile.
        self._shaders: dict[Hashable, _Shader | None] = {}
        # What a spare holds matters only within one run, so all runs share it.
        self._spares: WeakKeyDictionary[Buffer, Buffer] = WeakKeyDictionary()

    def compile(
        self, sites: Sequence[ref[Site]], scalars: Sequence[Sequence[int | float]], applied: set[str]
    ) -> Generator[bool | None, None, Callable[[Sequence[Dispatch]], Sequence[Dispatch]] | None]:
        """Adds to `applied` the passes that took part."""
        # Each buffer's number and size.
        buffers: dict[ref[Buffer], tuple[int, int]] = {}
        parts, guards = [], []
        for number, (site, values) in enumerate(zip(sites, scalars, strict=True)):
            yield None
            if (found := self._describe(site(), values, buffers)) is None:
                return None
            parts.append(Part(number, *found[:2]))
            guards += [f"run[{number}][2][{place}] != {value}" for place, value in found[2].items()]
        parts = _with_fills_as_tasks(parts, scalars)
        compilation = Compilation(self._options, self._device.target)
        sizes = [size for _, size in buffers.values()]
        levels = yield from self._turns.run(partial(plan, parts, sizes, compilation))
        steps, shaders = [step for level in levels for step in level], {}
        for step in steps:
            if len(step.parts) > 1:
                shaders[id(step)] = yield from self._shader(step)
        if not compilation.applied or None in shaders.values():
            return None
        while not all(shader.program() for shader in shaders.values() if shader):
            yield True
        alive = [living for each in sites if (living := each()) is not None]
        if len(alive) < len(sites):
            return None
        writer = _Writer(alive, [each() for each in buffers], self._spare)
        dispatches = [writer.dispatch(x, k > 0, shaders.get(id(x))) for level in levels for k, x in enumerate(level)]
        applied |= compilation.applied
        text = f"lambda run: run if {' or '.join(guards) or False} else [{', '.join(dispatches)}]"
        return eval(text, writer.scope)  # type: ignore[no-any-return]

    def _describe(
        self, site: Site | None, scalars: Sequence[int | float], buffers: dict[ref[Buffer], tuple[int, int]]
    ) -> tuple[Piece, tuple[int, ...], dict[int, int]] | None:
        """A dispatch's piece and buffers, and the scalars that the piece takes for constants."""
        if site is None:
            return None
        numbers = tuple(buffers.setdefault(ref(span.buffer), (len(buffers), span.buffer.size))[0] for span in site)
        if (task := site.task) is None:
            return pieces.FILL, numbers, {}
        if task.source is None or len(set(numbers)) < len(numbers) or any(x.size < x.buffer.size for x in site):
            return pieces.opaque(task), numbers, {}
        fixed = {place: int(scalars[place]) for place in pieces.sizing_scalars(task.source, task.params)}
        if (piece := self._pieces.get(key := (task.source, *fixed.values()))) is None:
            piece = pieces.piece_of(task, site.reports, fixed, self._options.fast_math)
            if piece.task:  # A kernel that is called with its fields swapped is compiled again, to the same shader.
                piece = next((each for each in self._pieces.values() if each.meaning == piece.meaning), piece)
            _keep(self._pieces, key, piece)
        return piece, numbers, fixed if piece.task else {}

    def _shader(self, step: Step) -> Generator[None, None, _Shader | None]:
        if (key := step.pattern) not in self._shaders:
            _keep(self._shaders, key, None)
            woven = yield from self._turns.run(partial(weave, step, self._options, self._device.target))
            yield
            self._shaders[key] = _Shader(woven, self._device.compile_later(woven.task.shader))
        return self._shaders[key]

    def _spare(self, buffer: Buffer) -> Buffer:
        return self._spares.get(buffer) or self._spares.setdefault(buffer, self._device.allocate(buffer.size))


class _Writer:
    """Spells the dispatches of a replacement, in terms of those of `run`. The text is only names and numbers.

    Items 0 to 3 of a dispatch are its program, spans, scalars and groups.
    """

    def __init__(self, sites: Sequence[Site], buffers: Sequence[Any], spare: Callable[[Buffer], Buffer]) -> None:
        self._sites, self._buffers, self._spare = sites, buffers, spare
        # A device skips binding a span that it has just bound.
        self._spans = {(span.buffer, span.offset, span.size): span for site in sites for span in site}
        self.scope: dict[str, Any] = {}

    def dispatch(self, step: Step, is_alongside: bool, shader: _Shader | None) -> str:
        kind = Alongside if is_alongside else list
        if shader is None:
            ((number, _, buffers),) = step.parts
            spans = self._name(kind(map(self._span, buffers, self._sites[number])))
            return f"(run[{number}][0], {spans}, run[{number}][2], run[{number}][3])"
        (task, sources), slots = shader.woven, step.buffers
        spans = self._name(kind(self._span(slots[binding.arrays[0].slot or 0]) for binding in task.bindings))
        scalars = (x if isinstance(x, int) else f"run[{step.parts[x[0]].number}][2][{x[1]}]" for x in sources)
        return f"({self._name(shader.program())}, {spans}, ({''.join(f'{x}, ' for x in scalars)}), {task.groups})"

    def _span(self, number: int, like: Span | None = None) -> Span:
        buffer = self._buffers[number] if number >= 0 else self._spare(self._buffers[~number])
        where = (buffer, like.offset, like.size) if like else (buffer, 0, buffer.size)
        return self._spans.setdefault(where, Span(*where))

    def _name(self, value: object) -> str:
        self.scope[name := f"c{len(self.scope)}"] = value
        return name


def _with_fills_as_tasks(parts: list[Part], scalars: Sequence[Sequence[int | float]]) -> list[Part]:
    """A fill knows only bytes, but the other parts may tell what they hold."""
    tasks = [part for part in parts if part.piece.task]
    arrays = {buffer: array for part in tasks for buffer, array in zip(part.buffers, part.piece.arrays, strict=True)}
    for number, piece, buffers in parts:
        if piece is pieces.FILL and buffers[0] in arrays:
            parts[number] = Part(number, pieces.filling(arrays[buffers[0]], 4 * int(scalars[number][0])), buffers)
    return parts


def _keep(cache: dict[Hashable, Any], key: Hashable, value: object) -> None:
    if len(cache) >= _MOST_KEPT:
        del cache[next(iter(cache))]
    cache[key] = value
