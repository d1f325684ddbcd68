"""Recording what a call of plain Python can read, since it runs unseen.

That is taken to be the items of every container that it can reach, and the globals, closure variables and attributes
that the code met so far mentions by name. Once one of those has changed, a call that only computes a Python value is
repeated by the host at each launch instead. Any other call finds a `Varying` in place of each changing number,
and the kernel's own `print` and `isinstance`.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import operator
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import NamedTuple

import numpy as np

from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter import holders
from glisk.transpiler.frontend.interpreter.reach import CONSTRUCTORS, REFLECTION
from glisk.transpiler.frontend.interpreter.reads import Reads
from glisk.transpiler.frontend.values import stand_ins
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue
from glisk.transpiler.frontend.values.structs import Struct, StructType
from glisk.transpiler.frontend.values.varying import Varying, varies

# Of a NumPy array, these say nothing about its items.
_OUTLINE = ("shape", "ndim", "size", "dtype")
# Special methods that no plain use of an object calls. A dataclass's mention every one of its attributes.
_SELDOM_CALLED = frozenset({*CONSTRUCTORS, "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__del__"})
# Those that the interpreter calls itself.
_IMPLICIT = ("__len__", "__bool__", "__index__", "__float__", "__abs__")
_COMPARING = frozenset({"eq", "ne", "contains", "index", "count", "getitem", "get", "hash"})


_BUILT_IN = object()


class Loan(NamedTuple):
    holder: PythonValue
    key: object
    value: object
    stand_in: object

    def exchange(self, old: object, new: object) -> None:
        if old is _BUILT_IN:
            self.holder.setdefault(self.key, new)
        elif new is _BUILT_IN:
            if self.holder.get(self.key) is old:
                del self.holder[self.key]
        elif holders.contents(self.holder).get(self.key) is old:
            holders.put(self.holder, self.key, new)


class _Mentions(NamedTuple):
    variables: frozenset[str]
    attributes: frozenset[str]
    # Those of either kind that are used for more than an array's outline.
    wholly: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _mentions(code: CodeType) -> _Mentions:
    variables, attributes, wholly, imports = set(), set(), set(), set()
    for this, after in itertools.pairwise(dis.get_instructions(code)):
        if this.opname in ("COMPARE_OP", "CONTAINS_OP") and this.argval not in ("<", "<=", ">", ">="):
            attributes.add("__eq__")
        if this.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            variables.add(this.argval)
        elif this.opname == "IMPORT_NAME":
            imports.add(this.argval)
        elif this.opname.endswith(("LOAD_ATTR", "LOAD_METHOD", "SUPER_ATTR", "IMPORT_FROM")):
            attributes.add(this.argval)
        elif this.opname != "LOAD_DEREF":
            continue
        if not (after.opname == "LOAD_ATTR" and after.argval in _OUTLINE):
            wholly.add(this.argval)
    inner = [_mentions(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    own = variables, attributes, wholly, imports
    return _Mentions(*(frozenset(names).union(*others) for names, *others in zip(own, *inner, strict=True)))


def repeated(
    reads: Reads, function: PythonValue, arguments: Sequence[object], keywords: Mapping[str, object], is_static: bool
) -> Computed:
    """The result, if the host is to make the call at each launch. Otherwise NotImplemented."""
    tape, given = reads.tape, [*arguments, *keywords.values()]
    makes_record = isinstance(function, type) and holders.is_users(function.__module__)
    if not tape.changing or makes_record or function is setattr or _changes_its_owner(function):
        return NotImplemented
    guards, arrays, followed, wholes, exposed = tape.guards, tape.arrays, reads.followed, reads.wholes, reads.exposed
    tape.guards, tape.arrays, reads.followed, reads.wholes, reads.exposed = {}, {}, dict(followed), {}, {}
    loans = expose(reads, function, given)
    has_changed, known = any(guard.operands[0].varies for guard in tape.guards), reads.followed
    tape.guards, tape.arrays, reads.followed, reads.wholes, reads.exposed = guards, arrays, followed, wholes, exposed
    if not has_changed and not varies(given):
        return NotImplemented
    with lending(loans, is_static):
        return reads.derive(function, arguments, keywords, known)


@contextlib.contextmanager
def lending(loans: Sequence[Loan], is_static: bool) -> Iterator[None]:
    """Put the stand-ins where plain Python will look. Under `ti.static`, the built-ins stay Python's."""
    loans = [loan for loan in loans if loan.value is not _BUILT_IN or not (is_static or loan.key in loan.holder)]
    try:
        for loan in loans:
            loan.exchange(loan.value, loan.stand_in)
        yield
    finally:
        for loan in loans:
            loan.exchange(loan.stand_in, loan.value)


