"""Python that a kernel accepts means what it means in Python. Each body runs both ways, or is refused by line."""

import importlib.util
import textwrap

import numpy as np
import pytest

HEADER = """
import collections, contextlib, copy, dataclasses, functools, heapq, itertools, numbers, operator, queue, random, types
import numpy as np
import glisk as ti

@ti.dataclass
class Item:
    key: ti.i32
    pos: ti.math.ivec2
    def bump(self, by): self.key += by
    @property
    def double(self): return 2 * self.key
    @double.setter
    def double(self, value): self.key = value // 2

x, vs, items = ti.field(ti.i32, 4), ti.Vector.field(2, ti.i32, 4), Item.field(shape=4)
real, ms = ti.field(ti.f32, 4), ti.Matrix.field(2, 2, ti.i32, 2)
x.from_numpy(np.array([3, 1, 4, 2]))
real.from_numpy(np.array([0.5, 1.25, -0.75, 2.5]))
vs.from_numpy(np.arange(8).reshape(4, 2))
ms.from_numpy(np.arange(8).reshape(2, 2, 2))
items.from_numpy({"key": np.arange(4), "pos": np.arange(10, 18).reshape(4, 2)})
TABLE, ROWS, GRID = [10, 20, 30], ((1, 2), (3, 4), (5, 6)), np.arange(6).reshape(2, 3)
LOG, MEMO, LARGE, CONSTANT, calls, ids = [], {}, list(range(1000)), ti.Vector([1, 2]), 0, itertools.count()

class Tally:
    made = 0
    def __init__(self, count=0): self.count, self.marks = count, [0, 0]
    def add(self, by=1): self.count += by
    def mark(self, k): self.marks[k] += 1
    def take(self):
        old, self.count = self.count, 0
        return old
    def rename(self): self.name = "new"
    def census(self): Tally.made += 1
    def around(self):
        old = self.count
        self.add_in_func(5)
        return self.count - old
    @ti.pyfunc
    def add_in_func(self, by): self.count += by
    @property
    def next(self):
        self.count += 1
        return self.count
    @property
    def half(self): return self.count / 2
    @half.setter
    def half(self, value): self.count = value * 2
    def __iadd__(self, by):
        self.count += 10 * by
        return self
    def __lshift__(self, by):
        self.count += by
        return self.count

class Slotted:
    __slots__ = ("count",)
    def __init__(self): self.count = 0
    def add(self, by): self.count += by

class Ring:
    def __getitem__(self, i): return x[i % 4]
    def __setitem__(self, i, value): x[i % 4] = value
    def __iter__(self): return (x[i] for i in range(4))
    @property
    def first(self): return x[0]
    @first.setter
    def first(self, value): x[0] = value
    @property
    def doubled(self): return 2 * x[1]
    @doubled.setter
    def doubled(self, value): x[1] = value // 2
    @functools.cached_property
    def size(self): return 4

@dataclasses.dataclass(frozen=True)
class Frozen:
    value: int

outer, ring = Tally(), Ring()
def swap(a, i, j): a[i], a[j] = a[j], a[i]
def swap_members(i, j): items[i].pos, items[j].pos = items[j].pos, items[i].pos
def swap_rows(m): m[0, :], m[1, :] = m[1, :], m[0, :]
def rotate(a):
    first = a[0]
    for k in range(3): a[k] = a[k + 1]
    a[3] = first
def add_at(a, i, by): a[i] += by
def add_to_component(i, by): vs[i][1] += by; vs[i].x -= by; items[i].pos.y += by
def add_through_a_name(i): p = items[i]; p.key += 1; items[i].key += 1; return p.key
def plus_one(i): t = x[i]; t += 1; return t
def overwritten(i): t = x[i]; x[i] = 100; t += 1; x[i] = t
def moved(i): t = x[i]; t += 1; x[i + 1] = t
def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step
def count_call():
    global calls
    calls += 1
def remembered(k):
    if k not in MEMO: MEMO[k] = k if k < 2 else remembered(k - 1) + remembered(k - 2)
    return MEMO[k]
@functools.cache
def factorial(k): return k * factorial(k - 1) if k else 1
@contextlib.contextmanager
def raised(by):
    outer.count += by
    yield
    outer.count -= by
def anything(value, *weights, **options):
    import math
    try:
        scale = options["scale"]
    except KeyError:
        scale = math.comb(4, 2)
    with raised(2):
        return value * scale * outer.count + sum(w * k for k, w in enumerate(np.cumsum(weights).tolist()))
def seeded(): return int(np.random.default_rng(1).integers(100)) + random.Random(2).randrange(9)
def jitter(): return random.random()
def elements():
    for i in range(4): yield x[i]
def offsets():
    seen = set()
    for k in (1, 2, 1, 3):
        if k not in seen:
            seen.add(k)
            yield k
def writing():
    for i in range(4):
        x[i] = 0
        yield i
def sign(value):
    if value < 0: return -1
    return 1
def swallow(value):
    try: return 1 if value else 2
    except Exception: return 3
def poke(): LARGE[900] += 1
def shout(value): print(f"{value}!")
def whole(value):
    try: return int(value)
    except TypeError: return -1
def lookup(key):
    try: return {1: 5}[key]
    except Exception: return 0
def kind(value):
    if isinstance(value, ti.Matrix): return 4
    return 1 if isinstance(value, bool) else 2 if isinstance(value, numbers.Integral) else 3
@ti.pyfunc
def parity(value):
    if value % 2: return 1
    return 0
def replaced(i): old = vs[i]; vs[i] = ti.Vector([50, 60]); return old[0]
def edited(i): p = items[i]; items[0] = items[1]; p.pos = [7, 8]; items[3] = p
class View:
    def __init__(self, i): self.item, self.v = items[i], vs[i]
    def go(self): self.item.key += 1; self.v[0] += 1
def nudge(v): v[0] += 1
@ti.pyfunc
def accumulate(total, value):
    total += value
    return total
@ti.pyfunc
def push(stack: ti.template(), value): stack.append(value)

def body(n: int) -> float:
"""


