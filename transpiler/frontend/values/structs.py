"""Structs and argument packs. In a kernel too they are Python objects, with one value or place for each member."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, MutableMapping
from typing import Any, Self, TypeAlias, TypeGuard

import numpy as np

from glisk.transpiler.errors import KernelRuntimeTypeError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state import updates
from glisk.transpiler.frontend.state.context import active_tracer, current
from glisk.transpiler.frontend.values.annotations import Annotation, NDArray, parameter_type
from glisk.transpiler.frontend.values.datatypes import CompoundType, DataType, MatrixType, convert
from glisk.transpiler.frontend.values.expr import Expr, variable
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.members import HasMembers, Link
from glisk.transpiler.frontend.values.scalars import is_scalar_type, scalar_type
from glisk.transpiler.public import public


@public("glisk")
class Struct(HasMembers):
    """Named members, from keywords or one dictionary. Lists become vectors, and dictionaries structs."""

    _entries: dict[str, object]
    _type: StructType | None = None
    _link: Link | None = None

    def __init__(self, /, *dictionary: Mapping[str, object], **members: object) -> None:
        if dictionary and (members or len(dictionary) > 1 or not isinstance(dictionary[0], dict)):
            raise KernelSyntaxError(f"a {type(self).__name__} is made from keywords, or from one dictionary")
        given = dictionary[0] if dictionary else members
        vars(self)["_entries"] = {name: type(self)._member(value) for name, value in given.items()}

    @classmethod
    def _member(cls, value: object) -> object:
        if isinstance(value, list | tuple):
            return Matrix(value)
        return cls(value) if isinstance(value, dict) else snapshot(value)

    @staticmethod
    def _annotates() -> None:
        """As a parameter's annotation, the class fixes no type."""

    @staticmethod
    def _over(struct_type: StructType, entries: dict[str, object]) -> Struct:
        """A struct over `entries` as they are."""
        struct: Struct = object.__new__(struct_type.instance_class)
        vars(struct)["_entries"] = entries
        return struct

    @staticmethod
    def _linked(link: Link) -> Struct:
        """An array's element in Python scope. It has no `_entries` of its own: they are read at each use."""
        struct: Struct = object.__new__(type(link.form))
        vars(struct)["_link"] = link
        return struct

    @property
    def _names(self) -> KeysView[str]:
        entries: dict[str, object] = (self if self._link is None else self._link.form).__dict__.get("_entries", {})
        return entries.keys()

    def _map(self, function: Callable[[str, object], object]) -> Self:
        """A struct of the same kind, with `function(name, value)` for each member."""
        struct = object.__new__(type(self))
        vars(struct)["_entries"] = {name: function(name, value) for name, value in self._entries.items()}
        return struct

    def _users_attribute(self, name: str) -> Computed:
        if name in self._names:
            return self._get(name)
        if name in _INTERNAL_NAMES and self._type is not None and name in self._type.methods:
            method: PythonValue = self._type.methods[name]
            return method.__get__(self, type(self)) if hasattr(method, "__get__") else method
        return NotImplemented

    def __getattr__(self, name: str) -> Computed:
        if name == "_entries" and self._link is not None:
            return {member: self._link.read_part(member) for member in self._names}
        if name in self._names:
            return self._get(name)
        raise self._no_member(name)

    def _no_member(self, name: str) -> AttributeError:
        return AttributeError(f"the struct has no member `{name}`: it has {', '.join(self._names)}")

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._names:
            self._set(name, value)
        elif hasattr(getattr(type(self), name, None), "__set__"):
            object.__setattr__(self, name, value)
        else:
            raise self._no_member(name)

    def __getitem__(self, name: str) -> Computed:
        return self._get(name)

    def __setitem__(self, name: str, value: object) -> None:
        self._set(name, value)

    def _get(self, name: str) -> Computed:
        member = self._entries[name] if self._link is None else self._link.read_part(name)
        return member._handed_out() if isinstance(member, Expr | Struct) else member

    def _handed_out(self) -> Struct:
        tracer = active_tracer.get()
        if tracer is None or tracer.watcher is None or not is_place(self):
            return self
        held = self._map(lambda _, member: member)
        tracer.held[id(held)] = held
        return held

    def _set(self, name: str, value: object) -> None:
        if self._link is not None and self._type is not None:
            self._link.write_part(name, self._type.cast_member(name, moved(value)))
        elif is_place(member := self._entries[name]):
            replace(member, value)
        else:
            self._entries[name] = self._member(value) if self._type is None else self._type.cast_member(name, value)

    def _assign(self, value: object) -> None:
        for name, member in members_of(snapshot(value), list(self._names)).items():
            self._set(name, member)

    __iter__ = None

    def __len__(self) -> int:
        return len(self._names)

    @property
    def entries(self) -> dict[str, Computed]:
        return self._entries

    @property
    def keys(self) -> list[str]:
        return list(self._names)

    @property
    def items(self) -> ItemsView[str, Computed]:
        return self._entries.items()

    @property
    def methods(self) -> dict[str, PythonValue]:
        return {} if self._type is None else self._type.methods

    def to_dict(self, include_methods: bool = False, include_ndim: bool = False) -> dict[str, Computed]:
        """The members as nested dictionaries and lists."""
        return {
            name: Struct.to_dict(x) if isinstance(x, Struct) else x.to_list() if isinstance(x, Matrix) else x
            for name, x in self._entries.items()
        }

    def __reduce__(self) -> tuple[object, ...]:
        untyped = ArgPack if isinstance(self, ArgPack) else Struct
        return (untyped if self._type is None else self._type.cast), (dict(self._entries),)

    def __repr__(self) -> str:
        return str(Struct.to_dict(self))

    @staticmethod
    def field(
        members: Mapping[str, DataType],
        methods: Mapping[str, object] | None = None,
        *rest: PythonValue,
        **options: PythonValue,
    ) -> Any:
        """A field of structs with these member types; takes `shape` and the other options of `ti.field`."""
        return StructType(members, methods).field(*rest, **options)


