"""Operators, items, and the functions that have no source to follow: Python runs them, if nothing in them changes."""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np

from glisk.runtime.export.script.arithmetic import NAMED, meaning_of
from glisk.runtime.export.script.flow import Flow
from glisk.runtime.export.script.heap import MOST_CASES, SMALL, Access, Place, boxed, entries, is_array, owner
from glisk.runtime.export.script.values import (
    MISSING,
    Ended,
    Fork,
    Number,
    Opaque,
    StandIn,
    Unknown,
    converted,
    is_float,
    is_number,
    operate,
    truth,
)
from glisk.transpiler.frontend.values import matrix
from glisk.transpiler.frontend.values.host import OPERATIONS
from glisk.transpiler.frontend.values.matrix import Matrix, MatrixType

# Of a sequence that is gone through item by item.
MOST_ITEMS = 100_000

_OPERATORS = OPERATIONS | {"pos": operator.pos}
# They look at containers, and not at what is in them.
_SHALLOW = (len, list, tuple, dict, zip, enumerate, reversed, slice)
_HARMLESS = {"builtins", "math", "operator", "_operator", "itertools", "colorsys", "copy", "posixpath", "ntpath"}
_HARMLESS |= {"numpy", "glisk", "_contextvars", "pathlib"}
_NOT_HARMLESS = (input, open, exec, eval, next, id, delattr, globals, locals, vars, np.copyto, np.put, np.place)
_NOT_HARMLESS += (np.putmask, np.fill_diagonal, np.load, np.loadtxt, np.fromfile)  # type: ignore[assignment]
_ARRAY_MUTATORS = {"fill", "sort", "put", "resize", "partition"}
_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault"}
_MUTATORS |= {"popitem", "add", "discard", "popleft", "appendleft"}
_IMMUTABLE = (str, bytes, int, float, tuple, range, frozenset, np.generic)


@dataclass(eq=False)
class Text(StandIn):
    """Strings, and changing numbers with their formats."""

    parts: Sequence[Any]


