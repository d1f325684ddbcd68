"""Draws places and expressions that are free of races, and in bounds unless the program is one that strays."""

from dataclasses import dataclass, field, replace

from tests.differential.choices import Choices

INTEGERS = ("i32", "i32", "i32", "u32", "i32", "i8", "u8", "i16", "u16", "i64", "u64")
FLOATS = ("f32",) * 7 + ("f64",)
INTEGER_LITERALS = (1, 0, 2, 3, -1, -3, 7, 8, 100, 255, -128, 40000, 2147483647, -2147483647)
FLOAT_LITERALS = (1.0, 0.0, 2.0, -1.0, 3.0, -5.0)
# How the indices of static loops are named.
STATIC = "u"


@dataclass(frozen=True)
class Type:
    scalar: str
    shape: tuple = ()

    @property
    def is_float(self):
        return self.scalar in FLOATS


@dataclass(eq=False)
class Storage:
    """An array or a variable, under all of its names. A plain element is one member, whose suffix is empty."""

    names: list
    members: dict  # Suffix, such as ".mass" -> Type.
    extents: tuple | None = None  # None for a variable.
    home: str = "local"  # Or "field", "ndarray".


@dataclass(frozen=True)
class Role:
    """What the running thread may do to a storage."""

    read: bool = True
    write: bool = True
    atomics: tuple = ("add", "sub", "min", "max", "and", "or", "xor")
    own: tuple = ()  # Leading indices that no other thread uses.
    # Other threads' elements may be read where nobody writes: at these leading indices, or in this component.
    foreign: tuple = ()
    frozen_component: int | None = None


READ = Role(write=False, atomics=())
FREE = Role()


@dataclass(frozen=True)
class Place:
    text: str
    type: Type
    storage: Storage
    role: Role


@dataclass
class Scope:
    roles: dict = field(default_factory=dict)  # Storage -> Role.
    indices: dict = field(default_factory=dict)  # Immutable integer -> its range.
    recent: list = field(default_factory=list)  # Places to use again: that is what the memory passes feed on.
    depth: int = 0
    work: int = 1  # About how often a statement here runs.
    exits: tuple = ()  # Which of break, continue and return are allowed.

    def inner(self, **changes):
        copies = {"roles": dict(self.roles), "indices": dict(self.indices), "recent": list(self.recent)}
        return replace(self, **copies | {"depth": self.depth + 1} | changes)