def cases(text):
    """Paragraphs, each the body of a function of `n`."""
    return [pytest.param(each, id=" ".join(each.split())[:70]) for each in textwrap.dedent(text).strip().split("\n\n")]


HELPERS = """
    return kind(n > 0) + 10 * kind(n) + 100 * kind(n / 2) + 1000 * kind(vs[n])

    return isinstance(n, int) + 2 * isinstance(real[n], float) + 4 * isinstance(n, float) + 8 * (type(n) is int)

    swap(x, 0, n); swap(vs, n, 3); swap(items, 1, n); swap(ms, 0, 1); swap_members(n, 3); return 0

    rotate(x); rotate(vs); rotate(items); return 0

    m = ti.Matrix([[n, 1], [2, 3]]); swap_rows(m); swap_rows(ms[1]); return m[0, 0] * 10 + m[1, 0]

    for i in range(500): add_at(x, n, i); add_at(vs, i % 2, 1); add_to_component(2, 3); items[n].bump(1)
    return 0

    for i in range(500): add_at(ms, ti.Vector([i % 2]), 2); ring[n + 4] += 1; ring.first -= 2
    return 0

    overwritten(1); moved(n); return plus_one(0) * 10 + add_through_a_name(n)

    ring.doubled = 14; ring.doubled += 4; ring[n + 6] = 9; items[n].double = 18; items[3].double += 2
    return ring.doubled + items[n].double

    edited(2); View(n).go(); return replaced(n)

    v = ti.Vector([n, 1])
    if n: nudge(v); nudge(vs[n])
    return v[0]

    total = 0
    for i in range(3): total += remembered(10) + factorial(4) + ring.size + seeded()
    for i in range(3): total += remembered(11) + ring.size + LARGE[5]
    return total + anything(n, 1, 2, 3) + anything(n, scale=2)

    for k, value in enumerate(ring): real[k] = value
    k = 0
    for value in elements():
        k += 1
        x[k % 4] += value
    return sum(elements())

    for k in offsets():
        if k > n: return k
    return 0

    total = 0
    for k in offsets(): total += k * n
    for k in writing(): total += x[3]
    return total

    for k in offsets():
        if ti.static(k == 2): break
        x[k] = n
    a, b, c = offsets()
    return a + b * c + max(offsets())
"""

