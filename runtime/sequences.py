"""Runs of dispatches that keep coming back, and the shorter runs that replace them.

A replacement is compiled a little at a time, between launches, while the run goes on being issued as it is.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Hashable, Sequence
from itertools import groupby
from operator import itemgetter
from threading import Lock
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from glisk.runtime.devices.base import Alongside, Buffer, Device, Dispatch, Program, Site, Span
from glisk.transpiler.errors import GliskError
from glisk.transpiler.options import Options

if TYPE_CHECKING:
    from glisk.transpiler.sequence.pieces import Piece
    from glisk.transpiler.sequence.planning import Woven
    from glisk.transpiler.sequence.steps import Step

# A run is worth compiling once it has come this often, with this many dispatches in all.
FEWEST_SIGHTINGS, FEWEST_DISPATCHES = 3, 64
# Compiling goes on for about this long at a time, and then waits as long as it took.
SLICE_SECONDS = 2e-3
_LONGEST_RUN = 128
# Of each kind of thing that is remembered.
_MOST_KEPT = 256

Run = Sequence[Dispatch]
# The identities of a run's sites.
Key = tuple[int, ...]
Job = Generator[bool | None, None, None]

_spans_of = itemgetter(1)


class _Sighting(NamedTuple):
    """A dispatch, less all that would keep its arrays alive."""

    site: ref[Site]
    scalars: Sequence[int | float]


class Sequences:
    def __init__(self, device: Device, options: Options) -> None:
        self._device, self._options = device, options
        self._seen: dict[Key, tuple[ref[Site], int]] = {}
        # With the weak references that remove it when one of its sites goes.
        self._replacements: dict[Key, tuple[Callable[[Run], Run], object]] = {}
        self._wanted: deque[tuple[Key, list[_Sighting]]] = deque(maxlen=_MOST_KEPT)
        self._job: Job | None = None
        self._working, self._rested = Lock(), 0.0
        self._pieces: dict[Hashable, Piece] = {}
        self._shaders: dict[Hashable, tuple[Woven, Program] | None] = {}
        self._spares: WeakKeyDictionary[Buffer, Buffer] = WeakKeyDictionary()
        # The passes that have changed some run.
        self.applied: set[str] = set()

    def replace(self, commands: list[Any]) -> Run:
        """Commands that do what these do. Any that is not from a `Site` stays where it is."""
        if known := self._replacements.get(tuple(map(id, map(_spans_of, commands)))):
            return known[0](commands)
        replaced: list[Dispatch] = []
        for kind, group in groupby(commands, lambda command: type(command[1])):
            run = list(group)
            for start in range(0, len(run), _LONGEST_RUN):
                part = run[start : start + _LONGEST_RUN]
                replaced += self._replace_run(part) if kind is Site and len(part) > 1 else part
        return replaced

    def _replace_run(self, run: list[Any]) -> Run:
        key = tuple(map(id, map(_spans_of, run)))
        if known := self._replacements.get(key):
            return known[0](run)
        if len(self._seen) > _MOST_KEPT:
            self._seen.clear()
        # A site that is made for one launch often has the address of the last such.
        first, count = self._seen.get(key, (None, 0))
        count = count + 1 if first and first() is run[0][1] else 1
        self._seen[key] = ref(run[0][1]), count
        if count >= FEWEST_SIGHTINGS and count * len(run) >= FEWEST_DISPATCHES:
            self._adopt(key, [dispatch[1] for dispatch in run], _as_it_is)
            self._wanted.append((key, [_Sighting(ref(dispatch[1]), dispatch[2]) for dispatch in run]))
        return run

    def _adopt(self, key: Key, sites: Sequence[Site], replacement: Callable[[Run], Run]) -> None:
        replacements = self._replacements
        if len(replacements) > _MOST_KEPT:
            replacements.clear()
        replacements[key] = replacement, [ref(site, lambda _: replacements.pop(key, None)) for site in sites]

    @property
    def is_busy(self) -> bool:
        return bool(self._job or self._wanted)

    def work(self) -> None:
        """Go on compiling, if there is something to compile, and the program has had its share of the time."""
        if not self.is_busy or (start := perf_counter()) < self._rested or self._working.locked():
            return
        with self._working:
            try:
                while self._advance() and perf_counter() < start + SLICE_SECONDS:
                    pass
            finally:
                self._rested = 2 * perf_counter() - start

    def _advance(self) -> bool:
        """Whether there is more to do at once."""
        job, self._job = self._job, None
        if job is None and not self._wanted:
            return False
        job = job or self._compile(*self._wanted.popleft())
        try:
            is_waiting = next(job)
        except (StopIteration, GliskError) as e:
            if not isinstance(e, StopIteration):
                print("ABANDONED", e)
            return True
        except Exception:
            if self._options.verify:
                raise
            return True  # The run works as it is, so a fault in replacing it need not stop the program.
        self._job = job
        return not is_waiting

    def _compile(self, key: Key, sightings: list[_Sighting]) -> Job:
        from glisk.transpiler.compilation import Compilation
        from glisk.transpiler.sequence.pieces import Part
        from glisk.transpiler.sequence.planning import plan

        # By a weak reference to it, each buffer's number and size.
        buffers: dict[ref[Buffer], tuple[int, int]] = {}
        parts, guards = [], []
        for number, sighting in enumerate(sightings):
            yield None
            if (found := self._describe(sighting, buffers)) is None:
                return
            parts.append(Part(number, *found[:2]))
            guards += [f"run[{number}][2][{place}] != {value}" for place, value in found[2].items()]
        compilation = Compilation(self._options, self._device.target)
        levels = yield from plan(parts, [size for _, size in buffers.values()], compilation)
        if not compilation.applied:
            return
        steps = [(step, bool(place)) for level in levels for place, step in enumerate(level)]
        shaders = []
        for step, _ in steps:
            shaders.append((yield from self._shader(step)) if len(step.parts) > 1 else None)
        sites = [site for each in sightings if (site := each.site()) is not None]
        if len(sites) == len(sightings):
            writer = _Writer(sites, [each() for each in buffers], self._spare)
            dispatches = [writer.dispatch(*step, shader) for step, shader in zip(steps, shaders, strict=True)]
            text = f"lambda run: run if {' or '.join(guards) or False} else [{', '.join(dispatches)}]"
            self._adopt(key, sites, eval(text, writer.scope))
            self.applied |= compilation.applied

    def _describe(
        self, sighting: _Sighting, buffers: dict[ref[Buffer], tuple[int, int]]
    ) -> tuple[Piece, tuple[int, ...], dict[int, int]] | None:
        """A dispatch's piece and buffers, and the scalars that the piece takes for constants."""
        from glisk.transpiler.sequence import pieces

        if (site := sighting.site()) is None:
            return None
        numbers = tuple(buffers.setdefault(ref(span.buffer), (len(buffers), span.buffer.size))[0] for span in site)
        task = site.task
        if task is None:
            return pieces.Piece((pieces.Use(False, True),)), numbers, {}
        if task.source is None or len(set(numbers)) < len(numbers) or any(x.size < x.buffer.size for x in site):
            return pieces.opaque(task), numbers, {}
        fixed = {place: int(sighting.scalars[place]) for place in pieces.sizing_scalars(task)}
        if (key := (task.source, *fixed.values())) not in self._pieces:
            _make_room(self._pieces)
            self._pieces[key] = pieces.piece_of(task, site.reports, fixed, self._options.fast_math)
        piece = self._pieces[key]
        return piece, numbers, fixed if piece.task else {}

    def _shader(self, step: Step) -> Generator[bool | None, None, tuple[Woven, Program]]:
        from glisk.transpiler.sequence.planning import weave

        if (key := step.pattern) not in self._shaders:
            _make_room(self._shaders)
            self._shaders[key] = None
            woven = yield from weave(step, self._options, self._device.target)
            compiled = self._device.compile_later(woven.task.shader)
            while (program := compiled()) is None:
                yield True
            self._shaders[key] = woven, program
        if (shader := self._shaders[key]) is None:
            raise GliskError("this step has failed to compile before")
        return shader

    def _spare(self, buffer: Buffer) -> Buffer:
        """What it holds matters only within one run, so all runs share it."""
        return self._spares.get(buffer) or self._spares.setdefault(buffer, self._device.allocate(buffer.size))


