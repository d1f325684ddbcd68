"""Draws kernels of everyday Python: helpers, objects, lists and dictionaries, and values that change between calls.

Their oracle is Python itself, so their numbers stay small. Glisk may refuse one, if it names the line.
"""

from tests.differential.choices import Choices, indent

LIBRARY = """\
meaning = "python"
data = ti.field(ti.i32, (6,))
halves = ti.field(ti.f32, (6,))
hits = ti.field(ti.i32, (3,))
rows = ti.field(ti.i32, (6, 3))
pairs = ti.Vector.field(2, ti.i32, (6, 3))
out = ti.field(ti.i32, (6, 12))
sums = ti.field(ti.f32, (6,))
front = ti.{home}(ti.i32, (6,))
back = ti.{home}(ti.i32, (6,))
gain = 2
primes = [2, 3, 5]
settings = {{"step": 1, "rate": 0.5}}

def swap(array, i, a, b):
    array[i, a], array[i, b] = array[i, b], array[i, a]

def count(k, amount):
    hits[k] += amount

def bumped(x):
    x += 1
    return x

def rotate(items):
    items[0], items[1], items[2] = items[1], items[2], items[0]

def add_to(items, key, amount):
    items[key] += amount
    return items[key]

def larger(a, b):
    return a if a > b else b

def plain_gain(x):
    return x * gain

@ti.func
def traced_gain(x):
    return x * gain + settings["step"]

def offsetter(offset):
    def change(new):
        nonlocal offset
        offset = new
    return lambda x: x + offset, change

shifted, set_offset = offsetter(1)

class Tally:
    def __init__(self, start):
        self.count, self.last, self.bins = start, 0, [0, 1, 2]
    def add(self, amount):
        self.last = self.count
        self.count += amount
        return self.last
    def exchange(self, other):
        self.count, other.count = other.count, self.count
    @property
    def double(self):
        return 2 * self.count
    @double.setter
    def double(self, value):
        self.count = value // 2
    def __getitem__(self, k):
        return self.bins[k]
    def __setitem__(self, k, value):
        self.bins[k] = value + 1

@ti.data_oriented
class Simulation:
    def __init__(self):
        self.old, self.new, self.size, self.dt = front, back, 2, 0.5
    def record(self, i, amount):
        self.new[i] = self.old[i] % 7 + amount
    @property
    def area(self):
        return self.size * self.size

simulation = Simulation()
"""
CHANGES = (
    "gain = {n}",
    "primes[1] = {n}",
    'settings["step"] = {n}',
    'settings["rate"] = {n}.5',
    "simulation.size = {n} % 4",
    "simulation.dt = {n}.25",
    "simulation.old, simulation.new = simulation.new, simulation.old",
    "set_offset({n})",
)
FINAL = ("x", "y", "a.count", "a.last", "a[0] + 3 * a[1] + 9 * a[2]", "b.count", "items[0]", "items[1]", "items[-1]")
FINAL += ('table["p"]', 'table["q"]', "table[0] + 3 * table[1]")
# What the language refuses, and must go on refusing unless it gets it right.
DOUBTFUL = (
    "x += table[{k} % 2]",
    "table[{k} % 2] = {value}",
    "items[{k} % 3 - 3] += {value}",
    "x += a[{k} % 3]",
    "items.append({value})",
    "items.insert(0, items.pop())",
    "y = larger(x, {value})",
    "same = items; same[0] = {value}",
    "a, b = b, a",
    "table.update(p={value})",
)


