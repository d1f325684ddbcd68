"""Draws programs that have derivatives: a few kernels of real arithmetic, and the Python that calls them.

Each source is plain Python too, given NumPy arrays for its fields. No loop has a race.
"""

import random

SIZE, TIMES = 5, 4
# Each field's shape after its first axis, which for `past` is time.
FIELDS = {"a": (), "b": (), "c": (), "u": (3,), "v": (3,), "m": (2, 2), "past": (SIZE,)}
KINDS = {"a": "number", "b": "number", "c": "number", "u": "vector", "v": "vector", "m": "matrix"}

FORMS = {
    "number": """{n} + {n}; {n} - {n}; {n} * {n}; -{n}; {n} / (1.5 + ti.sin({n})); ti.sin({n}); ti.cos({n});
        ti.tanh({n}); ti.exp(ti.sin({n})); ti.log(1 + ({n}) ** 2); ti.sqrt(0.5 + abs({n})); ti.rsqrt(2 + ti.cos({n}));
        abs({n}); ti.tan(ti.sin({n})); ti.asin(0.9 * ti.sin({n})); ti.acos(0.9 * ti.cos({n}));
        ti.atan2({n}, 2 + ti.sin({n})); (1.5 + ti.sin({n})) ** ti.cos({n}); ti.min({n}, {n}); ti.max({n}, {n});
        {n} % (2.3 + ti.sin({n})); ti.floor({n} + 0.123); ti.select({t}, {n}, {n}); ({n} if {t} else {n});
        {v}.dot({v}); {v}.norm(); {v}[{k} % 3]; {v}[1]; {m}[{k} % 2, 1]; {m}.determinant(); {m}.trace(); {v}.sum();
        wiggle({n}, {k})""",
    "vector": """{v} + {v}; {v} - {n}; {v} * {n}; {v} * {v}; {v}.cross({v}); ti.sin({v}); ti.max({v}, {n});
        ti.Vector([{n}, {n}, {n}]); {v} / (2 + ti.sin({n})); {v}.outer_product({v}) @ {v}; {v}.zxx;
        {v} @ {v}.outer_product({v}); ti.select({t}, {v}, {v})""",
    "matrix": """{m} + {m}; {m} @ {m}; {m}.transpose(); {m} * {n}; ti.Matrix([[{n}, {n}], [{n}, {n}]]);
        ti.cos({m}); (ti.sin({m}) + ti.Matrix([[4.0, 0], [0, 4]])).inverse()""",
}
CONSTANTS = {"number": "0.7", "vector": "ti.Vector([0.3, -0.2, 0.5])", "matrix": "ti.Matrix([[0.5, 0.1], [-0.3, 1]])"}

HELPER = """
@ti.func
def wiggle(x, count):
    for _ in range(count % 3):
        if x > 0.8123:
            return ti.sin(x) * x
        x = x * ti.cos(x) + 0.4
    return x
"""


