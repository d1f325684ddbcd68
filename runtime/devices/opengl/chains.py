"""Issues a run of small dispatches as one, once the same tasks have followed one another often enough.

A dispatch costs the host and the device about 4 µs each, which is more than most tasks of an interactive program take.
"""

from __future__ import annotations

import struct
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from glisk.runtime.devices.base import ALIGNMENT, Dispatch, Program, Span
from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.runtime.devices.opengl.objects import Garbage, GLBuffer, GLProgram
from glisk.transpiler.compiled import CompiledChain, Member
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import STRUCT_CODES, Shader
from glisk.transpiler.target import Target

# How many dispatches go as one.
SHORTEST_RUN, LONGEST_RUN = 3, 512
# After this many dispatches that might have been chained, a chain is compiled. Each one doubles the wait.
PATIENCE = 400
# The driver's last stage holds up the caller, so a chain of more nodes than this waits longer, in proportion.
_SMALL = 100
# A task that has less than this share of those dispatches is left out.
_RARE = 0.01
_MOST_SEEN = 256
# A chain has paid for its compiling once it has saved this many dispatches.
_PAID = 20_000
_SCRIPT_BYTES = 1 << 16
_COUNTERS = bytes(ALIGNMENT)
_LAST_RECORD = struct.pack("3i", 2**31 - 1, -1, 0)

# The ids of a program and of its spans. They are good while the chain that they lead to has its `spans`.
_Key = tuple[int, ...]


def _key(program: Program, spans: Sequence[Span]) -> _Key:
    return id(program), *map(id, spans)


class _Seen(NamedTuple):
    """A dispatch, without keeping its program or its buffers alive."""

    program: weakref.ref[Program]
    spans: tuple[weakref.ref[Span], ...]
    threads: int