@public("glisk")
class ArgPack(Struct):
    """Kernel arguments bundled under one name. Unlike a struct, it may hold arrays."""


_ATTRIBUTES = frozenset([*dir(Struct), "_entries"])
_INTERNAL_NAMES = frozenset(name for name in _ATTRIBUTES if name[0] == "_" and name[-1] != "_")

# A variable, an array's element, or a struct of those.
Assignable: TypeAlias = Expr | Struct
# Only an argument pack has arrays among its members.
MemberType: TypeAlias = DataType | NDArray


@public("glisk.lang.struct")
class StructType(CompoundType):
    """Member types by name, in order. Calling it takes the members by position or name; those left out are zero."""

    value_class = Struct

    def __init__(
        self,
        members: Mapping[str, object],
        methods: Mapping[str, object] | None = None,
        name: str = "",
        declared: type = object,
    ) -> None:
        """`declared` is the class that `@ti.dataclass` was given."""
        self._declared = declared
        self._members = {key: self._checked(key, member) for key, member in members.items()}
        self.methods = dict(methods or {})
        self.__name__ = name or self.value_class.__name__
        body = {name: x for name, x in self.methods.items() if name not in _INTERNAL_NAMES}
        if _ATTRIBUTES.isdisjoint(self._members) and len(body) == len(self.methods):
            body.setdefault("__getattribute__", object.__getattribute__)  # No name is contested, and this is faster.
        bases = (self.value_class, declared) if _calls_super(declared) else (self.value_class,)
        self.instance_class = type(self.__name__, bases, {**body, "_type": self})

    @functools.cached_property
    def _as_base(self) -> type:
        inherited = {} if self._declared is not object else self.methods
        return type(self.__name__, (self._declared,), {**inherited, "__annotations__": self._members})

    def __mro_entries__(self, bases: object) -> tuple[type]:
        """What a class that derives from it really derives from."""
        return (self._as_base,)

    def is_base_of(self, value: object) -> bool:
        """Whether it is a struct of a dataclass that derives from this type."""
        found = value._type if isinstance(value, Struct) else None
        return found is not None and "_as_base" in vars(self) and issubclass(found._declared, self._as_base)

    def _checked(self, name: str, member: object) -> MemberType:
        if not (is_scalar_type(member) or isinstance(member, CompoundType)) or isinstance(member, ArgPackType):
            raise InvalidMember(f"member `{name}` needs a scalar, vector, matrix or struct type, not {member!r}")
        return member

    @property
    def members(self) -> MemberTypes:
        return MemberTypes(self)

    def __call__(self, /, *values: object, **named: object) -> Computed:
        hook = next((name for name in ("__init__", "__post_init__") if name in self.methods), None)
        if hook is None:
            return self._from_members(*values, **named)
        struct = self._from_members() if hook == "__init__" else self._from_members(*values, **named)
        if active_tracer.get() is not None:
            struct = _as_variable(self.__name__.lower(), struct)
        getattr(struct, hook)(*(values if hook == "__init__" else ()), **(named if hook == "__init__" else {}))
        return snapshot(struct)

    def _from_members(self, /, *values: object, **named: object) -> Struct:
        if len(values) > len(self._members):
            raise KernelSyntaxError(f"{self.__name__} has {len(self._members)} members, but got {len(values)} values")
        given = dict(zip(self._members, values, strict=False))
        for name in named:
            if name in given or name not in self._members:
                problem = "is given twice" if name in given else f"is not one of {', '.join(self._members)}"
                raise KernelSyntaxError(f"{self.__name__}'s member `{name}` {problem}")
        return self.cast(self._defaults() | given | named)

    def _defaults(self) -> dict[str, object]:
        return dict.fromkeys(self._members, 0)

    def cast(self, value: object) -> Struct:
        entries = members_of(value, list(self._members))
        return Struct._over(self, {name: self.cast_member(name, x) for name, x in entries.items()})

    def cast_member(self, name: str, value: object) -> object:
        member = self._members[name]
        if isinstance(member, NDArray):
            return value
        if isinstance(member, StructType) and not isinstance(value, Struct | dict):
            return member._from_members(value)
        if isinstance(value, int | float) and is_scalar_type(member) and active_tracer.get() is None:
            return float(value) if scalar_type(member).is_float else int(value)
        return convert(value, member)

    def filled_with_scalar(self, value: object) -> Struct:
        members = self._members.items()
        return self.cast(
            {name: x.filled_with_scalar(value) if isinstance(x, StructType) else value for name, x in members}
        )

    def __instancecheck__(self, value: object) -> bool:
        if self.is_base_of(value):
            return True
        if not isinstance(value, Struct) or list(value._names) != list(self._members):
            return False
        if value._type is not None:
            return self._layout() == value._type._layout()
        return all(_fits(value._get(name), member) for name, member in self.members.items())

    def _layout(self) -> list[object]:
        return [(name, x._layout() if isinstance(x, StructType) else x) for name, x in self.members.items()]

    def __getattr__(self, name: str) -> Computed:
        """A dataclass's static methods and constants."""
        if name not in vars(self).get("methods", ()):
            raise AttributeError(f"the struct type has no attribute `{name}`")
        return getattr(self.instance_class, name)

    def __setattr__(self, name: str, value: object) -> None:
        """As with any class, its instances see what it is given."""
        if "instance_class" not in vars(self) or name.startswith("_") or name in vars(self):
            return object.__setattr__(self, name, value)
        if name in self._members:
            raise AttributeError(f"`{self.__name__}.{name}` cannot have a default value: members start at zero")
        self.methods[name] = value
        setattr(self.instance_class, name, value)

    def __reduce__(self) -> str | tuple[object, ...]:
        return self.__name__ if "__module__" in vars(self) else (type(self), (self._members, self.methods))

    def __repr__(self) -> str:
        return f"{self.__name__}({', '.join(f'{name}={member}' for name, member in self.members.items())})"