OBJECTS = """
    t = Tally()
    if n: t.add()
    return t.count

    t = Tally()
    for _ in range(1):
        for j in range(n): t.add(j + 1); t.mark(1)
    return t.count * 10 + t.marks[1]

    t = Tally()
    for i in range(400): t.add(real[i % 4]); t.mark(0)
    return t.count + t.marks[0]

    t, got = Tally(n + 5), 0
    if n == 1: got = t.take()
    return got * 100 + t.count

    t = Tally(n); first = t.next; return first * 100 + t.next * 10 + t.around()

    t, got = Tally(), 0
    if n: got = t.around() + t.next
    return got * 100 + t.count

    t = Tally(); t.half = 4
    if n: t.half += n
    return t.count

    t = Tally(); t += 1
    if n: t += n; t << 2
    return t.count

    t = Tally(); return (t.next if n else 0) + (n > 1 and t.next) + t.count * 10

    t = Tally(); a = 0 if True else t.next; return t.count + a

    t, got = Tally(), 0
    if n: got = t.count * 100 + (t.count + t.next) * 10 + max(t.count, t.next - 5)
    return got

    rows = [[1, 2], [n, 4]]; row = rows[0]; row[1] = 7; rows[0] = row
    old = rows[1]; rows[1] = [5, 6]; copy = list(old); copy[0] = 9
    return rows[0][1] + rows[1][0] + old[0] + copy[0]

    t = Tally(); found = any(t.next > n for _ in range(4)) + all(t.next < 4 for _ in range(4))
    return t.count * 10 + found

    first = Tally(n); second = copy.deepcopy(first); second.add(); return first.count * 10 + second.count

    sums = collections.defaultdict(int); sums["a"] += n; return sums["a"] + sums["b"]

    rows = [[1, 2], [n, 4]]
    for row in rows: row += [5]
    return len(rows[1])

    t = Slotted()
    while t.count < n: t.add(1)
    return t.count

    t = types.SimpleNamespace(a=1)
    if n: setattr(t, "a", 5)
    t.b = n
    return t.a + t.b

    step = counter(); step()
    if n: step()
    return step()

    return Frozen(n).value + Frozen(2).value

    stack = [1, 10, 100]; top = stack.pop(); stack.append(n); stack.insert(0, 7); push(stack, n + 1)
    return top + stack[0] * 2 + stack[-1] * 3 + stack[-2] * 5 + len(stack)

    values = [n, 10, 100]
    if n: values.reverse()
    if n > 1: swap(values, 0, 1); add_at(values, 2, 5)
    return values[0] + 2 * values[1] + 3 * values[2]

    queue = collections.deque([1, 2, 3])
    for _ in range(1):
        for j in range(n): queue.rotate()
    return queue[0]

    table = {"a": 1}
    if n: table.update(a=n + 5)
    table["b"] = 2; table["b"] += n
    return table["a"] * 10 + table["b"]

    total = 0
    for i in range(4):
        stack = [i]; stack += [n, 2]; stack.append(5)
        total += stack.pop() * stack.pop() * stack.pop() + len(stack)
    return total
"""

TABLES = """
    return TABLE[-n] + TABLE[n - 3] * 2 + (1.5, 2.5, 3.5)[-n - 1] + [n, 7, 9][n - 2]

    return ROWS[-n][n - 2 + (n == 2)] + 10 * GRID[n % 2 - 2, -n - 1] + 100 * GRID[-1][-n] + GRID[:, -n][1]

    values = [1, 2, 3]
    for e in values: e = e + n; x[0] += e
    for k, e in enumerate(values): e *= 2; x[k] = e
    for e in (4, 5): e += n; x[3] += e
    return values[0] + values[1] + values[2]

    values = [1, 2, 3]
    for e in values: values[0] = 9; x[0] += e
    return 0

    vectors = [ti.Vector([n, 1]), ti.Vector([2, n])]
    for v in vectors: v[0] += 5
    for v in vectors: v = v * 2; vs[0] = v
    return vectors[0][0] + vectors[1][0]
"""

