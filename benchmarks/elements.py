"""Reading and writing one element at a time from Python, beside Taichi's CPU back end where it is installed.

python benchmarks/elements.py
"""

import importlib.util
import timeit

import glisk

COUNT, ROUNDS = 1000, 7
STATEMENTS = """
x[i]; x[i] = 1.5; x[i] += 1; grid[i, 1]; grid[i, 1] = 2; total[None] += 1
v[i]; v[i][0]; v[i].y; v[i][0] = 1; v[i].y = 1; v[i][0] += 1
v[i].to_list(); v[i].norm(); v[i] = [1, 2, 3]; v[i] = up; v[i] += up; v[i] = v[0]
m[i][0, 1]; m[i][0, 1] = 1; m[i].to_numpy(); m[i] = turn; flow[i, 1][0]; flow[i, 1] = [1, 2, 3]
s[i].mass; s[i].mass = 2; s[i].mass += 1; s[i].position[0]; s[i].position = up; s[i] = body; s.mass[i] = 2
a[i]; a[i] = 1.5; a[i] += 1; av[i][0]; av[i][0] = 1; av[i] = up
"""


def arrays(ti, arch):
    ti.init(arch=arch)
    body = ti.types.struct(position=ti.math.vec3, mass=ti.f32)
    up = ti.Vector([0.0, 1.0, 0.0])
    return {
        "x": ti.field(ti.f32, COUNT),
        "grid": ti.field(ti.i32, (COUNT, 4)),
        "total": ti.field(ti.i32, ()),
        "v": ti.Vector.field(3, ti.f32, COUNT),
        "flow": ti.Vector.field(3, ti.f32, (COUNT, 4)),
        "m": ti.Matrix.field(3, 3, ti.f32, COUNT),
        "s": body.field(shape=COUNT),
        "a": ti.ndarray(ti.f32, COUNT),
        "av": ti.Vector.ndarray(3, ti.f32, COUNT),
        "up": up,
        "turn": ti.Matrix([[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]),
        "body": body(up, 2.0),
        "sync": ti.sync,
    }


def microseconds(statement, scopes):
    """In each scope, the least time that the statement takes. They take turns, and each waits for its writes."""
    timers = [timeit.Timer(f"for i in range({COUNT}): {statement}\nsync()", globals=scope) for scope in scopes]
    rounds = [[timer.timeit(1) for timer in timers] for _ in range(ROUNDS)]
    return [min(times) / COUNT * 1e6 for times in zip(*rounds, strict=True)]


scopes = [arrays(glisk, glisk.gpu)]
if importlib.util.find_spec("taichi"):
    import taichi

    scopes.append(arrays(taichi, taichi.cpu))
for array in scopes[0].values():
    if isinstance(array, glisk.Field | glisk.Ndarray):
        array.fill(1)  # until it is first written, an array is not on the device
print(f"{glisk.device_info().name}: microseconds")
for statement in STATEMENTS.strip().replace("\n", "; ").split("; "):
    ours, *theirs = microseconds(statement, scopes)
    beside = "".join(f"   Taichi {each:6.1f}   {ours / each:.2f} times as long" for each in theirs)
    print(f"{statement:26}{ours:6.1f}{beside}", flush=True)
