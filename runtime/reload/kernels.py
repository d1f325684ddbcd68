"""Compiling, before an edit takes effect, every specialisation in use that it changes."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from glisk.runtime import session, stream
from glisk.runtime.arrays import trees
from glisk.runtime.launch.arguments import ArrayParameter, TemplateParameter, parameter_for
from glisk.runtime.launch.kernel import Kernel, kernels_in_use
from glisk.runtime.launch.variants import Family, Match, Variant
from glisk.runtime.reload import arrays, changes, syntax
from glisk.runtime.reload.attempt import Attempt
from glisk.runtime.reload.functions import Functions, Redefined
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.function import Definition
from glisk.transpiler.ir import Position


class _Compiled(NamedTuple):
    kernel: Kernel
    family: Family
    variant: Variant


class Kernels:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._compiled: list[_Compiled] = []
        self._stale: list[tuple[Kernel, Family]] = []
        # The kernels that take other arguments now, and so can only be compiled when they are called.
        self.resigned: list[Kernel] = []
        self._in_use = [(kernel, family, match) for kernel, family in _families() if (match := _match(family))]
        self._written = [array for _, family, match in self._in_use for array in _written(family, match)]

    def simulated_memory(self) -> set[stream.Memory]:
        """The fields that kernels write to; and every ndarray, since any of them may be given to one that does."""
        others = set(session.current().storages).difference(trees.root._tree.storages)
        return others.union(*map(arrays.storages, self._written))

    def compile(self, functions: Functions) -> None:
        """Raises if any fails. The old specialisations stay until `commit`."""
        edited = {each.function: each.old for each in functions.redefined if each.differs}
        for kernel in kernels_in_use():
            if kernel in edited:
                self._prepare(kernel, edited[kernel])
        # These are bound to the old memory and shape, which only the array's identity vouches for.
        self._stale = [(kernel, family) for kernel, family in _families() if self._holds_altered(_templates(family))]
        for kernel, family, _ in self._in_use:
            is_called = kernel not in functions.removed and kernel._families.get(family.key) is family
            if is_called and (kernel in edited or (kernel, family) in self._stale or not _match(family)):
                self._compile(kernel, family)

    def commit(self, redefined: Sequence[Redefined]) -> list[str]:
        """Gives the names of those that have been compiled."""
        _follow_lines([(each.old, each.function.definition) for each in redefined if not each.differs])
        for each in redefined:
            if each.differs and isinstance(each.function, Kernel):
                fresh = {family.key: family for kernel, family, _ in self._compiled if kernel is each.function}
                for key in each.function._families.keys() - fresh.keys():
                    del each.function._families[key]
        for kernel, family in set(self._stale).difference(each[:2] for each in self._compiled):
            kernel._families.pop(family.key, None)
        for kernel, family, variant in self._compiled:
            kernel._adopt(family, variant, family.variants)
        session.current().forget_launches()
        return list(dict.fromkeys(each.kernel.__name__ for each in self._compiled))

    def _holds_altered(self, value: Any) -> bool:
        """Whether a template argument is, or holds, an array that now has another size or type."""
        if isinstance(value, list | tuple | dict):
            return any(map(self._holds_altered, value.values() if isinstance(value, dict) else value))
        return isinstance(value, arrays.Array) and id(value) in self._attempt.altered

    def _prepare(self, kernel: Kernel, old: Definition) -> None:
        for name in ("_parameters", "_repeats"):
            self._attempt.set(kernel, name, getattr(kernel, name))
        kernel._prepare()
        if not _takes_the_same(kernel, old):
            self._attempt.set(kernel, "_families", {})
            self.resigned.append(kernel)

    def _compile(self, kernel: Kernel, family: Family) -> None:
        try:
            match = kernel._compile(family.key, _templates(family), family.variants[0].first_call(), family.changing)
        except GliskError:
            if not self._may_get_other_arguments(kernel, family):
                raise
            self._attempt.notes.append(f"`{kernel.__name__}` compiles at its next call: its arguments may differ.")
        else:
            self._compiled.append(_Compiled(kernel, family, match.variant))

    def _may_get_other_arguments(self, kernel: Kernel, family: Family) -> bool:
        """Whether the kind of arguments that it fails for may be a thing of the past."""
        attempt, first = self._attempt, int(kernel.definition.is_method)
        if not any(isinstance(each, ArrayParameter | TemplateParameter) for each in (kernel._parameters or [])[first:]):
            return False
        has_templates = any(position >= first for position in family.templates)
        if not (attempt.replaced or attempt.has_retyped or (has_templates and attempt.assigned)):
            return False
        return changes.may_change_arguments(attempt.versions, kernel.__name__)


def _written(family: Family, match: Match) -> list[object]:
    """The arrays that a specialisation writes to, of those that it reaches by itself or takes as templates."""
    first, slots = len(match.variant.first_call().arrays), match.variant.plan.code.written
    memory = {storage for slot, storage in enumerate(match.captured, first) if slot in slots}
    known = (*match.reached, *_templates(family).values())
    return [array for array in known if not memory.isdisjoint(arrays.storages(array))]


def _families() -> list[tuple[Kernel, Family]]:
    kernels = sorted(kernels_in_use(), key=lambda kernel: kernel.definition.code.co_firstlineno)
    return [(kernel, family) for kernel in kernels for family in list(kernel._families.values())]


def _templates(family: Family) -> dict[int, Any]:
    return {position: recall() for position, recall in family.templates.items()}


def _match(family: Family) -> Match | None:
    """What the specialisation that was last used would be launched with, if it suits Python's values now."""
    variant = family.variants[0]
    return variant.match(_templates(family), variant.first_call())


def _takes_the_same(kernel: Kernel, old: Definition) -> bool:
    before, after = (
        [parameter_for(kernel.__name__, each.name, each.annotation) for each in definition.parameters]
        for definition in (old, kernel.definition)
    )
    return len(before) == len(after) and all(new.accepts_all_of(was) for was, new in zip(before, after, strict=True))


def _follow_lines(redefined: Sequence[tuple[Definition, Definition]]) -> None:
    """Keep the errors that compiled kernels raise pointing at the right lines."""
    variants = [variant for _, family in _families() for variant in family.variants]
    logs = [plan.log for variant in variants for plan in variant.plans if plan.log]
    shifted = [(old, new) for old, new in redefined if logs and _text(old) != _text(new)]
    moves = {before: after for old, new in shifted for before, after in _moved_positions(old, new).items()}
    for log in logs:
        for message in (*log.reports.messages, *log.reports.warnings):
            if message.position is not None and (now := log.position(message)) is not None:
                log.moved[message.position] = moves.get(now, now)


def _text(definition: Definition) -> tuple[int, Sequence[str]]:
    node = definition.node
    return node.lineno, definition.lines[node.lineno - 1 : node.end_lineno]


def _moved_positions(old: Definition, new: Definition) -> dict[Position, Position]:
    """Where each part of a function has gone, when only comments and layout have changed."""
    pairs = zip(_located(old.node), _located(new.node), strict=False)
    return {old.position(before): new.position(after) for before, after in pairs}


def _located(node: ast.AST) -> Iterator[ast.AST]:
    if hasattr(node, "lineno"):
        yield node
    for child in ast.iter_child_nodes(node):
        if not syntax.is_inert(child):
            yield from _located(child)
