"""Filling and copying by shader. NVIDIA's own glClearBufferSubData reaches a hundredth of the memory's bandwidth."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

from glisk.runtime.devices.base import ALIGNMENT, Device, Dispatch, Program, Site, Span
from glisk.transpiler.shader import Shader, Uniform

# Below this many bytes, the driver's own commands are as fast as a dispatch.
SMALLEST = 1 << 16

_GROUP_SIZE, _WORDS_A_THREAD = 256, 4
_GROUP_WORDS = _GROUP_SIZE * _WORDS_A_THREAD

_IN_PLANES = "(argument + i) % planes * stride + (argument + i) / planes"
_SOURCE = """#version 430
layout(local_size_x = {group_size}) in;
layout(std430, binding = 0) writeonly buffer Target {{ uint target[]; }};
layout(std430, binding = 1) readonly buffer Source {{ uint source[]; }};
layout(location = 0) uniform uint count;
layout(location = 1) uniform uint start;
layout(location = 2) uniform uint argument;
layout(location = 3) uniform uint planes;
layout(location = 4) uniform uint stride;

void main() {{
    uint first = gl_WorkGroupID.x * {group_words}u + gl_LocalInvocationID.x;
    uint words[{each}];
    for (uint k = 0u; k < {each}u; k++) {{
        uint i = min(first + k * {group_size}u, count - 1u);
        words[k] = {word};
    }}
    for (uint k = 0u; k < {each}u; k++) {{
        uint i = first + k * {group_size}u;
        if (i < count) target[{place}] = words[k];
    }}
}}
"""


class Bulk:
    """Gives the dispatches that do the work. Offsets and sizes are multiples of 4."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # A fill that has the same sites each time can be part of a sequence.
        self._sites: WeakKeyDictionary[Span, list[tuple[Site, int, int]]] = WeakKeyDictionary()
        limits = device.capabilities
        self._piece = min(limits.max_buffer_bytes // 8, limits.max_groups * _GROUP_WORDS) * 4

    def is_familiar(self, span: Span) -> bool:
        """Whether it has been asked about before."""
        if not (found := span in self._sites):
            self._sites[span] = []
        return found

    def fill(self, span: Span, word: int, is_familiar: bool) -> list[Dispatch]:
        pieces: Sequence[tuple[Sequence[Span], int, int]] = self._sites[span]
        if not pieces:
            pieces = [([target], start, count) for target, start, count in self._pieces(span, span.size)]
            if is_familiar:
                pieces = self._sites[span] = [(Site(spans, None), start, count) for spans, start, count in pieces]
        return [(self._fill, spans, [count, start, word], -(-count // _GROUP_WORDS)) for spans, start, count in pieces]

    def copy(self, target: Span, source: Span) -> list[Dispatch]:
        pairs = zip(self._pieces(target, source.size), self._pieces(source, source.size), strict=True)
        return [
            (self._copy, [into, out_of], [count, start, source_start], -(-count // _GROUP_WORDS))
            for (into, start, count), (out_of, source_start, _) in pairs
        ]

    def interleave(self, target: Span, source: Span, planes: int, stride: int, first: int) -> Dispatch:
        """Words from number `first` on of what the source would be, if its planes were side by side."""
        count = target.size // 4
        return self._interleave, [target, source], [count, 0, first, planes, stride], -(-count // _GROUP_WORDS)

    def separate(self, target: Span, source: Span, planes: int, stride: int, first: int) -> Dispatch:
        """The other way."""
        count = source.size // 4
        return self._separate, [target, source], [count, 0, first, planes, stride], -(-count // _GROUP_WORDS)

    def _pieces(self, span: Span, size: int) -> Iterator[tuple[Span, int, int]]:
        """For each piece that one dispatch can take: what to bind, the first word in that, and how many words."""
        for done in range(0, size, self._piece):
            length, lead = min(self._piece, size - done), (span.offset + done) % ALIGNMENT
            yield Span(span.buffer, span.offset + done - lead, lead + length), lead // 4, length // 4

    @cached_property
    def _fill(self) -> Program:
        return self._compile("fill", "argument", buffers=1)

    @cached_property
    def _copy(self) -> Program:
        return self._compile("copy", "source[argument + i]", buffers=2)

    @cached_property
    def _interleave(self) -> Program:
        return self._compile("interleave", f"source[{_IN_PLANES}]", buffers=2)

    @cached_property
    def _separate(self) -> Program:
        return self._compile("separate", "source[i]", buffers=2, place=_IN_PLANES)

    def _compile(self, name: str, word: str, buffers: int, place: str = "start + i") -> Program:
        sizes = {"group_size": _GROUP_SIZE, "group_words": _GROUP_WORDS, "each": _WORDS_A_THREAD}
        source = _SOURCE.format(word=word, place=place, **sizes)
        uniforms = tuple(Uniform(each, "u32") for each in ("count", "start", "argument", "planes", "stride"))
        return self._device.compile([Shader(name, source, _GROUP_SIZE, buffers, uniforms, __file__, 1)])[0]
