"""The calls that stand around the main loop and so never return: their set-ups, and the loops' new bodies."""

from __future__ import annotations

import ast
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from types import CellType, FrameType, FunctionType
from typing import Any

from glisk.runtime.reload import hooks, rewriting, syntax
from glisk.runtime.reload.attempt import Attempt, Source
from glisk.runtime.reload.hooks import RunningLoop
from glisk.runtime.reload.outline import Outline
from glisk.runtime.reload.reach import Reach
from glisk.runtime.reload.scopes import CallScope, Scope
from glisk.runtime.reload.statements import Statement, statements

# Where each frame and loop stands, in the version of its file that was last applied.
Places = dict[FrameType | RunningLoop, ast.stmt]


@dataclass
class SetUp:
    """The statements that a module or a call has run."""

    scope: Scope
    old: list[Statement]
    new: list[Statement]
    # The variables that the code which is still running visibly changes.
    variables: frozenset[str] = frozenset()


class Running:
    def __init__(self, attempt: Attempt, places: Places) -> None:
        self._attempt, self._places = attempt, places
        self.new_places: Places = {}
        # Of modules, by their namespaces' `id`s; and of functions, outermost first.
        self.modules: dict[int, SetUp] = {}
        self.calls: list[SetUp] = []
        self._loops = [(source, loop) for loop in hooks.running if (source := self._source(loop.frame))]
        for source, loop in self._loops:
            self.new_places[loop] = self._successor(source, self._loop_node(source, loop))
        outermost = {loop.frame: loop for _, loop in self._loops if not loop.is_inner}
        for source, frame in self._frames():
            self._divide(source, frame, outermost.get(frame))

    def replace_loops(self) -> None:
        for source, loop in self._loops:
            old: Any = self._places[loop]
            new: Any = self.new_places[loop]
            code = source.new.loops[new]
            scope = Scope(source) if code.co_name == "<module>" else CallScope(source, code, loop.cells)
            if source.is_saved:
                closure = tuple(loop.cells.setdefault(name, CellType()) for name in code.co_freevars)
                self._attempt.set(loop, "trip", FunctionType(code, scope.globals, closure=closure))
                if syntax.fingerprint(old) != syntax.fingerprint(new):
                    self._attempt.replaced.append(f"the loop at {source.line(new)}")
            self._follow_items(scope, loop, old, new)

    def _follow_items(self, scope: Scope, loop: RunningLoop, old: syntax.Loop, new: syntax.Loop) -> None:
        """A `for` over a range goes on from the number that it has reached."""
        if isinstance(new, ast.While):
            self._attempt.set(loop, "items", None)
            self._attempt.set(loop, "item", None)
            return
        is_range = isinstance(new.iter, ast.Call) and syntax.dotted(new.iter.func) == "range"
        if isinstance(old, ast.For) and syntax.fingerprint(old.iter) == syntax.fingerprint(new.iter):
            if not (is_range and Reach(self._attempt, through_calls=False).reaches(scope, syntax.reads(new.iter))):
                return
        if not (is_range and isinstance(loop.item, int)):
            raise scope.source.restart("the running `for` loop now goes through other items", new)
        try:
            numbers = loop.trip("items", None)
        except Exception as error:
            raise scope.source.error(f"{type(error).__name__}: {error}", new.iter) from None
        rest = iter(numbers[len(range(numbers.start, loop.item, numbers.step)) :])
        self._attempt.set(loop, "items", rest)
        if loop.is_between_trips:
            self._attempt.set(loop, "item", next(rest, hooks.END))
        else:
            next(rest, None)

    def _source(self, frame: FrameType) -> Source | None:
        source = self._attempt.sources.get(id(frame.f_globals))
        return source if source and frame.f_code.co_filename == source.old.path else None

    def _frames(self) -> list[tuple[Source, FrameType]]:
        """The program's modules, and its calls as far in as the first main loop; outermost first."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())][::-1]
        found = [(source, frame) for frame in frames if (source := self._source(frame))]
        found = [(source, frame) for source, frame in found if not rewriting.is_trip(frame.f_code)]
        loops = {loop.frame for loop in hooks.running}
        holds = [frame in loops or self._is_in_main_loop(source, frame) for source, frame in found]
        first = holds.index(True) if True in holds else -1
        return [
            (source, frame)
            for depth, (source, frame) in enumerate(found)
            if depth <= first or holds[depth] or frame.f_code.co_name == "<module>"
        ]

    def _is_in_main_loop(self, source: Source, frame: FrameType) -> bool:
        """Not all can be replaced: some need their own frame, and some began before the watching did."""
        place = self._place(source, frame)
        return isinstance(place, syntax.Loop) and place in rewriting.main_loops(source.old.tree)

    def _loop_node(self, source: Source, loop: RunningLoop) -> syntax.Loop:
        if loop not in self._places:
            code = loop.trip.__code__
            alike = [node for node, each in source.old.loops.items() if each.co_qualname == code.co_qualname]
            if not alike:
                raise source.restart("a loop that has been removed is running")
            self._places[loop] = min(
                alike,
                key=lambda node: (
                    source.old.loops[node].co_code != code.co_code,
                    abs(node.lineno - code.co_firstlineno),
                ),
            )
        node = self._places[loop]
        assert isinstance(node, syntax.Loop)
        return node

    def _place(self, source: Source, frame: FrameType) -> ast.stmt | None:
        """The outermost loop that the frame is in, or else its innermost statement."""
        if frame not in self._places:
            for node in syntax.own_statements(_body(source.old, frame)):
                if node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
                    self._places[frame] = node
                    if isinstance(node, syntax.Loop):
                        break
        return self._places.get(frame)

    def _successor(self, source: Source, loop: syntax.Loop) -> syntax.Loop:
        """The loop of the new text that is most like it."""
        name = source.old.loops[loop].co_qualname
        old, new = (
            [node for node, code in each.loops.items() if code.co_qualname == name] for each in (source.old, source.new)
        )
        if not new or len(new) < len(old) and syntax.header(loop) not in map(syntax.header, new):
            raise source.restart("the running loop has been removed")
        if len(old) == len(new):
            return new[old.index(loop)]
        lines = ast.unparse(loop).split()
        return max(new, key=lambda node: SequenceMatcher(None, lines, ast.unparse(node).split()).ratio())

    def _divide(self, source: Source, frame: FrameType, loop: RunningLoop | None) -> None:
        """Find the frame's set-up, and check that the rest of its code, which cannot be replaced, is as it was."""
        code, old_body, new_body = frame.f_code, _body(source.old, frame), _body(source.new, frame)
        old = self._places[loop] if loop else self._place(source, frame)
        if old is None:
            return
        name = "the module" if code.co_name == "<module>" else f"`{code.co_name}`"
        if loop:
            new = self.new_places[loop]
        else:
            alike = [each for each in syntax.own_statements(new_body) if _is_same(each, old)]
            if not alike:
                raise source.restart(f"`{syntax.header(old)}`, which is running, has changed")
            new = self.new_places[frame] = alike[-1]
        (old_before, old_rest), (new_before, new_rest) = (
            _split(body, node, set(outline.loops) if loop else None)
            for body, node, outline in ((old_body, old, source.old), (new_body, new, source.new))
        )
        if old_rest != new_rest:
            raise source.restart(f"{name} is running, and its code around or after this line has changed", new)
        variables = frozenset(name for each in statements([new]) for name in each.alters)
        if code.co_name == "<module>":
            ran, to_run = (statements(each, source.new.is_main) for each in (old_before, new_before))
            self.modules[id(frame.f_globals)] = SetUp(Scope(source), ran, to_run, variables)
            return
        cells = loop.cells if loop else {name: CellType(value) for name, value in frame.f_locals.items()}
        scope = CallScope(source, code, cells, loop.settled if loop else None, is_copy=loop is None)
        shared = {
            name for node in syntax.own_statements(new_body) if isinstance(node, ast.Global) for name in node.names
        }
        scope.declare(syntax.bound_names(new_body) - shared)
        self.calls.append(SetUp(scope, statements(old_before), statements(new_before), variables))


