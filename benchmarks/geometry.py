"""A million queries of each kind on a `Mesh`, beside Warp's where it is installed.

python benchmarks/geometry.py [--queries N] [--side N] [--mesh FILE]

The mesh is a ribbed trefoil knot of 4 * side² triangles. Points and rays are random, in its box and in no order; `near`
has points within 1% of the box of the surface, as in a collision test. Warp runs with its default tree and with the
surface-area heuristic's, and a ratio is its better time over Glisk's.
"""

import argparse
import importlib.util
from functools import partial

import numpy as np
from timing import median_milliseconds

import glisk as ti
from glisk.algorithms import Mesh, read_mesh

FAR = 1e6
QUERIES = ("closest point", "closest point, near", "signed distance", "ray")


def knot(side):
    along, around = np.indices((2 * side, side)) * np.array([1, 2])[:, None, None] * np.pi / side

    def curve(t):
        return np.stack([np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -np.sin(3 * t)], axis=-1)

    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    tangent = unit(curve(along + 1e-4) - curve(along))
    across = unit(np.cross(tangent, [0, 0, 1]))
    outward = np.cos(around)[..., None] * across + np.sin(around)[..., None] * np.cross(tangent, across)
    vertices = curve(along) + (0.45 + 0.05 * np.sin(40 * along) * np.sin(5 * around))[..., None] * outward
    a = np.arange(2 * side * side).reshape(2 * side, side)
    b, c, d = np.roll(a, -1, 1), np.roll(a, (-1, -1), (0, 1)), np.roll(a, -1, 0)
    return vertices.reshape(-1, 3), np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


milliseconds = partial(median_milliseconds, samples=5)


@ti.kernel
def ask(mesh: ti.Template, kind: ti.Template, points: ti.Template, directions: ti.Template, answers: ti.Template):
    for i in points:
        if ti.static(kind == "ray"):
            answers[i] = mesh.cast_ray(points[i], directions[i], FAR).distance
        elif ti.static(kind == "signed distance"):
            answers[i] = mesh.signed_distance(points[i], FAR)
        else:
            answers[i] = (mesh.closest_point(points[i], FAR).position - points[i]).norm()


def with_glisk(vertices, faces, inputs, directions):
    mesh, count = Mesh(vertices, faces), len(directions)
    points, headings = (ti.Vector.ndarray(3, float, count) for _ in range(2))
    found, times, answers = ti.ndarray(float, count), {}, {}
    headings.from_numpy(directions)
    for name in QUERIES:
        points.from_numpy(inputs[name])
        kind = name.partition(",")[0]
        times[name] = milliseconds(lambda kind=kind: ask(mesh, kind, points, headings, found), ti.sync)
        answers[name] = found.to_numpy()
    return times | {"refit": milliseconds(mesh.refit, ti.sync), "build": milliseconds(mesh.rebuild, ti.sync)}, answers


def with_warp(vertices, faces, inputs, directions):
    import warp as wp

    Vectors, Scalars = wp.array(dtype=wp.vec3), wp.array(dtype=float)

    @wp.kernel(enable_backward=False)
    def closest(mesh: wp.uint64, points: Vectors, directions: Vectors, answers: Scalars):
        i = wp.tid()
        hit = wp.mesh_query_point_no_sign(mesh, points[i], FAR)
        answers[i] = wp.length(wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v) - points[i])

    @wp.kernel(enable_backward=False)
    def signed(mesh: wp.uint64, points: Vectors, directions: Vectors, answers: Scalars):
        i = wp.tid()
        hit = wp.mesh_query_point(mesh, points[i], FAR)
        answers[i] = hit.sign * wp.length(wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v) - points[i])

    @wp.kernel(enable_backward=False)
    def signed_by_normal(mesh: wp.uint64, points: Vectors, directions: Vectors, answers: Scalars):
        i = wp.tid()
        hit = wp.mesh_query_point_sign_normal(mesh, points[i], FAR)
        answers[i] = hit.sign * wp.length(wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v) - points[i])

    @wp.kernel(enable_backward=False)
    def ray(mesh: wp.uint64, points: Vectors, directions: Vectors, answers: Scalars):
        i = wp.tid()
        hit = wp.mesh_query_ray(mesh, points[i], directions[i], FAR)
        answers[i] = wp.where(hit.result, hit.t, FAR)

    corners, indices = wp.array(vertices, dtype=wp.vec3), wp.array(faces.ravel(), dtype=int)
    headings, found = wp.array(directions, dtype=wp.vec3), wp.zeros(len(directions), dtype=float)
    results = {}
    for tree in (None, "sah"):
        mesh, times, answers = wp.Mesh(corners, indices, bvh_constructor=tree), {}, {}
        for name, kernels in zip(QUERIES, ([closest], [closest], [signed_by_normal, signed], [ray]), strict=True):
            given = [mesh.id, wp.array(inputs[name], dtype=wp.vec3), headings, found]
            runs = [lambda kernel=kernel, given=given: wp.launch(kernel, len(found), given) for kernel in kernels]
            times[name], answers[name] = min(milliseconds(run, wp.synchronize) for run in runs), found.numpy().copy()
        times["refit"] = milliseconds(mesh.refit, wp.synchronize)
        times["build"] = milliseconds(lambda tree=tree: wp.Mesh(corners, indices, bvh_constructor=tree), wp.synchronize)
        results[f"Warp, {tree or 'default'}"] = times
    return results, answers


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--queries", type=int, default=1_000_000)
parser.add_argument("--side", type=int, default=250)
parser.add_argument("--mesh", metavar="FILE", help="an OBJ, STL or PLY file, instead of the knot")
options = parser.parse_args()
vertices, faces = read_mesh(options.mesh) if options.mesh else knot(options.side)
rng, shape, size = np.random.default_rng(1), (options.queries, 3), np.ptp(vertices, axis=0).max()
inputs = dict.fromkeys(QUERIES, rng.uniform(vertices.min(axis=0), vertices.max(axis=0), shape))
inputs["closest point, near"] = rng.choice(vertices, options.queries) + rng.uniform(-0.01, 0.01, shape) * size
directions = rng.normal(size=shape)
scene = vertices, faces, inputs, directions / np.linalg.norm(directions, axis=1, keepdims=True)

ti.init(arch=ti.gpu)
ours, answers = with_glisk(*scene)
theirs, their_answers = with_warp(*scene) if importlib.util.find_spec("warp") else ({}, {})
print(f"{ti.device_info().name}: {len(faces)} triangles, {options.queries} queries, milliseconds")
for name, taken in ours.items():
    line = f"{name:20} Glisk {taken:8.3f}" + "".join(f"   {peer} {times[name]:8.3f}" for peer, times in theirs.items())
    if theirs:
        line += f"   ratio {min(times[name] for times in theirs.values()) / taken:5.2f}"
    if name in their_answers:
        line += f"   {(abs(answers[name] - their_answers[name]) > 1e-4 * size).sum()} answers differ"
    print(line)
