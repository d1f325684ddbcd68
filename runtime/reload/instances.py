"""Bringing live instances up to date with their `__init__`s, and with the arguments that they are made with."""

from __future__ import annotations

import ast
import gc
import inspect
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from glisk.runtime.reload import syntax
from glisk.runtime.reload.attempt import ABSENT, Attempt, Source
from glisk.runtime.reload.carry import Carry
from glisk.runtime.reload.constructions import Construction, constructions
from glisk.runtime.reload.effects import Effects
from glisk.runtime.reload.functions import Functions
from glisk.runtime.reload.imprints import imprint
from glisk.runtime.reload.outline import Outline
from glisk.runtime.reload.reach import Reach
from glisk.runtime.reload.replay import Context, Replay
from glisk.runtime.reload.scopes import CallScope, Scope, class_of
from glisk.runtime.reload.statements import Role, Statement


class Instances:
    def __init__(self, attempt: Attempt, functions: Functions, effects: Effects) -> None:
        self.context = Context(attempt, functions, effects, self)
        self._attempt = attempt
        # Those made before this reload, and not yet brought up to date.
        self._waiting = {each: None for made in list(constructions.values()) for each in made if each.is_finished}

    def update(self, instance: object) -> None:
        for construction in constructions.get(id(instance), ()):
            if construction in self._waiting:
                self._replay(construction, construction.arguments())

    def update_rest(self) -> None:
        for construction in list(self._waiting):
            self.update(construction.instance())
        for source in self._attempt.sources.values():
            self._check_unfollowed(source)

    def call_again(self, scope: Scope, call: ast.Call, instance: object) -> bool:
        """If `call` made the instance, or set it up as one of its bases, give it the arguments as they are now."""
        is_base = isinstance(call.func, ast.Attribute) and call.func.attr == "__init__"
        if not is_base and scope.get(syntax.dotted(call.func) or "") is not type(instance):
            return False
        construction = self._called(scope, instance, is_base)
        if construction not in self._waiting or (function := _init(instance, construction)) is None:
            return False
        gathered = ast.Call(ast.parse("lambda *a, **k: (a, k)", mode="eval").body, call.args, call.keywords)
        for argument in (*call.args, *(each.value for each in call.keywords)):
            if not _only_reads(scope, argument):
                return False
        try:
            given, named = scope.evaluate(ast.copy_location(gathered, call))
            is_explicit = is_base and given and given[0] is instance
            bound = inspect.signature(function).bind(*(() if is_explicit else (instance,)), *given, **named)
        except Exception as error:
            raise scope.source.error(f"{type(error).__name__}: {error}", call) from None
        bound.apply_defaults()
        self._replay(construction, bound.arguments, follows_defaults=False)
        self.update(instance)
        return True

    def set_up_like(self, old: object, new: object, carry: Carry) -> bool:
        ours, theirs = constructions.get(id(old)), constructions[id(new)]
        if not ours or ours[0] not in self._waiting or theirs[0] in self._waiting:
            return False
        before, now = ours[0].arguments(), theirs[0].arguments()
        given = {
            name: old if each is new else carry(before.get(name, ABSENT), each, name) for name, each in now.items()
        }
        self._replay(ours[0], given, follows_defaults=False)
        self.update(old)
        return True

    def _called(self, scope: Scope, instance: object, is_base: bool) -> Any:
        made = constructions.get(id(instance), [])
        if is_base and isinstance(scope, CallScope):
            names = [each.code.co_qualname for each in made]
            made = made[names.index(scope.code.co_qualname) + 1 :] if scope.code.co_qualname in names else []
        return made[0] if made else None

    def _replay(self, construction: Construction, given: Mapping[str, Any], follows_defaults: bool = True) -> None:
        del self._waiting[construction]
        attempt, code, instance = self._attempt, construction.code, construction.instance()
        source = attempt.sources.get(id(construction.globals))
        old, new = (source.old.definition(code), source.new.definition(code)) if source else (None, None)
        if source is None or old is None or new is None:
            return
        before, arguments = construction.arguments(), dict(given)
        if follows_defaults and (function := _init(instance, construction)):
            arguments |= self._new_defaults(function, before)
        for parameter in (*new.args.posonlyargs, *new.args.args, *new.args.kwonlyargs):
            if parameter.arg not in arguments and parameter.arg not in syntax.local_names(old.args):
                raise source.restart(f"a live `{type(instance).__name__}` was made without `{parameter.arg}`", new)
        scope = CallScope(source, code, construction.cells(), construction.settled)
        scope.declare(syntax.bound_names(new.body) - source.new.shared_variables | arguments.keys())
        reassigned = syntax.bound_names(new.body)
        for name, value in arguments.items():
            if imprint(value) != imprint(before.get(name, ABSENT)):
                attempt.mark(scope.holder(name), name)
                if name not in reassigned or name not in before:
                    scope.set(name, value)
        ran, to_run = (dict.fromkeys(_with_helpers(scope, *each)) for each in ((source.old, old), (source.new, new)))
        Replay(self.context, scope, list(ran), list(to_run), arguments).run()
        attempt.on_success.append(lambda: construction.keep(arguments, scope.variables()))

    def _new_defaults(self, function: FunctionType, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """For the parameters that are new, or that were given their old defaults."""
        old = self.context.functions.old_defaults.get(function)
        parameters = inspect.signature(function).parameters.values() if old is not None else ()
        return {
            each.name: each.default
            for each in parameters
            if each.default is not each.empty and arguments.get(each.name, ABSENT) is (old or {}).get(each.name, ABSENT)
        }

    def _check_unfollowed(self, source: Source) -> None:
        """An instance that is not followed cannot be left half in the old program."""
        for name, [*_, (code, node)] in source.new.functions.items():
            owner = name.removesuffix(".__init__")
            kind = class_of(Scope(source).get(owner)) if owner != name and "<locals>" not in name else None
            if kind is None or (old := source.old.definition(code)) is None:
                continue
            is_edited = old is not node and syntax.fingerprint(old) != syntax.fingerprint(node)
            hidden = syntax.local_names(node)
            names = [each for each in syntax.reads(node) if each.partition(".")[0] not in hidden]
            if is_edited or Reach(self._attempt).reaches(Scope(source), names):
                kinds = [kind, *kind.__subclasses__()]
                if any(type(each) in kinds and id(each) not in constructions for each in gc.get_referrers(*kinds)):
                    raise source.restart(f"a live `{owner}` cannot be set up again", node)


def _init(instance: object, construction: Construction) -> FunctionType | None:
    found = (inspect.unwrap(vars(kind)["__init__"]) for kind in type(instance).__mro__[:-1] if "__init__" in vars(kind))
    name = construction.code.co_qualname
    return next((each for each in found if isinstance(each, FunctionType) and each.__qualname__ == name), None)


def _only_reads(scope: Scope, node: ast.expr) -> bool:
    """Whether evaluating it surely makes nothing with an identity, and changes nothing."""
    called = (scope.get(syntax.dotted(each.func) or "") for each in ast.walk(node) if isinstance(each, ast.Call))
    return all(getattr(each, "__module__", None) in ("builtins", "math") and each is not open for each in called)


def _with_helpers(scope: CallScope, outline: Outline, init: ast.FunctionDef) -> Iterator[Statement]:
    """Its statements, and the plain settings in the methods that it calls with no arguments, such as `reset`."""
    own = scope.code.co_varnames[0]
    for statement in outline.body(init):
        match statement.node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method), args=[])):
                helper = scope.get(f"{own}.{method}") if name == own else None
                if not isinstance(helper, FunctionType) or helper.__globals__ is not scope.globals:
                    pass
                elif node := outline.definition(helper.__code__):
                    hidden = (syntax.local_names(node) | syntax.local_names(init)) - {own}
                    settings = (each for each in outline.body(node) if each.role is Role.ASSIGNMENT)
                    yield from (each for each in settings if hidden.isdisjoint(syntax.variables(each.node)))
        yield statement