class _Chain:
    """A compiled chain, and the dispatches that it stands for."""

    def __init__(self, compiled: CompiledChain, program: GLProgram, members: dict[_Key, _Seen]) -> None:
        self.program, self.members = program, members
        self.dispatches_saved = 0
        self._room = _SCRIPT_BYTES // (4 * compiled.record_words) - 1
        # For each member: its number, how to pack its record, its group size, and the most threads that it may have.
        self._steps: dict[_Key, tuple[int, Callable[..., bytes], int, int]] = {}
        spans: dict[int, weakref.ref[Span]] = {}
        for number, (key, member) in enumerate(zip(members, compiled.members.values(), strict=True)):
            spans.update(zip(member.memories, members[key].spans, strict=True))
            shader = member.task.shader
            codes = "3i" + "".join(STRUCT_CODES[uniform.dtype] for uniform in shader.uniforms)
            record = struct.Struct(f"{codes}{4 * compiled.record_words - struct.calcsize(codes)}x")
            most_threads = min(member.link.most_threads, compiled.most_threads)
            self._steps[key] = number, record.pack, shader.group_size, most_threads
        self._spans = [spans[memory] for memory in compiled.memories]

    def spans(self) -> list[Span] | None:
        """What to bind, unless some array or kernel of the chain has gone."""
        spans = [span for each in self._spans if (span := each())]
        is_alive = len(spans) == len(self._spans) and all([seen.program() for seen in self.members.values()])
        return spans if is_alive else None

    def script(self, commands: Iterable[Any], most_shares: int) -> tuple[list[bytes], int]:
        """The records of the leading commands that it can run, and how many tickets they take."""
        records: list[bytes] = []
        known: dict[_Key, Any] = {}  # launches on the same buffers bring the very same list of spans
        end, width = 0, self.program.shader.group_size
        for program, spans, scalars, groups in islice(commands, self._room):
            step = known.get(quick_key := (id(program), id(spans)))
            if step is None:
                if program is None or (step := self._steps.get(_key(program, spans))) is None:
                    break
                known[quick_key] = step
            number, pack, group_size, most_threads = step
            threads = groups * group_size
            if not 0 < threads <= most_threads:
                break
            shares = -(-threads // width)
            end += shares if shares < most_shares else most_shares
            records.append(pack(end, number, threads, *scalars))
        return records, end


class Chains:
    """Call it only in a turn."""

    def __init__(self, gl: Calls, garbage: Garbage, target: Target, start: Callable[[Shader], GLProgram]) -> None:
        self._target, self._start = target, start
        self.groups = target.capabilities.waiting_groups
        size = ALIGNMENT + _SCRIPT_BYTES
        buffer = GLBuffer(gl, garbage, gl.new_buffer(size, calls.DYNAMIC_STORAGE), size)
        self._own_spans = Span(buffer, 0, ALIGNMENT), Span(buffer, ALIGNMENT, _SCRIPT_BYTES)
        self._upload, self._barrier = gl.wrap(buffer.glo, size).write, gl.memory_barrier
        self._chains: dict[_Key, _Chain] = {}
        self._seen: dict[_Key, _Seen] = {}
        self._counts: Counter[_Key] = Counter()
        self._missed, self._patience = 0, PATIENCE
        # The chain on its way: first in a thread of the transpiler's, then in the driver's.
        self._joining: tuple[Future[CompiledChain | None], dict[_Key, _Seen]] | None = None
        self._compiling: _Chain | None = None

    def take(self, commands: Sequence[Any], context: object) -> tuple[int, Dispatch | None]:
        """How many of the first commands belong together, and the one dispatch that does them, if there is one."""
        chain = self._chains.get(_key(*commands[0][:2]))
        if chain is not None and chain.program.home is context and (spans := chain.spans()):
            records, tickets = chain.script(commands, self._target.capabilities.waiting_groups)
            if len(records) >= SHORTEST_RUN:
                self._barrier(calls.BUFFER_UPDATE_BARRIER)  # the last chain may still be counting
                self._upload(b"".join([_COUNTERS, *records, _LAST_RECORD]), 0)
                chain.dispatches_saved += len(records) - 1
                return len(records), (chain.program, (*spans, *self._own_spans), (), min(tickets, self.groups))
        return self._note(commands), None

    def forget_dead(self) -> None:
        """A program that keeps making new arrays must not keep compiling, so only a chain that paid earns another."""
        if dead := {chain for chain in set(self._chains.values()) if chain.spans() is None}:
            self._chains = {key: chain for key, chain in self._chains.items() if chain not in dead}
            if any(chain.dispatches_saved >= _PAID for chain in dead):
                self._patience = PATIENCE

    def _note(self, commands: Iterable[Any]) -> int:
        """Count the leading dispatches that a chain could run. Gives how many to pass over."""
        run: list[tuple[_Key, Program, Sequence[Span], int]] = []
        for program, spans, _, groups in commands:
            task = program and program.task
            if not task or not 0 < groups * task.shader.group_size <= task.link.most_threads:
                break
            key = _key(program, spans)
            if len(run) >= SHORTEST_RUN and key in self._chains:
                break
            run.append((key, program, spans, groups))
        if self._joining or self._compiling:
            self._advance()
        elif len(run) >= SHORTEST_RUN:
            if len(self._seen) > _MOST_SEEN:
                self._seen, self._counts, self._missed = {}, Counter(), 0
            for key, program, spans, groups in run:
                self._counts[key] += 1
                threads = groups * program.shader.group_size
                if key not in self._seen or threads > self._seen[key].threads:
                    self._seen[key] = _Seen(weakref.ref(program), tuple(map(weakref.ref, spans)), threads)
            self._missed += len(run)
            if self._missed >= self._patience and self._missed * _SMALL >= self._patience * self._size():
                self._begin()
        return max(len(run), 1)

    def _size(self) -> int:
        programs = (seen.program() for seen in self._seen.values())
        return sum(each.task.link.size for each in programs if each and each.task and each.task.link)

    def _begin(self) -> None:
        from glisk.transpiler.pipeline import compile_chain

        common = [key for key, count in self._counts.most_common() if count >= _RARE * self._missed]
        seen, self._seen, self._counts, self._missed = self._seen, {}, Counter(), 0
        self._patience *= 2
        candidates: dict[_Key, _Seen] = {}
        members, memories = [], _Memories()
        for key in common:
            program, spans = seen[key].program(), [span() for span in seen[key].spans]
            if program and program.task and (numbers := memories.number(spans)):
                candidates[key] = seen[key]
                members.append(Member(program.task, numbers, seen[key].threads))
        if members:
            pool = ThreadPoolExecutor(1, "glisk-chain")
            self._joining = pool.submit(compile_chain, members, self._target), candidates
            pool.shutdown(wait=False)

    def _advance(self) -> None:
        if self._joining and self._joining[0].done():
            (joined, candidates), self._joining = self._joining, None
            compiled, keys = joined.result(), list(candidates)
            members = {keys[place]: candidates[keys[place]] for place in compiled.members} if compiled else {}
            self.forget_dead()
            if compiled and all(members.keys() != chain.members.keys() for chain in self._chains.values()):
                self._compiling = _Chain(compiled, self._start(compiled.shader), members)
        elif self._compiling and self._compiling.program.is_ready():
            chain, self._compiling = self._compiling, None
            with suppress(DeviceError):  # the tasks still run one by one
                chain.program.finish()
                self._chains.update(dict.fromkeys(chain.members, chain))


class _Memories:
    """Numbers for spans. Two that overlap cannot be in one chain, which would take them to be apart."""

    def __init__(self) -> None:
        self._numbers: dict[Span, int] = {}

    def number(self, spans: Sequence[Span | None]) -> tuple[int, ...] | None:
        numbers = []
        for span in spans:
            if span is None or any(other is not span and _overlap(span, other) for other in self._numbers):
                return None
            numbers.append(self._numbers.setdefault(span, len(self._numbers)))
        return tuple(numbers)


def _overlap(a: Span, b: Span) -> bool:
    return a.buffer is b.buffer and a.offset < b.offset + b.size and b.offset < a.offset + a.size