def _changes_its_owner(function: object) -> bool:
    is_method = isinstance(function, BuiltinMethodType) and isinstance(function.__self__, holders.CONTAINERS)
    return is_method and getattr(function, "__name__", "") not in ("get", "index", "count")


def expose(reads: Reads, function: PythonValue, given: Sequence[object], lends: bool = False) -> list[Loan]:
    """Rely on all that `function` may read when it is given these; with `lends`, except for the loans returned."""
    names = [each for each in given if type(each) is str]
    callee = (function.__func__, function.__self__) if isinstance(function, MethodType) else (function,)
    roots = [each for each in (*callee, *given) if type(each) not in holders.ATOMS and not isinstance(each, Expr)]
    key = (*map(id, roots), *names, lends)
    if key in reads.exposed:
        return reads.exposed[key]
    if function is getattr or function is hasattr or function is setattr:
        search = _Search(reads, names[:1] if function is not setattr else ["__setattr__"], asks=function is not setattr)
    else:
        search = _Search(reads, ["__eq__"] if getattr(function, "__name__", "") in _COMPARING else [])
        is_library = isinstance(function, FunctionType | type) and not holders.is_users(function.__module__)
        if function is vars or is_library and not function.__module__.startswith(("builtins", "glisk")):
            search.sees_all = True
    search.lends = lends and bool(reads.tape.changing)
    search.run(roots)
    if search.is_lazy and search.lends and search.loans:  # A generator would run after the loans have ended.
        return expose(reads, function, given)
    if all(id(each) in reads.followed or each is getattr for each in roots):
        reads.exposed[key] = search.loans
    return search.loans


def used_whole(reads: Reads, value: object) -> object:
    """What stands for a value that the interpreter is about to do anything with."""
    if holders.has_methods(value) and (id(value), "implicit") not in reads.exposed:
        if id(value) in reads.followed:
            reads.exposed[id(value), "implicit"] = []
        if names := [name for name in _IMPLICIT if isinstance(holders.declaration(value, name), FunctionType)]:
            _Search(reads, names, special=False).run([value])
    return reads.whole(value)