class Everyday(Choices):
    def index(self, names):
        """Of three items. It may count from the end."""
        name = self.pick(names)
        return self.pick(("0", "1", "-1", f"{name} % 3", f"{name} % 3", f"{name} % 3 - 3", f"-({name} % 2)"))

    def constant(self):
        """An index that is known while compiling."""
        return self.pick((0, 1, 2, -1))

    def place(self):
        tally = self.pick("ab")
        return self.pick(
            (
                *"xy",
                f"{tally}.count",
                f"{tally}.double",
                f"{tally}[{self.constant()}]",
                f"{tally}.bins[{self.constant()}]",
                *[f"items[{self.constant()}]"] * 2,
                f'table["{self.pick("pq")}"]',
                f"table[{self.below(2)}]",
            )
        )

    def value(self, names, depth=1):
        def operand():
            return self.value(names, depth - 1)

        match self.weighted(place=6, simple=4, outer=3, arithmetic=6 * depth, call=3 * depth, effect=2 * depth):
            case "place":
                return self.place() if self.chance(7) else f"{self.pick(('items', 'a.bins'))}[{self.index(names)}]"
            case "simple":
                return self.pick((*names, "1", "4", "data[i] % 7", "rows[i, 0] % 5", "pairs[i, 1][0] % 5"))
            case "outer":
                return self.pick(("gain", 'settings["step"]', "sim.area", f"primes[{self.index(names)}]"))
            case "arithmetic":
                return self.pick(("({} + {})", "({} - {})", "(3 * ({}) + {})", "max({}, {})")).format(
                    operand(), operand()
                )
            case "call":
                whole = self.pick(("sum(items)", "len(items)", "sum(table.values())", "sum([e * 2 for e in items])"))
                return self.pick(
                    (whole, *(f"{f}({operand()})" for f in ("bumped", "plain_gain", "traced_gain", "shifted")))
                )
        effect = self.pick((f"a.add({operand()} % 5)", f"add_to(items, {self.constant()}, {operand()} % 5)"))
        return self.pick((effect, f"({operand()} - {effect})", f"({effect} - {operand()})"))

    def condition(self, names):
        test = f"({self.pick(names)} + {self.value(names, 0)}) % {self.pick((2, 3))} == 0"
        return f"{test} {self.pick(('and', 'or'))} {self.value(names)} > 2" if self.chance(2) else test

    def block(self, names, depth):
        return indent([line for _ in range(1 + self.below(2)) for line in self.statement(names, depth + 1)])

    def statement(self, names, depth=0):
        value, k, nests = f"{self.value(names)} % 11", self.pick(names), depth < 2
        match self.weighted(
            assign=12, helper=10, widen=3, branch=8 * nests, loop=5 * nests, each=3 * nests, doubtful=1
        ):
            case "assign":
                first, second = self.place(), self.place()
                swap = f"{first}, {second} = {second}, {first}"
                return [self.pick((f"{first} = {value}", f"{first} += {value}", f"{first} -= {value}", swap))]
            case "helper":
                calls = (
                    f"swap({self.pick(('rows', 'pairs'))}, i, {k} % 3, {self.below(3)})",
                    f"count({k} % 3, {value})",
                    f"rotate({self.pick(('items', 'a.bins'))})",
                    f'add_to(table, "{self.pick("pq")}", {value})',
                    f"add_to(items, {self.constant()}, {value})",
                    f"{self.pick('ab')}.add({value})",
                    "a.exchange(b)",
                    f"sim.record(i, {value})",
                )
                return [self.pick(calls)]
            case "widen":
                part = self.pick((f"halves[{k} % 6] * 0.5", "0.25", 'settings["rate"]', "sim.dt", value))
                return [self.pick((f"total += {part}", f"total = total - {part}", f"total = {part}"))]
            case "branch":
                lines = [f"if {self.condition(names)}:", *self.block(names, depth)]
                return [*lines, "else:", *self.block(names, depth)] if self.chance(3) else lines
            case "loop":
                j, leave = (
                    self.name("j"),
                    [f"    if {self.condition(names)}:", f"        {self.pick(('break', 'continue'))}"],
                )
                bound = self.pick(("3", f"{k} % 4", "sim.size"))
                return [f"for {j} in range({bound}):", *leave * self.chance(3), *self.block([*names, j], depth)]
            case "each":
                e = self.name("e")
                steps = [f"{e} {self.pick(('+=', f'= {e} +'))} {k}"] * self.chance(7) + [f"{self.pick('xy')} += {e}"]
                return [
                    f"for {e} in {self.pick(('items', 'a.bins', 'primes', '[x, y]', 'table.values()'))}:",
                    *indent(steps),
                ]
        return [self.pick(DOUBTFUL).format(k=k, value=value)]

    def change(self):
        lines = [self.pick(CHANGES).format(n=self.below(6)) for _ in range(1 + self.below(4))]
        return [f"def {self.name('change')}():", *indent(["global gain", *lines]), ""]

    def source(self):
        def start():
            return self.pick(("0", "1", "i", "n", "data[i] % 7"))

        body = [
            f"x, y, total = {start()}, {start()}, 0",
            f"a, b = Tally({start()}), Tally({start()})",
            f"items = [{start()}, {start()}, {start()}]",
            f'table = {{"p": {start()}, "q": {start()}, 0: 3, 1: {start()}}}',
            *(line for _ in range(2 + self.below(4)) for line in self.statement(["i", "n"])),
            *(f"out[i, {column}] = {value}" for column, value in enumerate(FINAL)),
            "sums[i] = total",
        ]
        changes = [self.change() for _ in range(self.below(4))]
        is_given = self.chance(5)
        return "\n".join(
            [
                LIBRARY.format(home=self.pick(("field", "ndarray"))),
                *["sim = simulation"] * (not is_given),
                "@ti.kernel",
                f"def kernel(n: ti.i32{', sim: ti.template()' * is_given}):",
                *indent(["for i in range(6):", *indent(body)]),
                "",
                *(line for change in changes for line in change),
                f"arguments = [{self.below(5)}{', simulation' * is_given}]",
                f"changes = [{', '.join(change[0][len('def ') : -len('():')] for change in changes)}]",
                f"seed = {self.below(10)}\n",
            ]
        )