def _body(outline: Outline, frame: FrameType) -> list[ast.stmt]:
    if frame.f_code.co_name == "<module>":
        return outline.tree.body
    node = outline.definition(frame.f_code)
    return node.body if node else []


def _is_same(first: ast.stmt, second: ast.stmt) -> bool:
    return first is second or (type(first) is type(second) and syntax.fingerprint(first) == syntax.fingerprint(second))


def _split(body: list[ast.stmt], place: ast.stmt, loops: set[syntax.Loop] | None) -> tuple[list[ast.stmt], list[str]]:
    """The statements before `place`, and the syntax of the rest. With `loops`, it is one that is being replaced."""
    index = next(k for k, node in enumerate(body) if place in syntax.own_statements([node]))
    node, after = body[index], body[index + 1 :]
    if node is place:
        is_replaced = loops is not None and isinstance(place, syntax.Loop) and rewriting.ending(body, place, loops)
        return body[:index], [] if is_replaced else list(_fixed(after))
    block = next(block for block in syntax.blocks(node) if place in syntax.own_statements(block))
    before, rest = _split(block, place, loops)
    others = [value for _, value in ast.iter_fields(node) if value is not block]
    return [*body[:index], *before], [*rest, syntax.fingerprint(others), *_fixed(after)]


def _fixed(body: list[ast.stmt]) -> Iterator[str]:
    return (syntax.fingerprint(node) for node in body if not syntax.is_inert(node))
