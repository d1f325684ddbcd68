"""Draws the statements that one thread runs."""

from tests.differential.choices import indent
from tests.differential.expressions import FLOATS, FREE, INTEGERS, READ, STATIC, Expressions, Scope, Storage, Type

# Bounds the oracle's time: no statement runs much more often than this.
MAX_WORK = 600
OPERATORS = {"add": "+=", "sub": "-=", "and": "&=", "or": "|=", "xor": "^="}


def has_atomics(kind):
    return not kind.scalar.endswith("64")


class Statements(Expressions):
    def __init__(self, choices):
        super().__init__(choices)
        self.functions = []
        self.parameters = []  # The kernel's array parameters, which functions are handed too.

    def type(self):
        scalar = self.pick(FLOATS if self.chance(4) else INTEGERS)
        return Type(scalar, self.pick(((),) * 6 + ((2,), (3,), (3,), (4,), (5,), (2, 2))))

    def block(self, scope, most=3):
        return [line for _ in range(1 + self.below(most)) for line in self.statement(scope)]

    def statement(self, scope):
        nests = scope.depth < 3
        loops = nests and scope.work * 3 <= MAX_WORK
        way = self.weighted(
            store=6,
            update=7,
            declare=3,
            branch=3 * nests,
            loop=4 * loops,
            repeat=loops,
            leave=2 * bool(scope.exits),
            call=nests and scope.depth > 0,
            whole=1,
            large=nests and scope.work <= 70,
            discard=2 * self.draws,
            alias=1,
        )
        return getattr(self, way)(scope) or self.declare(scope)

    def variable(self, scope, members, value):
        name = self.name("v")
        scope.roles[Storage([name], members)] = FREE
        return [f"{name} = {value}"]

    def declare(self, scope, kind=None):
        kind = kind or self.type()
        return self.variable(scope, {"": kind}, f"ti.cast({self.value(scope, kind, 1)}, ti.{kind.scalar})")

    def alias(self, scope):
        """A run-time index, which may or may not equal the constant ones around it."""
        name, extent = self.name("k"), self.pick((2, 3, 4))
        line = f"{name} = int({self.integer(scope, 1)}) % {extent}"
        scope.indices[name] = range(extent)
        return [line]

    def target(self, scope, allowed):
        place = self.place(scope, allowed)
        return place and (self.component(scope, place) if self.chance(6) else place)

    def store(self, scope):
        place = self.target(scope, lambda role: role.write)
        return place and [f"{place.text} = {self.value(scope, place.type)}"]

    def update(self, scope, place=None):
        place = place or self.target(scope, lambda role: role.atomics)
        if not place:
            return None
        kind, text = place.type, place.text
        allowed = [name for name in place.role.atomics if not kind.is_float or name in ("add", "sub", "min", "max")]
        operation = self.pick(allowed + ["add"] * 5 * ("add" in allowed))
        value = self.value(scope, kind, 1)
        if not has_atomics(kind) and (place.storage.home != "local" or not place.role.write or scope.depth == 0):
            return [f"{text} = {text} + {value}"] if place.role.write else None
        if operation in OPERATORS and self.chance(7):
            return [f"{text} {OPERATORS[operation]} {value}"]
        call = f"ti.atomic_{operation}({text}, ti.cast({value}, ti.{kind.scalar}))"
        return self.variable(scope, {"": kind}, call) if place.role.read and self.chance(6) else [call]

    def whole(self, scope):
        """Copy a struct, or swap two places."""
        structs = [(s, role) for s, role in scope.roles.items() if len(s.members) > 1 and role.read]
        if structs:
            storage, role = self.pick(structs)
            value = self.element(scope, storage, role.own)
            targets = [(s, role) for s, role in structs if role.write and s.members == storage.members]
            if targets and self.chance(6):
                storage, role = self.pick(targets)
                return [f"{self.element(scope, storage, role.own)} = {value}"]
            return self.variable(scope, storage.members, value)
        first = self.place(scope, lambda role: role.write)
        second = first and self.place(scope, lambda role: role.write, lambda kind: kind == first.type)
        return second and [f"{first.text}, {second.text} = {second.text}, {first.text}"]

    def branch(self, scope):
        lines = [f"if {self.condition(scope, 1)}:", *indent(self.block(scope.inner(), 2))]
        return [*lines, "else:", *indent(self.block(scope.inner(), 2))] if self.chance(4) else lines

    def leave(self, scope):
        way = self.pick(scope.exits)
        condition, inner = self.condition(scope, 0), scope.inner()
        before = self.store(inner) or [] if self.chance(3) else []
        return [
            f"if {condition}:",
            *indent([*before, f"return {self.value(inner, Type('i32'), 1)}" if way == "return" else way]),
        ]

    def loop(self, scope):
        name, count = self.name("j"), self.pick([n for n in (3, 2, 4, 7, 18) if scope.work * n <= MAX_WORK])
        exits = ("break", "continue", *(way for way in scope.exits if way == "return"))
        inner = scope.inner(work=scope.work * count, exits=exits)
        inner.indices[name] = range(count)
        match self.weighted(constant=4, loaded=3, step=1, static=count < 4, grid=count == 4):
            case "constant":
                header = f"{name} in range({count})"
            case "loaded":
                start = f"{self.index(scope, count)}, " if self.chance(3) else ""
                header = f"{name} in range({start}int({self.integer(scope, 0)}) % {count + 1})"
            case "step":
                header = f"{name} in range({self.pick((f'0, {count}, 2', f'{count - 1}, -1, -1'))})"
            case "static":
                inner.indices[name := self.name(STATIC)] = inner.indices.pop(list(inner.indices)[-1])
                header, inner.exits = f"{name} in ti.static(range({count}))", exits[2:]
            case "grid":
                other = self.name("j")
                header = f"{name}, {other} in ti.ndrange(2, (-1, 1))"
                inner.indices |= {name: range(2), other: range(-1, 1)}
        return [f"for {header}:", *indent(self.block(inner))]

    def repeat(self, scope):
        name = self.name("n")
        inner = scope.inner(work=scope.work * 3, exits=(*scope.exits, "break", "continue"))
        condition = f" and {self.condition(scope, 0)}" if self.chance(6) else ""
        return [f"{name} = 0", f"while {name} < 3{condition}:", *indent([f"{name} += 1", *self.block(inner)])]

    def discard(self, scope):
        """A draw that nothing uses."""
        return [f"{self.name('v')} = ti.random(ti.{self.pick(('f32', 'i32'))})"]

    def large(self, scope):
        """A function of numbers alone, long enough to become a function of the shader, and two calls of it."""
        name, vector, index, kind = self.name("f"), self.name("v"), self.name("k"), Type("i32", (self.pick((3, 4)),))
        inner = Scope({Storage([vector], {"": kind}): FREE}, {index: range(kind.shape[0])}, depth=3)
        body = [f"{index} = {index} % {kind.shape[0]}"] * self.chance(5)  # Without this, it needs checks.
        for _ in range(18):
            part = self.subscript(inner, kind.shape[0]) if self.chance(3) else self.below(kind.shape[0])
            body.append(f"{vector}[{part}] = {vector}[{self.below(3)}] * 3 + {self.integer(inner, 1)}")
        self.functions += ["@ti.func", f"def {name}({vector}, {index}) -> ti.i32:"]
        self.functions += [*indent([*body, f"return {vector}.sum()"]), ""]
        given = f"ti.cast({self.tensor(scope, kind, 0)}, ti.i32)"
        calls = (f"{name}({given}, {self.index(scope, kind.shape[0])})" for _ in range(2))
        return self.variable(scope, {"": Type("i32")}, " - ".join(calls))

    def call(self, scope):
        """A function that may return early. It takes some variables by value and the rest by reference."""
        name, inner = self.name("f"), scope.inner(exits=("return",), recent=[])
        parameters = dict.fromkeys(self.parameters, ": ti.template()")
        parameters |= {index.split("[")[0]: "" for index in scope.indices}
        for storage, role in scope.roles.items():
            if storage.home == "local":
                copied = role.read and self.chance(5)
                parameters[storage.names[0]] = "" if copied else ": ti.template()"
                inner.roles[storage] = (FREE if role is not READ else READ) if copied else role
        body = [*self.block(inner), *self.leave(inner), *self.block(inner, 2), f"return {self.integer(inner, 1)}"]
        signature = ", ".join(parameter + annotation for parameter, annotation in parameters.items())
        self.functions += ["@ti.func", f"def {name}({signature}) -> ti.i32:", *indent(body), ""]
        call = f"{name}({', '.join(parameters)})"
        if self.chance(3):
            condition = f"{self.condition(scope, 0)} {self.pick(('and', 'or'))} {call} > 0"
            return [f"if {condition}:", *indent(self.block(scope.inner(), 1))]
        return self.variable(scope, {"": Type("i32")}, call)