class _Writer:
    """Spells the dispatches of a replacement, in terms of those of `run`. The text is only names and numbers."""

    def __init__(self, sites: Sequence[Site], buffers: Sequence[Any], spare: Callable[[Buffer], Buffer]) -> None:
        self._sites, self._buffers, self._spare = sites, buffers, spare
        # A device skips binding a span that it has just bound.
        self._spans = {(span.buffer, span.offset, span.size): span for site in sites for span in site}
        self.scope: dict[str, Any] = {}

    def dispatch(self, step: Step, is_alongside: bool, shader: tuple[Woven, Program] | None) -> str:
        kind = Alongside if is_alongside else list
        if shader is None:
            ((number, _, buffers),) = step.parts
            spans = map(self._span, buffers, self._sites[number])
            return f"(run[{number}][0], {self._name(kind(spans))}, run[{number}][2], run[{number}][3])"
        (task, sources), program = shader
        slots = step.buffers
        whole = kind(self._span(slots[binding.arrays[0].slot or 0]) for binding in task.bindings)
        scalars = (x if isinstance(x, int) else f"run[{step.parts[x[0]].number}][2][{x[1]}]" for x in sources)
        return f"({self._name(program)}, {self._name(whole)}, ({''.join(f'{x}, ' for x in scalars)}), {task.groups})"

    def _span(self, number: int, like: Span | None = None) -> Span:
        buffer = self._buffers[number] if number >= 0 else self._spare(self._buffers[~number])
        where = (buffer, like.offset, like.size) if like else (buffer, 0, buffer.size)
        return self._spans.setdefault(where, Span(*where))

    def _name(self, value: object) -> str:
        self.scope[name := f"c{len(self.scope)}"] = value
        return name


def _as_it_is(run: Run) -> Run:
    return run


def _make_room(cache: dict[Any, Any]) -> None:
    if len(cache) >= _MOST_KEPT:
        del cache[next(iter(cache))]