class MemberTypes(MutableMapping[str, Any]):
    """A struct type's members, with `float` and `int` meaning today's defaults.

    Changing them changes the type: libraries add the members that their options need, before they make any field.
    """

    def __init__(self, owner: StructType) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        member = self._owner._members[name]
        return scalar_type(member) if is_scalar_type(member) else member

    def __setitem__(self, name: str, member: object) -> None:
        owner = self._owner
        owner._members[name] = owner._checked(name, member)
        if name in _ATTRIBUTES and vars(owner.instance_class).get("__getattribute__") is object.__getattribute__:
            delattr(owner.instance_class, "__getattribute__")

    def __delitem__(self, name: str) -> None:
        del self._owner._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner._members)

    def __len__(self) -> int:
        return len(self._owner._members)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))


@public("glisk.lang.argpack")
class ArgPackType(StructType):
    """The type of an `ArgPack`: members may be ndarrays and other packs too."""

    value_class = ArgPack
    is_pack = True

    def _defaults(self) -> dict[str, object]:
        return {}

    def _checked(self, name: str, member: object) -> MemberType:
        member = parameter_type(member)
        return member if isinstance(member, ArgPackType | NDArray) else super()._checked(name, member)

    def cast_member(self, name: str, value: object) -> object:
        member = self._members[name]
        if is_scalar_type(member) and isinstance(value, float | np.floating) and not scalar_type(member).is_float:
            raise KernelRuntimeTypeError(f"member `{name}` has type {scalar_type(member)}, but got {value!r}")
        return super().cast_member(name, value)


