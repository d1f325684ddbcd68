"""Finding every object that a call of plain Python could change.

The search starts from the function and its arguments. It follows items, closures, and those attributes and globals
that the code met so far mentions by name. It does not enter libraries.
"""

from __future__ import annotations

import dis
import functools
import gc
import io
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, MappingView
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter import holders
from glisk.transpiler.frontend.interpreter.holders import ATOMS, CONTAINERS, Contents
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct, StructType

# A table with more items than this is copied only if some code that was met can write to one.
_LARGE = 256
_WRITING_OPCODES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR")
_WRITING_NAMES = frozenset(
    """add append appendleft at clear copyto discard extend extendleft fill heappop heappush insert insort out pop
    popitem popleft put remove reverse rotate setdefault setitem shuffle sort update __setitem__""".split()
)
# With these, code can get at any attribute.
REFLECTION = frozenset({"getattr", "vars", "globals", "__dict__", "attrgetter", "methodcaller"})
CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_WRAPPERS = (functools.partial, MethodType, property, staticmethod, classmethod, MappingView)
_WAYS_TO_RANDOM = ("random", "numpy", "numpy.random")


class _Summary(NamedTuple):
    names: tuple[str, ...]
    writes: bool
    writes_globals: bool


@functools.lru_cache(maxsize=4096)
def _summary(code: CodeType) -> _Summary:
    inner = [_summary(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    words = [constant for constant in code.co_consts if isinstance(constant, str) and constant.isidentifier()]
    opcodes = {dis.opname[opcode] for opcode in code.co_code[::2]}
    return _Summary(
        (*code.co_names, *words, *(name for each in inner for name in each.names)),
        not opcodes.isdisjoint(_WRITING_OPCODES) or any(each.writes for each in inner),
        "STORE_GLOBAL" in opcodes or any(each.writes_globals for each in inner),
    )


class Reach:
    def __init__(self, roots: Iterable[object], names: Iterable[str], made: Container[int]) -> None:
        """`made` has the ids of the kernel's own objects."""
        # Each object that can change, with what it holds now.
        self.holders: list[tuple[object, Contents]] = []
        self.iterators: list[object] = []
        self.names: set[str] = set()
        # Whether the code may assign to variables, through a @ti.func or an atomic.
        self.assigns = False
        self.runs_users_code = False
        # All that is known to be there already, by id.
        self.seen: dict[int, object] = {}
        self._made, self._writes = made, False
        self._pending = list(roots)
        self._unmentioned: dict[str, list[object]] = {}
        self._large: list[PythonValue] = []
        self._classes: set[type] = set()
        self._mention(names)
        self._search()

    def _search(self) -> None:
        while self._pending:
            value = self._pending.pop()
            if type(value) not in ATOMS and not isinstance(value, Expr) and id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value)
            if not self._pending and self._large and (self._writes or not self.names.isdisjoint(_WRITING_NAMES)):
                while self._large:
                    self._hold(self._large.pop())
        for values in self._unmentioned.values():
            self.seen.update((id(value), value) for value in values)

    def _visit(self, value: PythonValue) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, Function):
            self.assigns = True
        elif isinstance(value, (*CONTAINERS, tuple, frozenset, np.ndarray)):
            self._visit_container(value)
        elif isinstance(value, StructType):
            self._mention(CONSTRUCTORS)
            self._offer_methods(value.methods)
        elif isinstance(value, CellType | Matrix):
            self._hold(value)
        elif isinstance(value, Struct):
            if value._link is None and not holders.has_runtime_values(
                value
            ):  # Otherwise assigning to a member emits a store.
                self._hold(value)
            self._offer_methods(value._type.methods if value._type else {})
        elif isinstance(value, type):
            self._mention(CONSTRUCTORS)
            self._visit_class(value)
        elif isinstance(value, ModuleType):
            if holders.is_users(value.__name__):
                self.holders.append((vars(value), holders.contents(vars(value))))
            if holders.is_users(value.__name__) or value.__name__ in _WAYS_TO_RANDOM:
                self._offer(vars(value))
        elif holders.is_random_generator(value):
            self._hold(value)
        elif holders.is_record(value):
            self.holders.append((value, held := holders.contents(value)))
            self._offer(held)
            self._mention(held if isinstance(value, holders.LIBRARY_RECORDS) else ())  # Their code is not searched.
            self._visit_class(type(value))
        else:
            self._visit_opaque(value)

    def _visit_function(self, function: FunctionType) -> None:
        if not holders.is_users(function.__globals__.get("__name__")):
            self._pending.append(vars(function).get("__wrapped__"))
            return
        summary, namespace = _summary(function.__code__), function.__globals__
        self.runs_users_code = True
        self._writes |= summary.writes
        self._mention(summary.names)
        if summary.writes_globals and id(namespace) not in self.seen:
            self.seen[id(namespace)] = namespace
            self.holders.append((namespace, holders.contents(namespace)))
        self._pending += [namespace[name] for name in summary.names if name in namespace]
        self._pending += [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]
        if summary.writes or vars(function):
            self.holders.append((function, held := holders.contents(function)))
            self._offer(held)

    def _visit_container(self, value: PythonValue) -> None:
        if (value.size if isinstance(value, np.ndarray) else len(value)) <= _LARGE or id(value) in self._made:
            self._hold(value)
        else:
            self._large.append(value)
            if not isinstance(value, np.ndarray):
                self._pending += itertools.islice(value.values() if isinstance(value, dict) else value, 8)
        if isinstance(value, np.ndarray):
            self._pending.append(value.base)
        if holders.is_users(type(value).__module__):
            self._visit_class(type(value))
            self._pending.append(getattr(value, "__dict__", None))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base not in self._classes and holders.is_users(base.__module__):
                self._classes.add(base)
                self.holders.append((base, held := holders.contents(base)))
                self._offer_methods(held)

    def _visit_opaque(self, value: PythonValue) -> None:
        if isinstance(value, Iterator) and (not isinstance(value, io.IOBase) or id(value) in self._made):
            self.iterators.append(value)
            self._pending += referents(value)
        elif isinstance(value, _WRAPPERS):
            self._pending += referents(value)
        elif isinstance(value, functools.cached_property):
            self._pending.append(value.func)
        elif callable(value):
            owner = getattr(value, "__self__", None)
            self._pending += [None if isinstance(owner, ModuleType) else owner, getattr(value, "__wrapped__", None)]

    def _hold(self, holder: PythonValue) -> None:
        if isinstance(holder, tuple | frozenset):
            self._pending += holder
            return
        self.holders.append((holder, held := holders.contents(holder)))
        if isinstance(holder, (*CONTAINERS, CellType, Struct)):
            self._pending += [value for value in held.values() if type(value) not in ATOMS]

    def _offer_methods(self, body: Mapping[str, object]) -> None:
        """Python calls special methods without their being mentioned."""
        special = {name: x for name, x in body.items() if name.endswith("__") and name not in CONSTRUCTORS}
        self._pending += [x for x in special.values() if isinstance(x, FunctionType | Function)]
        self._offer({name: x for name, x in body.items() if name not in special})

    def _offer(self, attributes: Mapping[Any, object]) -> None:
        is_any_wanted = not self.names.isdisjoint(REFLECTION)
        for name, value in attributes.items():
            if type(value) in ATOMS or name == "__builtins__":
                continue
            if is_any_wanted or name in self.names:
                self._pending.append(value)
            else:
                self._unmentioned.setdefault(name, []).append(value)

    def _mention(self, names: Iterable[str]) -> None:
        new = [name for name in names if name not in self.names]
        self.names.update(new)
        self.assigns |= any(name.startswith("atomic_") for name in new)
        for name in new if REFLECTION.isdisjoint(new) else list(self._unmentioned):
            self._pending += self._unmentioned.pop(name, ())


def referents(value: object) -> list[object]:
    """What an iterator or a wrapper keeps inside, which Python gives no other way to see."""
    return [each for each in gc.get_referents(value) if not isinstance(each, type | ModuleType)]


def newly_made(roots: Iterable[object], old: Container[int], made: Container[int]) -> Iterator[object]:
    """The holders and iterators that `roots` lead to without passing through anything `old` or already `made`."""
    pending = list(roots)
    met: set[int] = set()
    while pending:
        value: PythonValue = pending.pop()
        if type(value) in ATOMS or isinstance(value, Expr | type) or any(id(value) in x for x in (old, made, met)):
            continue
        met.add(id(value))
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, FunctionType):
            pending += value.__closure__ or ()
        elif isinstance(value, np.ndarray | Matrix) or holders.is_random_generator(value):
            pending.append(getattr(value, "base", None))
            yield value
        elif isinstance(value, (*CONTAINERS, CellType, Struct)) or holders.is_record(value):
            pending += holders.contents(value).values()
            yield value
        elif isinstance(value, (Iterator, *_WRAPPERS)):
            pending += referents(value)
            yield value