class _Writer:
    def __init__(self, draw):
        self.draw, self.lines, self.names = draw, [], 0
        # What may be read, assigned to and added to here, by kind; and the integers in reach.
        self.readable, self.assignable = ({kind: [] for kind in FORMS} for _ in range(2))
        self.sums, self.integers, self.depth, self.in_loop = [], ["t"], 1, False

    def say(self, line):
        self.lines.append("    " * self.depth + line)

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def filled(self, text, depth=0):
        makers = {
            "n": lambda: f"({self.value('number', depth)})",
            "v": lambda: f"({self.value('vector', depth)})",
            "m": lambda: f"({self.value('matrix', depth)})",
            "k": lambda: f"({self.draw.choice(self.integers)} + {self.draw.randrange(3)})",
            "t": lambda: self.test(depth),
        }
        first, *rest = text.split("{")
        return first + "".join(makers[part[0]]() + part[2:] for part in rest)

    def value(self, kind, depth):
        if depth <= 0 or self.draw.random() < 0.2:
            return self.filled(self.draw.choice(self.readable[kind] * 4 + [CONSTANTS[kind]]))
        return self.filled(self.draw.choice(FORMS[kind].split(";")).strip(), depth - 1)

    def test(self, depth=1):
        return self.filled(self.draw.choice(["{n} > 0.1234", "{n} < {n} + 0.0123", "{k} % 2 == 0"]), min(depth, 1))

    def bounded(self, kind):
        return f"{self.draw.choice(['ti.sin', 'ti.tanh'])}({self.value(kind, self.draw.choice([1, 2, 2]))})"

    def block(self, header, statements, integer=None, is_loop=False, first=(), last=None):
        saved = [{kind: list(names) for kind, names in each.items()} for each in (self.readable, self.assignable)]
        outer = self.integers, self.in_loop
        self.say(header)
        self.depth += 1
        self.integers, self.in_loop = self.integers + [integer] * bool(integer), self.in_loop or is_loop
        for line in first:
            self.say(line)
        for _ in range(statements):
            self.statement()
        if last:
            self.say(last)
        self.depth -= 1
        (self.readable, self.assignable), (self.integers, self.in_loop) = saved, outer

    def statement(self):
        draw, kind = self.draw, self.draw.choice(["number", "number", "vector", "matrix"])
        choice = draw.choice(
            "declare assign assign assign sum sum".split() + "if if for while jump".split() * (self.depth < 5)
        )
        if choice == "assign" and self.assignable[kind]:
            target = self.filled(draw.choice(self.assignable[kind]))
            if kind == "vector" and draw.random() < 0.3:
                target, kind = target + self.filled(draw.choice(["[0]", "[{k} % 3]"])), "number"
            self.say(f"{target} {draw.choice(['=', '=', '+=', '-=', '*='])} {self.bounded(kind)}")
        elif choice == "sum" and self.sums:
            form, kind = draw.choice(self.sums)
            self.say(self.filled(form).replace("$", self.bounded(kind)))
        elif choice == "if":
            self.block(f"if {self.test()}:", draw.randint(1, 2))
            if draw.random() < 0.4:
                self.block("else:", 1)
        elif choice == "for":
            name = self.fresh("j")
            bounds = draw.choice(["3", "{k} % 4", "1, {k} % 5", "4, {k} % 3, -2"] + ["37 + t"] * (not self.in_loop))
            self.block(f"for {name} in range({self.filled(bounds)}):", draw.randint(1, 3), name, is_loop=True)
        elif choice == "while":
            self.say(f"{(name := self.fresh('w'))} = 0")
            header = f"while {name} < 3 and ({name} == 0 or {self.test()}):"
            self.block(header, draw.randint(1, 3), name, is_loop=True, first=[f"{name} += 1"])
        elif choice == "jump" and self.in_loop:
            self.block(f"if {self.test()}:", draw.randint(0, 1), last=draw.choice(["break", "continue"]))
        else:
            self.declare(kind)

    def declare(self, kind):
        self.say(f"{(name := self.fresh(kind[0]))} = {self.bounded(kind)}")
        self.readable[kind].append(name)
        self.assignable[kind].append(name)
        return name

    def section(self, variables, is_parallel):
        """Each field has one role in a parallel loop. In serial code, anything goes."""
        self.readable, self.assignable, self.sums = {kind: [] for kind in FORMS}, {kind: [] for kind in FORMS}, []
        own = "i" if is_parallel else f"{{k}} % {SIZE}"
        for name, kind in KINDS.items():
            anywhere = f"{name}[{{k}} % {SIZE}]"
            role = self.draw.choice(["read", "read", "own", "own", "sum", "extreme", "set"])
            if role == "read":
                self.readable[kind] += [anywhere, f"{name}[{own}]"]
            elif role == "own" or not is_parallel:
                self.readable[kind].append(f"{name}[{own}]")
                self.assignable[kind].append(f"{name}[{own}]")
            elif role == "extreme" and kind == "number":
                self.sums.append((f"ti.atomic_{self.draw.choice(['min', 'max'])}({anywhere}, $)", kind))
            else:
                self.sums.append((f"{name}[i] = $" if role == "set" else f"{anywhere} += $", kind))
        self.readable["number"].append(f"past[t, {{k}} % {SIZE}]")
        self.assignable["number"].append(f"past[t + 1, {own}]")
        for name in variables:
            if is_parallel and self.draw.random() < 0.5:
                self.sums.append((f"{name} += $", "number"))
            else:
                self.readable["number"].append(name)
                self.assignable["number"] += [name] * (not is_parallel)
        if is_parallel:
            self.block(f"for i in range({SIZE}):", self.draw.randint(2, 5), "i", first=self.skip())
        else:
            self.block("if t >= 0:", self.draw.randint(1, 3))

    def skip(self):
        return [f"if {self.test()}: continue"] * (self.draw.random() < 0.2)

    def kernel(self, name):
        self.lines += ["", "@ti.kernel", f"def {name}(t: ti.i32):"]
        variables = [self.fresh("s") for _ in range(self.draw.choice([0, 0, 1, 2]))]
        for variable in variables:
            self.say(f"{variable} = ti.sin(a[t])")
        for _ in range(self.draw.choice([1, 1, 2, 3])):
            self.section(variables, self.draw.random() < 0.75)
        for variable in variables:
            self.say(f"loss[None] += ti.sin({variable})")


def smooth_program(seed):
    draw = random.Random(seed)
    writer, names = _Writer(draw), [f"kernel{k}" for k in range(draw.choice([1, 1, 2]))]
    for name in names:
        writer.kernel(name)
    calls = [f"{draw.choice(names)}({draw.randrange(TIMES - 1)})" for _ in range(draw.randint(1, 4))]
    # These follow a kernel that touches everything: before that, a write would only set an input.
    extras = ["b.copy_from(c)", "c.fill(0.25)", "a[2] = 0.5", "past[1, 3] = -0.5", "score()"]
    if draw.random() < 0.5:
        calls[1:1] = ["score()", *draw.sample(extras, 2)]
    score = "a[i] * b[i] + ti.sin(c[i] + i) + u[i].dot(ti.cos(v[i])) + ti.sin(m[i]).sum()"
    return "\n".join(
        [
            HELPER,
            *writer.lines,
            f"\n@ti.kernel\ndef score():\n    for i in range({SIZE}):\n        loss[None] += {score}",
            f"        for t in range({TIMES}):\n            loss[None] += ti.sin(past[t, i] + t)",
            "\ndef run():",
            *(f"    {call}" for call in [*calls, "score()"]),
            "",
        ]
    )