WIDENING = """
    t = 0 if n else 1
    t += 0.5
    return t

    t = 3 if n and x[n] > 2 else (4 if x[0] // (n + 1) > 1 else 5)
    t /= 2
    return t

    t = ti.select(n > 0, 1, 2)
    t += 0.5
    return t

    t = parity(n)
    t += 0.25
    return t

    first = 1
    second = first
    second += 0.5
    third = first
    third /= 4
    return first + 10 * second + 100 * third

    total = 0
    for i in range(4): total += real[i]
    return total

    best = 0
    for _ in range(1):
        for i in range(n + 1):
            if real[i] > best: best = real[i]
    return best

    a, b, c = 0, 1, 0
    while b < 4: c += a; a = a + b / 8; b += 1
    return c

    half = 5; half /= 2; sums = [0, 0]; sums[1] -= real[n]; return half + sums[1]

    v = ti.Vector([0, 0]); v += ti.Vector([real[n], 1.5]); return v[0] + v[1]

    return accumulate(0, real[n]) + accumulate(16777217, n) % 2

    count, found = False, False; count += n > 0; count += n > 1; found = found + 0.5; return count + found

    counts = ti.Struct(sum=0); counts.sum += real[n]; return counts.sum
"""


def load(path, lines):
    path.write_text(HEADER + textwrap.indent(lines, "    ") + "\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def state(module):
    fields = module.x, module.real, module.vs, module.ms, module.items.key, module.items.pos
    return [field.to_numpy().tolist() for field in fields]


@pytest.mark.parametrize("lines", cases(HELPERS) + cases(OBJECTS) + cases(TABLES) + cases(WIDENING))
def test_a_kernel_agrees_with_python(ti, tmp_path, lines):
    plain, compiled = load(tmp_path / "plain.py", lines), load(tmp_path / "compiled.py", lines)
    kernel = ti.kernel(compiled.body)
    for n in (0, 1, 2):
        assert kernel(n) == pytest.approx(plain.body(n), rel=1e-6)
        assert state(compiled) == state(plain)


REFUSED = """
    stack = [1, 10, 100]
    while len(stack) > n: stack.pop()  # run-time loop

    stack = [1]
    for i in range(n): push(stack, i)  # run-time loop

    heap = [1]
    for i in range(n): heapq.heappop(heap)  # run-time loop

    numbers = iter([1, 2, 3])
    for i in range(n): x[i] = next(numbers)  # run-time loop

    pairs = zip([1, 2], [3, 4])
    for i in range(n):
        for a, b in pairs: x[a] = b  # run-time loop

    seen = set()
    if n: seen.add(1)
    return len(seen)  # has ended

    nested = [[], []]
    if n: nested[0].append(1)
    return sum(map(len, nested))  # has ended

    nested = [[], []]
    if n: nested[0].append(1)
    copy = nested  # has ended

    table = {}
    if n: table["a"] = 1
    return table.get("a", 0)  # has ended

    t = Tally()
    if n: t.rename()
    return hasattr(t, "name")  # has ended

    array = np.zeros(2)
    if n: array.fill(1)
    return array[0]  # has ended

    values = [1, 2]; other = values; other[0] = n
    return values[0]  # another name

    rows = [[1, 2], [3, 4]]; row = rows[0]; row.append(5)
    return len(rows[0])  # another name

    row, rows = [n], []; rows.append(row); row[0] += 1
    return rows[0][0]  # another name

    table = {"a": 1}; other = table; table["a"] = 2
    return other["a"]  # another name

    waiting = queue.Queue(); waiting.put(1); waiting.put(2)
    for i in range(n): x[i] = waiting.get()  # run-time loop

    return f"{n}" == "1"  # only be printed

    values = [1, 2]
    for e in values: values.pop()  # looped over

    for v in [vs[0]]: v[0] = 1; v = v * 2  # both

    values = [1, 2]
    for e in ti.static(values): e = e + n  # not in Python

    later = (x[i] for i in range(2))  # where it is written

    recent = collections.OrderedDict(a=1, b=2)
    if n: recent.move_to_end("a")
    return list(recent.values())[0]  # has ended

    values = [n, 0.5]
    if n: values.reverse()  # cannot be given a float

    return {0: 5}[n]  # dictionary's key

    return {0: 5}.get(n, 1)  # dictionary's key

    table = {}; table[n] = 1  # dictionary's key

    return len(set([n, n + 0]))  # set's member

    outer.add()  # `Tally.count` from outside

    outer.add(n)  # outlives the kernel

    return outer.next  # from outside

    outer.half = 3  # from outside

    outer.mark(0)  # a list from outside

    outer.count = 1  # not a variable

    Tally().census()  # `Tally.made` from outside

    count_call()  # the global `calls`

    poke()  # from outside

    if n: LOG.append(1)  # from outside

    LOG.append(n)  # outlives the kernel

    TABLE.pop()  # from outside

    if n: MEMO.update(a=1)  # from outside

    nudge(CONSTANT)  # from outside

    CONSTANT.fill(0)  # from outside

    add_at(GRID[0], 1, 1)  # from outside

    return next(ids)  # advances an iterator

    for i in real: real[i] = jitter()  # ti.random

    return np.random.rand()  # ti.random

    return sign(n)  # if value < 0

    return swallow(n)  # only known when the kernel runs

    return whole(n)  # only known when the kernel runs

    return lookup(n)  # dictionary's key

    shout(n)  # print(f

    for k in writing():  # generator that writes
        if k > n: return k
"""


def outside(module):
    objects = vars(module.outer), module.Tally.made, module.calls, module.LOG, module.MEMO, module.TABLE, module.LARGE
    return repr([*objects, module.CONSTANT, module.GRID])


@pytest.mark.parametrize("lines", cases(REFUSED))
def test_what_cannot_agree_is_refused_by_line(ti, tmp_path, lines):
    module = load(tmp_path / "refused.py", f"{lines}\nreturn 0")
    number, marked = next((k, line) for k, line in enumerate(lines.splitlines(), 1) if "# " in line)
    before = outside(module)
    with pytest.raises(ti.CompilationError) as caught:
        ti.kernel(module.body)(1)
    error = caught.value
    assert marked.partition("# ")[2] in f"{error.message} {error.position.text.partition('# ')[0]}"
    assert [error.position, *error.calls][-1].line == HEADER.count("\n") + number
    assert outside(module) == before


def test_a_helper_prints_whenever_the_kernel_gets_there(ti, capsys):
    scale = 0.5

    def log(value):
        print("at", value, scale, sep=":")
        return scale

    def banner():
        print("compiling")

    @ti.kernel
    def run(n: int) -> float:
        ti.static(banner())
        return log(n) if n else 0

    assert [run(0), run(1), run(2)] == [0, 0.5, 0.5]
    assert capsys.readouterr().out.split() == ["compiling", "at:1:0.5", "at:2:0.5"]
    scale = 0.25
    assert [run(3), run(0)] == [0.25, 0]
    assert [line for line in capsys.readouterr().out.split() if line != "compiling"] == ["at:3:0.25"]
    assert "print" not in globals()


def test_under_static_isinstance_asks_what_is_known_while_compiling(ti):
    @ti.func
    def is_constant(value: ti.template()):
        return ti.static(isinstance(value, int))

    @ti.kernel
    def run(n: int) -> tuple[int, int]:
        return is_constant(n), is_constant(3)

    assert run(3) == [0, 1]


def test_static_says_that_once_is_meant(ti, tmp_path):
    module = load(tmp_path / "once.py", "ti.static(outer.add()); return ti.static(next(ids) + jitter() // 1) + n")
    kernel = ti.kernel(module.body)
    assert (kernel(5), module.outer.count) == (5, 1)


@pytest.mark.parametrize("index", [3, -4, 2**31 - 1, -(2**31)])
def test_a_table_index_out_of_range_raises(ti, tmp_path, index):
    module = load(tmp_path / "table.py", "return TABLE[n]")
    with pytest.raises(IndexError):
        module.body(index)
    with pytest.raises(ti.KernelRuntimeError, match=f"index {index} is out of range for 3 items"):
        ti.kernel(module.body)(index)
        ti.sync()


def test_integers_that_are_meant_stay_integers(ti, capsys):
    table = ti.field(ti.i32, 4)
    table.from_numpy(np.array([10, 20, 30, 40]))

    @ti.kernel
    def run(x: float, wide: ti.i64) -> tuple[float, float, float, float, ti.i64]:
        ti.static_print("compiling")
        converted, index, total, large = int(x), 0, 0, 0
        named = int(0)  # noqa: UP018
        converted = x * 2
        named = x
        index = ti.floor(x)
        total += x
        large += wide
        return converted, named, table[index], total, large

    assert run(1.75, 2**40) == [int(3.5), int(1.75), 20, 1.75, 2**40]
    assert capsys.readouterr().out.count("compiling") == 1