def _is_output(function: Any) -> bool:
    """Whether it only shows or saves what it is given."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    return function is print or name.startswith(("save", "write", "imwrite", "tofile")) or module == "logging"


class Library(Flow):
    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] = {}) -> Any:
        raise NotImplementedError

    def natively(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            result = function(*arguments, **keywords)
        except (Opaque, Fork):
            raise
        except Exception as error:
            raise Opaque(f"following it gives {type(error).__name__}: {error}") from None
        given = [*arguments, getattr(function, "__self__", None)]
        if is_array(result) and not any(is_array(x) and owner(x) is owner(result) for x in given):
            is_picked = any(type(x) in (list, tuple, dict) and _holds(x, result) for x in given)
            return result if is_picked else self.born(result)
        return self.born(result) if isinstance(function, type) and isinstance(result, function) else result

    def computed(
        self, function: Any, meaning: Any, arguments: Sequence[Any], count: int | None = None, **named: Any
    ) -> Any:
        """`function` gives the result's type, and `meaning` its numbers from those of the first `count` arguments."""
        self.require_unchanged(arguments)
        if self.is_plain(tuple(arguments)):
            return self.natively(function, *self.plain(tuple(arguments)), **self.plain(named))
        self.risks += getattr(function, "__module__", "") == "math" or function is int
        options, named = self.plain(tuple(arguments[count or len(arguments) :])), self.plain(named)
        sample = self.natively(function, *self.sample(tuple(arguments)), **named)
        numbers = self.natively(meaning, *map(self.numbers, arguments[:count]), *options, **named)
        if is_array(sample):
            return self.array_like(sample, numbers if isinstance(numbers, np.ndarray) else boxed([numbers], ()))
        number = numbers[()] if isinstance(numbers, np.ndarray) else numbers
        # Which of `min`'s operands the sample took says nothing about the others.
        return number if is_float(number) and function in (min, max) else converted(number, type(sample))

    def operate(self, name: str, *operands: Any) -> Any:
        operands = tuple(map(self.one, operands))
        if all(map(is_number, operands)) and name not in ("~", "pos", "@"):
            self.risks += name in ("/", "//", "%", "**") and isinstance(operands[1], Number)
            return self.natively(operate, name, *operands)
        if not any(map(is_array, operands)) and any(isinstance(x, list | tuple) for x in operands):
            if name in ("==", "!=") and not self.is_plain(operands):
                equal = self._are_equal(*operands)
                return equal if name == "==" else operate("not", equal)
            if name in ("+", "*"):
                return self.born(self.natively(_OPERATORS[name], *map(self._shallow, operands)))
        if any(isinstance(x, str | Text | None) for x in operands) and not self.is_plain_text(operands):
            if name in ("==", "!="):
                return name == "!="
            if name != "+":
                raise Opaque("it makes text from a changing number")
            return Text([part for x in operands for part in (x.parts if isinstance(x, Text) else [x])])
        return self.computed(_OPERATORS[name], NAMED[name], operands)

    @staticmethod
    def is_plain_text(parts: Sequence[Any]) -> bool:
        return not any(isinstance(each, StandIn) for each in parts)

    def _are_equal(self, first: Any, second: Any) -> Any:
        if type(first) is not type(second) or len(these := self.items(first)) != len(those := self.items(second)):
            return False
        equal = True
        for pair in zip(these, those, strict=True):
            equal = operate("and", equal, self.truth(self.operate("==", *pair)))
        return equal

    def contains(self, container: Any, item: Any) -> Any:
        container = self.one(container)
        if type(container) is dict or isinstance(container, str):
            return self.natively(operator.contains, self._shallow(container), self.pinned(item))
        if isinstance(container, set | frozenset | range) and self.is_plain(item):
            return self.plain(item) in self.plain(container)
        found = False
        for each in self.items(container):
            found = operate("or", found, self.truth(self.operate("==", item, each)))
        return found

    def truth(self, value: Any) -> Any:
        value = self.one(value)
        if isinstance(value, Number):
            return truth(value)
        if is_array(value) and not self.is_plain(value):
            how = "any" if type(value).__name__ == "_Differences" else "all"
            return isinstance(value, Matrix) and entries(value).dtype != bool or NAMED[how](self.numbers(value))
        if type(value) in (list, tuple, dict):
            return bool(self._shallow(value))
        self.require_unchanged([value])
        return self.natively(bool, self.plain(value))

    def _shallow(self, value: Any) -> Any:
        """A container as it is now, with what is in it left alone."""
        value = self.one(value)
        if type(value) is list:
            return list(self.contents(value))
        if type(value) is dict:
            return self.members(value)
        self.require_unchanged([value])
        return value if isinstance(value, tuple) else self.pinned(value)

    def items(self, value: Any) -> list[Any]:
        value = self.one(value)
        if isinstance(value, Matrix):
            return list(self.contents_as_lists(value))
        if isinstance(value, np.ndarray) and value.ndim and self.is_overlaid(value):
            return list(value if value.ndim > 1 else self.numbers(value))
        value = self._shallow(value)
        if isinstance(value, Iterator) and not self.is_younger(value, self.era):
            raise Opaque("it takes items from an iterator that was made before")
        found = self.natively(lambda: [x for _, x in zip(range(MOST_ITEMS + 1), value, strict=False)])
        if len(found) > MOST_ITEMS:
            raise Opaque(f"it goes through more than {MOST_ITEMS:,} items")
        return list(map(self.resolved, found))

    def contents_as_lists(self, array: Any) -> Any:
        """What `tolist` gives."""
        kind = type(entries(array).dtype.type(0).item())

        def listed(part: Any) -> Any:
            if isinstance(part, np.ndarray):
                return self.born(list(map(listed, part))) if part.ndim else listed(part[()])
            return part if isinstance(part, Unknown) else converted(part, kind)

        return listed(self.numbers(array)) if self.is_overlaid(array) else self.born(np.asarray(array).tolist())

    def _index(self, index: Any, length: int) -> Any:
        index = self.one(index)
        if isinstance(index, Number) and not index.count and 0 < length <= MOST_CASES:
            self.risks += 1
            index = self.resolved(operate("%", index, length))
        return self.pinned(index)

    def item(self, holder: Any, index: Any) -> Any:
        holder = self.one(holder)
        if type(holder) is dict:
            self.check_unspoilt(holder)
            if (found := self.read(Place(holder, key := self.pinned(index), Access.ITEM))) is MISSING:
                raise Opaque(f"it looks for the missing key {key!r}")
            return found
        if isinstance(holder, list | tuple):
            items = self._shallow(holder) if type(holder) is list else holder
            found = self.natively(operator.getitem, items, key := self._index(index, len(items)))
            return self.born(found) if isinstance(key, slice) else self.resolved(found)
        if not is_array(holder):
            return self.natively(operator.getitem, self.plain(holder), self.pinned(index))
        key = self._index(index, len(holder) if holder.ndim else 0)
        self.check_unspoilt(owner(holder))
        part = self.natively(operator.getitem, holder, key)
        if not self.is_overlaid(holder) or is_array(part) and owner(part) is owner(holder):
            return part
        numbers = self.numbers(holder)[key]
        return self.array_like(part, numbers) if is_array(part) else self.resolved(numbers)

    def store_item(self, holder: Any, index: Any, value: Any) -> None:
        holder = self.one(holder)
        if type(holder) is dict:
            self.write(Place(holder, self.pinned(index), Access.ITEM), value)
        elif type(holder) is list:
            items = self._shallow(holder)
            key = self._index(index, len(items))
            self.natively(operator.setitem, items, key, self.items(value) if isinstance(key, slice) else value)
            self.write(Place(holder), tuple(items))
        elif is_array(holder) and owner(holder).size <= SMALL:
            key = self._index(index, len(holder) if holder.ndim else 0)
            self.natively(self.overwrite, holder, key, value if isinstance(value, Unknown) else self.numbers(value))
        else:
            self._require_fresh(holder)
            self.natively(operator.setitem, holder, self.plain(index), self.plain(value))

    def _require_fresh(self, value: Any) -> None:
        """Python may really change only what has been made on this very path."""
        if not self.is_younger(owner(value) if is_array(value) else value, self.era):
            raise Opaque(f"it changes a {type(value).__name__} in a way that only Python can")

    def call_library(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        holder, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        is_method = isinstance(function, BuiltinMethodType | MethodType) and not isinstance(holder, ModuleType | None)
        if function in (sys.exit, getattr(builtins, "exit", exit), getattr(builtins, "quit", exit)):
            raise Ended
        if _is_output(function):
            return None
        if is_method and not isinstance(holder, type):
            return self._call_method(function, holder, name, arguments, keywords)
        if (result := self._call_known(function, arguments, keywords)) is not MISSING:
            return result
        module = (getattr(function, "__module__", None) or type(function).__module__).split(".")
        is_seeded = function is np.random.default_rng and any(each is not None for each in arguments)
        if module[0] in _HARMLESS and "random" not in module and function not in _NOT_HARMLESS or is_seeded:
            if "out" not in keywords:
                self.require_unchanged([*arguments, *keywords.values()])
                result = self.natively(function, *self.pinned(tuple(arguments)), **self.pinned(dict(keywords)))
                return self.born(result) if is_seeded or isinstance(result, Iterator) else result
        raise self.unfollowed(f"it calls `{name or type(function).__name__}`", [*arguments, *keywords.values()])

    def unfollowed(self, what: str, given: Sequence[Any]) -> Opaque:
        """For a call that is not made, and might have changed what it was given."""
        unknown = self.unknown(f"{what}, which only Python can")
        for each in given:
            if isinstance(each, list | dict | set | np.ndarray):
                self.spoil(each, unknown)
        return Opaque(unknown)

    def _call_known(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """MISSING unless it is one of those that can take changing numbers."""
        if function in _SHALLOW:
            given = [x if function is slice else self._iterated(function, x) for x in arguments]
            result = self.natively(function, *given, **keywords)
            return self.born(list(result)) if isinstance(result, Iterator) else result
        if function is bool and arguments:
            return self.truth(arguments[0])
        if function is isinstance or function is type and len(arguments) == 1:
            value = self.one(arguments[0])
            return function(self.sample(value) if isinstance(value, StandIn) else value, *arguments[1:])
        if function in (sum, any, all) and not keywords:
            name, total = (
                ("+", [*arguments, 0][1]) if function is sum else ("or", False) if function is any else ("and", True)
            )
            for each in self.items(arguments[0]):
                total = self.operate(name, total, each if function is sum else self.truth(each))
            return total
        if function is divmod:
            return self.operate("//", *arguments), self.operate("%", *arguments)
        if function is map:
            columns = zip(*map(self.items, arguments[1:]), strict=False)
            return self.born([self.call(arguments[0], each) for each in columns])
        if function is str and arguments and isinstance(self.one(arguments[0]), Number):
            return Text([(arguments[0], "")])
        if function is matrix.apply and arguments[0] in NAMED:
            return self.computed(lambda *x: function(arguments[0], *x), NAMED[arguments[0]], arguments[1:])
        if function in (matrix.cast, Matrix, matrix.Vector):
            return self.computed(function, lambda x, *_, **__: x, arguments, 1, **keywords)
        if isinstance(function, MatrixType):
            return self.computed(function, lambda *parts: _arranged(parts, function.get_shape()), arguments)
        if isinstance(function, Hashable) and (found := meaning_of(function)):
            return self.computed(function, found[0], arguments, found[1], **keywords)
        return MISSING

    def _iterated(self, function: Any, value: Any) -> Any:
        value = self.one(value)
        if function is len and is_array(value):
            return value
        return self.items(value) if is_array(value) or isinstance(value, Iterator) else self._shallow(value)

    def _call_method(
        self, method: Any, holder: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        if is_array(holder):
            return self._call_array_method(holder, name, arguments, keywords)
        if type(holder) in (list, dict):
            return self._call_container_method(holder, name, arguments, keywords)
        is_harmless = type(holder).__module__.partition(".")[0] in ("glisk", "_contextvars", "pathlib")
        if not (isinstance(holder, _IMMUTABLE) or is_harmless and name not in _MUTATORS):
            if not self.is_younger(holder, self.era):
                raise self.unfollowed(f"it calls `{name}`", [holder, *arguments])
        return self.natively(method, *self.pinned(tuple(arguments)), **self.pinned(dict(keywords)))

    def _call_container_method(
        self, holder: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        try:
            copy = self._shallow(holder)
            takes_anything = name in ("append", "insert", "get", "setdefault")
            given = [self._shallow(x) if name in ("extend", "update") else x for x in arguments]
            if name not in ("append", "extend", "update"):
                given = [x if k and takes_anything else self.pinned(x) for k, x in enumerate(arguments)]
            result = self.natively(getattr(copy, name), *given, **keywords)
        except Opaque as error:
            if name in _MUTATORS:
                self.spoil(holder, self.unknown(error.unknown))
            raise
        if name in _MUTATORS and type(holder) is list:
            self.write(Place(holder), tuple(copy))
        elif name in _MUTATORS:
            for key in self.members(holder) | copy:
                self.write(Place(holder, key, Access.ITEM), copy.get(key, MISSING))
        return self.born(result) if name == "copy" else result

    def _call_array_method(self, array: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        method = getattr(type(array), name)
        if name == "fill":
            return self.store_item(array, ..., arguments[0])
        if name in _ARRAY_MUTATORS:
            raise self.unfollowed(f"it calls `{name}`", [array])
        if name in ("tolist", "to_list") or name == "item" and not arguments:
            return self.contents_as_lists(array.reshape(()) if name == "item" else array)
        if name in ("reshape", "transpose", "view", "ravel", "squeeze") and isinstance(array, np.ndarray):
            view = self.natively(method, array, *self.plain(tuple(arguments)))
            if owner(view) is owner(array):
                return view
        if name in ("copy", "astype", "to_numpy", "cast", "flatten"):
            meaning = np.ravel if name == "flatten" else lambda x, *_, **__: x
            return self.computed(method, meaning, [array, *arguments], 1, **keywords)
        if found := meaning_of(getattr(np, name, None)):
            return self.computed(method, found[0], [array, *arguments], found[1], **keywords)
        return self.natively(method, self.plain(array), *self.plain(tuple(arguments)), **self.plain(dict(keywords)))


def _holds(container: Any, value: object) -> bool:
    return any(each is value for each in (container.values() if isinstance(container, dict) else container))


def _arranged(parts: Sequence[Any], shape: tuple[int, ...]) -> Any:
    flat = [x for part in parts for x in (part.flat if isinstance(part, np.ndarray) else [part])]
    return boxed(flat * (math.prod(shape) // len(flat)), shape)