class Expressions(Choices):
    def __init__(self, choices):
        super().__init__(choices)
        kind = self.weighted(plain=4, straying=5, drawing=1)
        # In tenths, how often an index or an array's extent is wrong. With few mistakes, a missed one shows.
        self.straying = self.pick((1, 1, 2)) if kind == "straying" else 0
        self.draws = kind == "drawing"

    def index(self, scope, extent, nested=False):
        """An index below `extent`."""
        if extent == 1:
            return "0"
        known = list(scope.indices.items())
        way = self.weighted(variable=9 * bool(known), constant=3, computed=0 if nested else 2)
        if way == "constant":
            return str(self.pick((0, 1, extent - 1)))
        if way == "computed":
            return f"int({self.integer(scope, 1, nested=True)}) % {extent}"
        name, steps = self.pick(known + known[-2:])
        fits = steps.start >= 0 and steps.stop <= extent
        forms = [name] * 4 + [f"{name} // 2", f"{extent - 1} - {name}"] if fits else [f"{name} % {extent}"] * 2
        forms += [f"{name} + 1"] * 2 if steps.start >= -1 and steps.stop < extent else [f"({name} + 1) % {extent}"]
        return self.pick([*forms, f"ti.min(ti.max({name} - 1, 0), {extent - 1})"])

    def subscript(self, scope, extent, nested=False):
        """An index that may miss. A bad one is never a constant, which would only be refused."""
        if self.chance(5) or not self.chance(self.straying):
            return self.index(scope, extent, nested)
        varying = [name for name in scope.indices if not name.startswith(STATIC)]
        loaded = not nested and self.chance(4) and self.load(scope, False, True)
        if not (x := loaded or (varying and self.pick(varying))):
            return self.index(scope, extent, nested)
        return self.pick(
            (
                x,
                f"{x} + 1",
                f"{x} - 1",
                f"{x} % {extent + 1}",
                f"{x} % {extent} - 1",
                f"ti.min({x}, {extent - 1})",
                f"ti.min(ti.max({x}, 0), {extent})",
                f"ti.min(ti.max({x} - 1, -1), {extent - 1})",
                f"ti.min(ti.abs({x} * 1073741824), {extent - 1})",
                f"{x} & {extent}",
                f"{x} * 1073741824",
                f"ti.cast({x} - 1, ti.{self.pick(('u8', 'u32', 'u64', 'i8'))})",
                f"ti.cast({x}, ti.i64) << 32",
            )
        )

    def element(self, scope, storage, own=(), nested=False):
        name = self.pick(storage.names)
        if storage.extents is None:
            return name
        indices = [*own, *(self.subscript(scope, extent, nested) for extent in storage.extents[len(own) :])]
        return f"{name}[{', '.join(indices) or None}]"

    def place(self, scope, allowed, wanted=lambda _: True, nested=False):
        """An element or variable whose role is `allowed` and whose type is `wanted`, if there is one."""
        again = [place for place in scope.recent if allowed(place.role) and wanted(place.type)]
        if again and self.chance(5):
            return self.pick(again[-4:])
        options = [
            (storage, role, suffix)
            for storage, role in scope.roles.items()
            for suffix, kind in storage.members.items()
            if allowed(role) and wanted(kind)
        ]
        if not options:
            return None
        storage, role, suffix = self.pick(options + [option for option in options if option[0].home != "local"])
        kind = storage.members[suffix]
        if allowed(READ) and role.foreign and self.chance(4):
            return Place(self.element(scope, storage, role.foreign, nested) + suffix, kind, storage, READ)
        if role.frozen_component is not None:
            kind, others = Type(kind.scalar), [k for k in range(kind.shape[0]) if k != role.frozen_component]
            if allowed(READ) and self.chance(5):
                text = f"{self.element(scope, storage, (), nested)}[{role.frozen_component}]"
                return Place(text, kind, storage, READ) if wanted(kind) else None
            suffix = f"[{self.pick(others)}]"
        place = Place(self.element(scope, storage, role.own, nested) + suffix, kind, storage, role)
        scope.recent.append(place)
        return place if wanted(kind) else None

    def component(self, scope, place, nested=False):
        if not place.type.shape:
            return place
        indices = [
            self.subscript(scope, extent, nested) if self.chance(4) else str(self.below(extent))
            for extent in place.type.shape
        ]
        part = replace(place, text=f"{place.text}[{', '.join(indices)}]", type=Type(place.type.scalar))
        if place in scope.recent:
            scope.recent.append(part)
        return part

    def load(self, scope, is_float, nested=False):
        place = self.place(scope, lambda role: role.read, lambda kind: kind.is_float == is_float, nested)
        return place and self.component(scope, place, nested).text

    def integer(self, scope, depth, nested=False):
        """An integer of any width. Never a bare literal, whose arithmetic would be Python's."""

        def operand():
            return self.integer(scope, depth - 1, nested)

        def second():
            return f"{self.pick(INTEGER_LITERALS)}" if self.chance(4) else operand()

        if depth <= 0 or self.chance(2):
            way = self.weighted(load=7, index=2 * bool(scope.indices), literal=1, draw=3 * self.draws)
            if way == "draw":
                return self.pick(("ti.random(ti.i32)", "ti.random(ti.u32)", "int(ti.random(ti.f32) * 8)"))
            if way == "index":
                return f"int({self.pick(list(scope.indices))})"
            loaded = way == "load" and self.load(scope, False, nested)
            return loaded or f"ti.cast({self.pick(INTEGER_LITERALS)}, ti.{self.pick(INTEGERS)})"
        match self.weighted(arithmetic=8, divide=2, shift=1, extreme=1, unary=1, cast=2, truncate=1, choice=2):
            case "arithmetic":
                return f"({operand()} {self.pick('++--**&|^')} {second()})"
            case "divide":
                divisor = self.pick((3, 2, 8, 7, -3, -4)) if self.chance(7) else f"(({operand()} & 7) + 1)"
                if self.chance(self.straying) and (loaded := self.load(scope, False, True)):
                    divisor = self.pick((loaded, f"ti.max({loaded}, {self.below(2)})", f"({loaded} % 64 + 1)"))
                return f"({operand()} {self.pick(('//', '%'))} {divisor})"
            case "shift":
                count = self.below(8) if self.chance(7) else f"(int({operand()}) & 7)"
                return f"({operand()} {self.pick(('<<', '>>'))} {count})"
            case "extreme":
                return f"ti.{self.pick(('min', 'max'))}({operand()}, {second()})"
            case "unary":
                return f"{self.pick(('-', '~', 'ti.abs'))}({operand()})"
            case "cast":
                return f"ti.cast({operand()}, ti.{self.pick(INTEGERS)})"
            case "truncate":
                return f"int({self.real(scope, depth - 1, nested)})"
        condition = self.condition(scope, depth - 1, nested)
        if self.chance(5):
            return f"ti.select({condition}, {operand()}, {second()})"
        return f"(int({operand()}) if {condition} else int({second()}))"

    def real(self, scope, depth, nested=False):
        """A float with a small whole value."""

        def operand():
            return self.real(scope, depth - 1, nested)

        if depth <= 0 or self.chance(2):
            loaded = self.chance(9) and self.load(scope, True, nested)
            return loaded or f"ti.cast(int({self.integer(scope, 0, nested)}) % 9 - 4, ti.f32)"
        match self.weighted(add=6, scale=2, product=2, floor=1, extreme=1, unary=1, dot=1, choice=1):
            case "add":
                return f"({operand()} {self.pick('+-')} {self.pick(FLOAT_LITERALS) if self.chance(3) else operand()})"
            case "scale":
                return f"({self.pick(FLOAT_LITERALS)} * {operand()})"
            case "product":
                return f"({operand()} * ti.min(ti.max({operand()}, -2.0), 3.0))"
            case "floor":
                return f"ti.floor({operand()} * 0.25)"
            case "extreme":
                return f"ti.{self.pick(('min', 'max'))}({operand()}, {operand()})"
            case "unary":
                return f"{self.pick(('-', 'ti.abs'))}({operand()})"
            case "dot":
                return f"{self.tensor(scope, Type('f32', (self.pick((2, 3)),)), 0, nested)}.sum()"
        return f"ti.select({self.condition(scope, depth - 1, nested)}, {operand()}, {operand()})"

    def condition(self, scope, depth, nested=False):
        match self.weighted(compare=5, parity=3, logic=2 * (depth > 0), negate=depth > 0):
            case "compare":
                number = self.real if self.chance(3) else self.integer
                relation = self.pick(("<", ">", "<=", ">=", "!=", "=="))
                right = number(scope, 0, nested) if self.chance(6) else self.pick((0, 2, 5))
                return f"{number(scope, depth, nested)} {relation} {right}"
            case "parity":
                return f"{self.integer(scope, 0, nested)} % {self.pick((2, 3))} {self.pick(('==', '!='))} 0"
            case "negate":
                return f"not ({self.condition(scope, depth - 1, nested)})"
        left, right = (self.condition(scope, depth - 1, nested) for _ in range(2))
        return f"({left} {self.pick(('and', 'or'))} {right})"

    def scalar(self, scope, kind, depth, nested=False):
        return (self.real if kind.is_float else self.integer)(scope, depth, nested)

    def tensor(self, scope, kind, depth, nested=False):
        if depth > 0 and self.chance(6):
            left = self.tensor(scope, kind, depth - 1, nested)
            match self.weighted(
                elementwise=4, broadcast=2, extreme=1, average=kind.is_float, product=2 * (kind.shape[0] == 2)
            ):
                case "average":
                    weight, right = self.real(scope, 0, nested), self.tensor(scope, kind, 0, nested)
                    divisor = f"ti.select({self.condition(scope, 0, nested)}, 2.0, 4.0)"
                    return f"ti.floor(({weight} * {left} + {weight} * {right}) / {divisor})"
                case "elementwise":
                    return f"({left} {self.pick('+-')} {self.tensor(scope, kind, depth - 1, nested)})"
                case "broadcast":
                    return f"({left} {self.pick('+-*')} {self.scalar(scope, kind, 0, nested)})"
                case "extreme":
                    return f"ti.{self.pick(('min', 'max'))}({left}, {self.tensor(scope, kind, 0, nested)})"
            matrix = self.tensor(scope, Type(kind.scalar, (2, 2)), 0, nested)
            return f"({matrix}{self.pick(('', '.transpose()'))} @ {left})"

        def alike(other):
            return (other.shape, other.is_float) == (kind.shape, kind.is_float)

        if self.chance(8) and (place := self.place(scope, lambda role: role.read, alike, nested)):
            return place.text

        def parts(shape):
            if not shape:
                return self.scalar(scope, kind, 0, True) if self.chance(5) else f"ti.cast(2, ti.{kind.scalar})"
            return f"[{', '.join(parts(shape[1:]) for _ in range(shape[0]))}]"

        return f"ti.{'Vector' if len(kind.shape) == 1 else 'Matrix'}({parts(kind.shape)})"

    def value(self, scope, kind, depth=2):
        return self.tensor(scope, kind, min(depth, 1)) if kind.shape else self.scalar(scope, kind, depth)
