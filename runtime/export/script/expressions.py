"""Follows Python's expressions. One that cannot be followed has an unknown value."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from glisk.runtime.export.script.arrays import DeviceArray, Element, Picture, white_of
from glisk.runtime.export.script.authorship import is_users
from glisk.runtime.export.script.heap import Access, Place, attribute_place, entries, is_array, owner
from glisk.runtime.export.script.library import Text
from glisk.runtime.export.script.values import MISSING, Number, Opaque, StandIn, Unknown, is_float, is_number, operate
from glisk.runtime.export.script.windows import EventPart, Maybe, TheEvent, Visible, Windows
from glisk.runtime.launch.kernel import Kernel
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.frontend.values.tensors import swizzle_indices

# fmt: off
OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "~",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}
# fmt: on


@dataclass(eq=False)
class Scope:
    file: str
    globals: dict[str, Any]
    # The values at first. A name that is not here is an outer scope's, or global.
    variables: dict[str, Any]
    cells: dict[str, CellType] = field(default_factory=dict)
    outer: Scope | None = None

    def __post_init__(self) -> None:
        self.names = frozenset(self.variables)

    def place(self, name: str) -> Place:
        if name in self.cells:
            return attribute_place(self.cells[name], "cell_contents")
        if name in self.names:
            return Place(self.variables, name, Access.ITEM)
        return self.outer.place(name) if self.outer else Place(self.globals, name, Access.ITEM)


@dataclass(eq=False)
class Closure(StandIn):
    """A function that the script has defined."""

    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: Sequence[Any]


@dataclass(eq=False)
class Span(StandIn):
    """A range whose ends change."""

    start: Any
    stop: Any
    step: int


class Expressions(Windows):
    def inner_scope(self, scope: Scope, names: Sequence[str]) -> Scope:
        return Scope(scope.file, scope.globals, self.born(dict.fromkeys(names, MISSING)), outer=scope)

    def evaluate_form(self, node: ast.expr, names: dict[str, Any]) -> Any:
        return self.evaluate(Scope("", {}, names), node)

    def guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Opaque as error:
            return self.unknown(without_picture(error.unknown))

    def evaluate(self, scope: Scope, node: ast.expr) -> Any:
        value = self.holder(scope, node)
        return self.guarded(self.value_of, value) if isinstance(value, Element) else value

    def holder(self, scope: Scope, node: ast.expr) -> Any:
        """Like `evaluate`, but an array's element is not read yet."""
        return self.guarded(self._evaluate, scope, node)

    def condition(self, scope: Scope, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(op, [first, *rest]):
                others = partial(self.condition, scope, ast.BoolOp(op, rest) if rest[1:] else rest[0])
                sides = (others, lambda: False) if isinstance(op, ast.And) else (lambda: True, others)
                return self.choice(self.condition(scope, first), *sides)
            case ast.UnaryOp(ast.Not(), operand):
                return self.guarded(self.operate, "not", self.condition(scope, operand))
        return self.guarded(self.truth, self.evaluate(scope, node))

    def _evaluate(self, scope: Scope, node: ast.expr) -> Any:
        value = partial(self.evaluate, scope)
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                place = scope.place(name)
                found = self.read(place)
                if found is MISSING and (place.holder is not scope.globals or not hasattr(builtins, name)):
                    raise Opaque(f"`{name}` has no value")
                return getattr(builtins, name) if found is MISSING else found
            case ast.Attribute(holder, name):
                return self.attribute(self.holder(scope, holder), name)
            case ast.Subscript(holder, index):
                return self.item(self.holder(scope, holder), value(index))
            case ast.Slice(lower, upper, step):
                return slice(*(each and value(each) for each in (lower, upper, step)))
            case ast.Tuple(items):
                return tuple(self.listed(scope, items))
            case ast.List(items):
                return self.born(self.listed(scope, items))
            case ast.Set(items):
                return self.born(set(self.pinned(self.listed(scope, items))))
            case ast.Dict(keys, items):
                pairs = zip(keys, map(value, items), strict=True)
                parts = [{self.pinned(value(key)): x} if key else self.members(self.one(x)) for key, x in pairs]
                return self.born({key: x for part in parts for key, x in part.items()})
            case ast.UnaryOp(ast.Not()):
                return self.condition(scope, node)
            case ast.UnaryOp(op, operand):
                return self.operate(OPERATORS[type(op)], value(operand))
            case ast.BinOp(left, op, right):
                return self.operate(OPERATORS[type(op)], value(left), value(right))
            case ast.BoolOp(op, [first, *rest]):
                left, others = value(first), partial(value, ast.BoolOp(op, rest) if rest[1:] else rest[0])
                sides = (others, lambda: left) if isinstance(op, ast.And) else (lambda: left, others)
                return self.choice(self.guarded(self.truth, left), *sides)
            case ast.IfExp(test, then, otherwise):
                return self.choice(self.condition(scope, test), partial(value, then), partial(value, otherwise), node)
            case ast.Compare(left, ops, others):
                operands = list(map(value, (left, *others)))
                result, *more = map(self._compare, ops, operands, operands[1:])
                for each in more:
                    result = operate("and", self.truth(result), self.truth(each))
                return result
            case ast.NamedExpr(target, source):
                self.write(scope.place(target.id), value(source))
                return value(target)
            case ast.JoinedStr(parts):
                return self._text(scope, parts)
            case ast.Lambda():
                return self.closure(scope, node)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(scope, node)
            case ast.Call(function, arguments, keywords):
                return self._call(scope, value(function), arguments, keywords)
        raise Opaque(f"it has a kind of expression that is not followed: `{ast.unparse(node)}`")

    def _call(self, scope: Scope, callee: Any, arguments: list[ast.expr], keywords: list[ast.keyword]) -> Any:
        named: dict[str, Any] = {}
        try:
            given = self.listed(scope, arguments)
            for each in keywords:
                value = self.evaluate(scope, each.value)
                named |= {each.arg: value} if each.arg else self.members(self.one(value))
        except Opaque as error:
            if isinstance(getattr(callee, "func", callee), Kernel):
                raise self.refusal(error.unknown) from None
            raise
        return self.call(callee, given, named)

    def closure(self, scope: Scope, node: ast.FunctionDef | ast.Lambda) -> Closure:
        return Closure(node, scope, [self.evaluate(scope, each) for each in node.args.defaults])

    def listed(self, scope: Scope, nodes: Sequence[ast.expr]) -> list[Any]:
        found = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.evaluate(scope, node.value if isinstance(node, ast.Starred) else node)
            found += self.items(value) if is_starred else [value]
        return found

    def _text(self, scope: Scope, nodes: Sequence[Any]) -> Any:
        parts: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.FormattedValue):
                value = self.one(self.evaluate(scope, node.value))
                form = self.plain(self.evaluate(scope, node.format_spec)) if node.format_spec else ""
                template = f"{{0{f'!{node.conversion:c}' if node.conversion > 0 else ''}:{{1}}}}"
                is_changing = isinstance(value, Number)
                parts.append((value, form) if is_changing else self.natively(template.format, self.plain(value), form))
            else:
                parts.append(node.value)
        return "".join(parts) if all(isinstance(each, str) for each in parts) else Text(parts)

    def _comprehension(self, outer: Scope, node: Any) -> Any:
        names = [x.id for each in node.generators for x in ast.walk(each.target) if isinstance(x, ast.Name)]
        scope, found = self.inner_scope(outer, names), []
        result = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt

        def generate(source: Any, generator: Any, *later: Any) -> None:
            for item in self.items(source):
                self.assign(scope, generator.target, item)
                if all(self.pinned(self.condition(scope, test)) for test in generator.ifs):
                    generate(self.evaluate(scope, later[0].iter), *later) if later else found.append(
                        self.evaluate(scope, result)
                    )

        first = node.generators[0]
        source = self.one(self.evaluate(outer, first.iter))
        if isinstance(source, Maybe) and len(node.generators) == 1:
            self.assign(scope, first.target, source.item)
            test = ast.BoolOp(ast.And(), [ast.Constant(True), ast.Constant(True), *first.ifs])
            return Maybe(
                self.operate("and", source.condition, self.condition(scope, test)), self.evaluate(scope, result)
            )
        generate(source, *node.generators)
        self.forget(scope)
        return self.call({ast.DictComp: dict, ast.SetComp: set}.get(type(node), list), [tuple(found)])

    def forget(self, scope: Scope) -> None:
        for name in scope.names:
            self.state.pop(Place(scope.variables, name, Access.ITEM), None)

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(left, TheEvent) and right is None:
            return self.truth(left) if isinstance(op, ast.IsNot | ast.NotEq) else operate("not", self.truth(left))
        if isinstance(op, ast.Is | ast.IsNot):
            return (self.one(left) is self.one(right)) == isinstance(op, ast.Is)
        if not isinstance(op, ast.In | ast.NotIn):
            return self.operate(OPERATORS[type(op)], left, right)
        found = self.contains(right, left)
        return found if isinstance(op, ast.In) else operate("not", found)

    def operate(self, name: str, *operands: Any) -> Any:
        first, last = self.resolved(operands[0]), self.resolved(operands[-1])
        for part, other in ((first, last), (last, first)):
            if isinstance(part, EventPart) and name in ("==", "!="):
                equal = self.compare_event(part, self.pinned(other))
                return equal if name == "==" else operate("not", equal)
            is_linear = name in ("+", "*") or name in ("-", "/") and part is first
            if is_linear and isinstance(part, Picture) and not isinstance(other, Unknown):
                return self._adjusted(part, name, self._vector(other))
        return super().operate(name, *operands)

    def _adjusted(self, picture: Picture, name: str, by: Any) -> Picture:
        scale = picture.scale if name in ("+", "-") else self.operate(name, picture.scale, by)
        stays_whole = name != "/" and not any(map(is_float, np.ravel(self.sample(by))))
        white = picture.white if stays_whole else 1.0
        return replace(picture, scale=scale, shift=self.operate(name, picture.shift, by), white=white)

    def _vector(self, value: Any) -> Any:
        if np.size(self.numbers(value)) > 4:
            raise Opaque("it computes with a copy of an array")
        return value if is_number(value) else self.call(np.array, [value])

    def contains(self, container: Any, item: Any) -> Any:
        if isinstance(container := self.one(container), Maybe):
            return operate("and", container.condition, self.operate("==", container.item, item))
        if isinstance(item, EventPart):
            container = tuple(self.items(container))
        return super().contains(container, item)

    def truth(self, value: Any) -> Any:
        if isinstance(value, TheEvent):
            return self.read(self.had_event)
        return value.condition if isinstance(value, Maybe) else super().truth(value)

    def item(self, holder: Any, index: Any) -> Any:
        holder = self.one(holder)
        if isinstance(holder, Element):
            holder = self.value_of(holder)
        if isinstance(holder, DeviceArray):
            return self.element(holder, index)
        if getter := special_method(holder, "__getitem__"):
            return self.call(getter, [holder, index])
        if isinstance(index, EventPart) and type(holder) is dict:
            return self._looked_up(index, list(self.members(holder).items()))
        return super().item(holder, index)

    def _looked_up(self, key: EventPart, pairs: Sequence[tuple[Any, Any]]) -> Any:
        if not pairs:
            self.fail("KeyError")
        (name, value), *rest = pairs
        return self.choice(self.compare_event(key, name), lambda: value, partial(self._looked_up, key, rest))

    def attribute(self, holder: Any, name: str) -> Any:
        if isinstance(self.resolved(holder), Picture) and name in ("shape", "astype"):
            return holder.array._contents.full_shape if name == "shape" else partial(converted_picture, holder)
        holder = self.one(holder)
        if isinstance(holder, Element):
            return self._of_element(holder, name)
        if isinstance(holder, TheEvent):
            return self.event_attribute(name)
        if isinstance(holder, Number) and name == "item":
            kind: Any = float if is_float(holder) else int
            return partial(kind, holder)
        if isinstance(holder, StandIn):
            raise Opaque(f"it reads `{name}` of something that changes")
        if isinstance(holder, Visible) and (found := self.window_attribute(holder, name)) is not MISSING:
            return found
        if isinstance(holder, Matrix) and (picked := swizzle_indices(name, entries(holder).shape)) is not None:
            return (
                self.item(holder, picked[0])
                if len(picked) == 1
                else self.call(Matrix, [self.item(entries(holder), picked)])
            )
        if isinstance(holder, Struct) and "_link" in vars(holder):
            raise Opaque("it keeps an array's element from before the loop")
        place = attribute_place(holder, name)
        if place in self.state:
            return self.read(place)
        if not isinstance(holder, ModuleType | type):
            self.check_unspoilt(holder) if not isinstance(holder, list | dict | np.ndarray) else None
            member = inspect.getattr_static(type(holder), name, None)
            if isinstance(member, property) and not type(holder).__module__.startswith(
                ("glisk.runtime", "glisk.transpiler")
            ):
                return self.call(member.fget, [holder])
            inherited = (attribute_place(each, name) for each in type(holder).__mro__)
            if name not in getattr(holder, "__dict__", ()) and (
                found := next((x for x in inherited if x in self.state), None)
            ):
                return self.read(found)
        stored = inspect.getattr_static(holder, name, MISSING)
        if stored is MISSING and special_method(holder, "__getattr__"):
            self.require_unchanged([holder])
        try:
            value = getattr(holder, name)
        except Exception as error:
            raise Opaque(f"following it gives {type(error).__name__}: {error}") from None
        is_plainly_stored = value is stored or isinstance(stored, MemberDescriptorType)
        return self.take(place, value) if is_plainly_stored and not isinstance(holder, Visible) else value

    def _of_element(self, element: Element, name: str) -> Any:
        member = self.part_of(element, name)
        return self.attribute(self.value_of(element), name) if member is None else member

    def assign(self, scope: Scope, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.write(scope.place(name), value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, item in zip(targets, self._unpacked(targets, value), strict=True):
                    self.assign(scope, each.value if isinstance(each, ast.Starred) else each, item)
            case ast.Attribute(holder, name):
                self.store(self.holder(scope, holder), name, value, is_attribute=True)
            case ast.Subscript(holder, index):
                self.store(self.holder(scope, holder), self.evaluate(scope, index), value, is_attribute=False)

    def _unpacked(self, targets: Sequence[ast.expr], value: Any) -> list[Any]:
        items = self.guarded(self.items, value)
        if isinstance(items, list):
            for k in (k for k, each in enumerate(targets) if isinstance(each, ast.Starred)):
                rest = slice(k, len(items) - len(targets) + k + 1)
                items[rest] = [self.born(items[rest])]
            if len(items) == len(targets):
                return items
        return [items if isinstance(items, Unknown) else self.unknown("it unpacks too many or too few values")] * len(
            targets
        )

    def store(self, holder: Any, key: Any, value: Any, is_attribute: bool) -> None:
        holder = self.resolved(holder)
        if isinstance(holder, Unknown):
            return
        holder = self.one(holder)
        try:
            if isinstance(holder, Element):
                self.store_part(holder, key, value)
            elif isinstance(holder, DeviceArray) and not is_attribute:
                self.store_element(holder, key, value)
            elif is_array(holder) and (id(owner(holder)) in self.views_of_elements or getattr(holder, "_link", None)):
                raise self.refusal("it changes an array through a variable that holds one element; index the array")
            elif special_method(holder, "__setattr__" if is_attribute else "__setitem__"):
                raise Opaque(f"it stores into a `{type(holder).__name__}` through a method of its own")
            elif is_attribute:
                self._store_attribute(holder, key, value)
            else:
                self.store_item(holder, key, value)
        except Opaque as error:
            if isinstance(holder, Element | DeviceArray):
                raise self.refusal(error.unknown) from None
            self.spoil(holder, self.unknown(without_picture(error.unknown)))

    def _store_attribute(self, holder: Any, name: str, value: Any) -> None:
        member = inspect.getattr_static(type(holder), name, None)
        if isinstance(holder, Matrix) and (picked := swizzle_indices(name, entries(holder).shape)) is not None:
            self.store_item(entries(holder), picked, value)
        elif isinstance(holder, Struct):
            raise Opaque("it changes a struct in Python")
        elif isinstance(member, property) and not isinstance(holder, Visible):
            self.call(member.fset, [holder, value])
        elif not isinstance(member, property):
            self.write(attribute_place(holder, name), value)


def special_method(holder: object, name: str) -> FunctionType | None:
    """If the program's own class defines it."""
    method = inspect.getattr_static(type(holder), name, None)
    return method if isinstance(method, FunctionType) and is_users(method.__code__, method.__module__) else None


def converted_picture(picture: Picture, dtype: Any, *_: object) -> Picture:
    return replace(picture, white=white_of(dtype))


def without_picture(unknown: Unknown) -> Unknown:
    """What is made from a copy of an array is no longer that copy."""
    return Unknown(unknown.reason, unknown.line, unknown.blame, unknown.sources)