class InvalidMember(KernelTypeError, ValueError):
    """A struct type was given something that is not a member type."""


def members_of(value: object, names: list[str]) -> dict[str, object]:
    """The members of a struct or dictionary, which must be exactly `names`, in that order."""
    entries = value._entries if isinstance(value, Struct) else value
    if not isinstance(entries, dict):
        raise KernelTypeError(f"expected a struct or a dictionary with members {', '.join(names)}")
    if set(entries) != set(names):
        raise MemberMismatch(f"expected a struct with members {', '.join(names)}, not {', '.join(entries)}")
    return {name: entries[name] for name in names}


class MemberMismatch(KernelTypeError, KernelSyntaxError):
    """Two structs have different members."""


def _fits(value: PythonValue, member: MemberType) -> bool:
    if isinstance(member, MatrixType):
        return isinstance(value, Matrix | Expr) and value.get_shape() == member.get_shape()
    return member.__instancecheck__(value) if isinstance(member, StructType) else np.ndim(value) == 0


def is_place(value: object) -> TypeGuard[Assignable]:
    """Whether a kernel can assign to it."""
    if isinstance(value, Struct):
        return value._link is None and any(map(is_place, value._entries.values()))
    return isinstance(value, Expr) and value._is_place


def snapshot(value: object) -> object:
    """The value as it is now, whatever is assigned later to the variables and array elements in it."""
    if isinstance(value, Expr):
        return value._snapshot()
    if isinstance(value, Struct):
        return value._map(lambda _, member: snapshot(member))
    return value._snapshot() if isinstance(value, Matrix) else value


def moved(value: object) -> object:
    """What to assign to an element. In `a[0], a[1] = a[1], a[0]`, the second gets what the first replaced."""
    if type(value) in (float, int):
        return value
    if isinstance(value, Matrix | Struct) and value._link is not None:
        return value._link.moved()
    if isinstance(value, Expr | Struct) and (note := getattr(value, "__dict__", {}).get("_replaced")):
        before, after = note
        block = current().builder.current
        if all(part._value is not None and updates.is_current(part._value, block) for part in _leaves(after)):
            return before
    return value


def replace(target: Assignable, value: object) -> None:
    """Assign to all of it, and tell whoever holds it in plain Python what it was."""
    tracer = current()
    if tracer.watcher is None or isinstance(target, Expr) and not target.ndim:
        return target._assign(value)
    roots = _roots(target)
    holders = [
        held
        for held in tracer.held.values()
        if held is not target and _roots(held) <= roots and (isinstance(held, Expr) or isinstance(target, Struct))
    ]
    value, before = snapshot(moved(value)), [snapshot(moved(held)) for held in holders]
    with tracer.running_python(None):
        target._assign(value)
    for held, old in zip(holders, before, strict=True):
        vars(held)["_replaced"] = old, snapshot(held)


def _leaves(value: object) -> list[Expr]:
    if isinstance(value, Struct):
        return [part for member in value._entries.values() for part in _leaves(member)]
    return [value] if isinstance(value, Expr) else []


def _roots(value: object) -> set[object]:
    """The arrays and cells that it lies in. None stands for a part that has ended with its block."""
    parts = _leaves(value)
    return {None if x._region and x._region.ended else place.root for x in parts for place in x._places}


def _as_variable(name: str, value: PythonValue) -> Computed:
    if isinstance(value, Struct):
        return value._map(lambda key, member: _as_variable(f"{name}_{key}", member))
    return variable(name, value)


def struct(**members: DataType) -> Any:
    """The type of structs with these members."""
    return StructType(members)


def argpack(**members: Annotation) -> Any:
    """The type of argument packs with these members."""
    return ArgPackType(members)


def _calls_super(cls: type) -> bool:
    """If so, its structs must be instances of it."""
    attributes = (getattr(x, "fget", x) for base in cls.__mro__[:-1] for x in vars(base).values())
    functions = (inspect.unwrap(x) for x in attributes if inspect.isfunction(x) or inspect.ismethoddescriptor(x))
    return any(inspect.isfunction(x) and "super" in x.__code__.co_names for x in functions)