class _Search:
    def __init__(self, reads: Reads, names: Iterable[str], special: bool = True, asks: bool = False) -> None:
        """With `special`, objects' special methods count as mentioned. With `asks`, so does a missing attribute."""
        self._reads, self._special, self._asks = reads, special, asks
        self._names, self._wholly = set(names), set(names)
        self.sees_all = self.lends = self.is_lazy = False
        self.loans: list[Loan] = []
        self._seen: dict[int, object] = {}
        # Each with the names that have been looked for in it.
        self._objects: list[tuple[object, set[str]]] = []
        self._tables: list[tuple[str, object]] = []

    def run(self, roots: Iterable[object]) -> None:
        for root in roots:
            self._visit(root)
        while todo := [(each, done, names) for each, done in self._objects if (names := self._wanted(each) - done)]:
            for owner, done, names in todo:
                done |= names
                for name in sorted(names):
                    self._attribute(owner, name)
        for name, table in self._tables:
            if name in self._wholly or self.sees_all:
                self._reads.whole(table, lift=False)
            else:
                for part in ("shape", "dtype"):
                    self._reads.whole(self._reads.attribute(table, part, getattr(table, part), False), False)

    def _wanted(self, owner: object) -> set[str]:
        if not self.sees_all or isinstance(owner, Indexable | FunctionType):
            return self._names
        return self._names | {name for name in holders.contents(owner) if isinstance(name, str) and name[:2] != "__"}

    def _found(self, holder: object, key: object, name: str, value: object, taken: object) -> None:
        """A variable or an attribute has been read, as `taken`."""
        is_lent = self.lends and not isinstance(value, np.ndarray)
        if is_lent:
            taken = self._reads.whole(taken)
        if taken is not value:
            self.loans.append(Loan(holder, key, value, taken))
        self._visit(value, name, is_lent)

    def _visit(self, value: PythonValue, name: str = "", is_lent: bool = False) -> None:
        reads = self._reads
        if type(value) in holders.ATOMS or isinstance(value, Expr | Varying):
            return
        if name and isinstance(value, np.ndarray):
            return self._tables.append((name, value))
        if not is_lent:
            reads.whole(value, lift=False)
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._visit(getattr(value, "__func__", None))
            self._visit(value.__self__)
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            self._visit(next(getattr(value, x) for x in ("fget", "func", "__func__") if hasattr(value, x)))
        elif isinstance(value, functools.partial):
            for part in ("func", "args", "keywords"):
                self._visit(reads.attribute(value, part, getattr(value, part), lift=False))
        elif isinstance(value, weakref.ref) and (step := reads.way_to(value)) is not None:
            self._visit(reads.read("{0}()", step, value=value(), lift=False))
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self.sees_all = True
        elif isinstance(value, StructType):
            self._visit(value.instance_class)
        elif not isinstance(value, Function):
            self._object(value, is_lent)

    def _object(self, value: PythonValue, is_lent: bool) -> None:
        reads = self._reads
        if isinstance(value, (*holders.CONTAINERS, tuple, Struct, MappingProxyType)):
            held = value._entries if isinstance(value, Struct) else value
            for part in [*held, *held.values()] if isinstance(held, Mapping) else held:
                self._visit(part, is_lent=is_lent)
        if isinstance(value, Indexable) and isinstance(element := getattr(value, "_type", None), StructType):
            self._visit(element)
        kind = value if isinstance(value, type) else type(value)
        if isinstance(value, ModuleType) and not holders.is_users(value.__name__):
            return
        if holders.is_users_class(kind):
            special = {name for base in kind.__mro__[:-1] for name, x in vars(base).items() if _is_special(name, x)}
            self._names |= (special - _SELDOM_CALLED if self._special else set()) | {"__getattr__"}
            self._names |= set(CONSTRUCTORS) if kind is value else set()
        elif kind is value:
            return
        else:
            self._wrapped(value)
        if "__eq__" in self._names:
            reads.compare(value)
        self._objects.append((value, set()))

    def _wrapped(self, wrapper: object) -> None:
        """The user's functions inside a library's decorator, such as `cache`, `singledispatch` or `np.vectorize`."""
        inside = getattr(wrapper, "__dict__", {})
        for name in ("__wrapped__", "registry", "pyfunc") if callable(wrapper) else ():
            if name in inside:
                self._visit(self._reads.attribute(wrapper, name, inside[name], lift=False))

    def _function(self, function: FunctionType) -> None:
        reads, code, namespace = self._reads, function.__code__, function.__globals__
        if not holders.is_users(namespace.get("__name__")):
            return self._wrapped(function)
        if (step := reads.way_to(function)) is not None:
            same = reads.tape.constant(code), reads.tape.constant(namespace)
            reads.tape.guard("{0}.__code__ is {1} and {0}.__globals__ is {2}", step, *same)
        mentions = _mentions(code)
        self._names |= mentions.attributes
        self._wholly |= mentions.wholly
        self.is_lazy |= bool(code.co_flags & inspect.CO_GENERATOR)
        self.sees_all |= not REFLECTION.isdisjoint({*mentions.variables, *mentions.attributes})
        self.sees_all |= "hasattr" in mentions.variables
        for name in sorted(mentions.imports):  # Each may be relative to the function's package.
            for module in (name, name.partition(".")[0], f"{namespace.get('__package__')}.{name}".rstrip(".")):
                self._visit(sys.modules.get(module))
        for name in mentions.variables & stand_ins.FOR_HELPERS.keys():
            self.loans.append(Loan(namespace, name, _BUILT_IN, stand_ins.FOR_HELPERS[name]))
        for name in sorted(mentions.variables & namespace.keys()):
            if not stand_ins.is_lent(name, value := namespace[name]):
                self._found(namespace, name, name, value, reads.variable(function, name, value, self.lends))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            for value in holders.contents(cell).values():
                taken = value if step is None else reads.variable(function, name, value, self.lends)
                self._found(cell, None, name, value, taken)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._visit(reads.attribute(function, name, defaults, lift=False))
        if vars(function):
            self._objects.append((function, set()))

    def _attribute(self, owner: PythonValue, name: str) -> None:
        """Look without running any of the user's code."""
        reads, step = self._reads, self._reads.way_to(owner)
        if isinstance(owner, type):
            for base in owner.__mro__:
                if name in vars(base) and holders.is_users_class(base):
                    self._found(base, name, name, vars(base)[name], reads.in_body(base, name, self.lends))
            return
        declared = holders.declaration(owner, name)
        is_slot = isinstance(declared, MemberDescriptorType) and hasattr(owner, name)
        if name in getattr(owner, "__dict__", ()) and not isinstance(declared, property) or is_slot:
            value = getattr(owner, name)
            self._found(owner, name, name, value, reads.attribute(owner, name, value, self.lends))
        elif declared is not None and holders.has_methods(owner):
            if not hasattr(object, name) or isinstance(declared, FunctionType):
                reads.member(owner, name, self.lends)
                self._attribute(type(owner), name)  # Every base's, since `super()` may lead to any.
        elif self._asks and step is not None and declared is None and hasattr(owner, "__dict__"):
            reads.tape.guard("{1} not in {0}.__dict__", step, reads.tape.constant(name))
        if self.sees_all and step is not None and holders.is_record(owner) and hasattr(owner, "__dict__"):
            reads.tape.guard("len({0}.__dict__) == {1}", step, reads.tape.constant(len(vars(owner))))


def _is_special(name: str, value: object) -> bool:
    return name.endswith("__") and isinstance(value, FunctionType)
