"""Meshes against brute force in NumPy, and marching cubes against geometry."""

import codecs
import struct
from collections import Counter

import numpy as np
import pytest
import trimesh

import glisk as ti
from glisk.algorithms import Mesh, marching_cubes, read_mesh, write_mesh

Vectors, Table = ti.types.ndarray(ti.math.vec3), ti.types.ndarray()
CUBE = trimesh.creation.box((2, 2, 2))


@ti.kernel
def find(mesh: ti.Template, points: Vectors, directions: Vectors, limit: float, rays: ti.Template, found: Table):
    for i in points:
        hit = (
            mesh.cast_ray(points[i], directions[i], limit) if ti.static(rays) else mesh.closest_point(points[i], limit)
        )
        for k, value in ti.static(enumerate([hit.face, hit.distance, *hit.position, *hit.normal, *hit.weights])):
            found[i, k] = value


def hits(mesh, points, directions=None, limit=np.inf):
    """The faces and distances found, once each hit's other members have been checked against them."""
    found, rays = np.zeros((len(points), 11), np.float32), directions is not None
    find(mesh, np.float32(points), np.float32(directions if rays else points), limit, rays, found)
    face, distance, met = found[:, 0].astype(int), found[:, 1], found[:, 0] >= 0
    position, normal, weights = np.split(found[met, 2:], 3, axis=1)
    corners = mesh.vertices.to_numpy()[mesh.faces.to_numpy()[face[met]]].astype(float)
    np.testing.assert_allclose((weights[..., None] * corners).sum(axis=1), position, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(position - points[met], axis=1), distance[met], atol=1e-4)
    across = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    np.testing.assert_allclose((normal * across).sum(axis=1), np.linalg.norm(across, axis=1), atol=1e-5)
    assert (weights > -1e-6).all()
    return face, distance


@ti.kernel
def measure(mesh: ti.Template, points: Vectors, limit: float, distances: Table):
    for i in points:
        distances[i] = mesh.signed_distance(points[i], limit)


def signed_distances(mesh, points, limit=np.inf):
    distances = np.zeros(len(points), np.float32)
    measure(mesh, np.float32(points), limit, distances)
    return distances


def brute_distances(corners, points):
    """From every point to every triangle: the nearest of its edges, or its plane where the foot falls inside."""
    a = corners[None] - points[:, None, None]
    edges = np.roll(a, -1, axis=2) - a
    share = np.clip(-(a * edges).sum(-1) / np.maximum((edges**2).sum(-1), 1e-300), 0, 1)
    to_edges = np.linalg.norm(a + share[..., None] * edges, axis=-1).min(axis=-1)
    normal = np.cross(edges[:, :, 0], edges[:, :, 1])
    area = np.linalg.norm(normal, axis=-1)
    over = ((np.cross(a, edges) * normal[:, :, None]).sum(-1) > 0).all(axis=-1) & (area > 1e-12)
    return np.where(over, abs((a[:, :, 0] * normal).sum(-1)) / np.maximum(area, 1e-300), to_edges).min(axis=1)


def brute_rays(corners, origins, directions):
    """Solve origin + t direction = a + u (b - a) + v (c - a) for every pair."""
    a, b, c = (np.broadcast_to(corners[:, k], (len(origins), len(corners), 3)) for k in range(3))
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    system = np.stack([np.broadcast_to(unit[:, None], a.shape), a - b, a - c], axis=-1)
    t, u, v = np.moveaxis(np.linalg.solve(system, (a - origins[:, None])[..., None])[..., 0], -1, 0)
    return np.where((t >= 0) & (u >= 0) & (v >= 0) & (u + v <= 1), t, np.inf).min(axis=1)


def distance_to_cube(points):
    beyond = abs(points) - 1
    return np.linalg.norm(np.maximum(beyond, 0), axis=1) + np.minimum(beyond.max(axis=1), 0)


@pytest.mark.parametrize("count", [1, 777])
def test_queries_agree_with_brute_force_as_the_vertices_move(count):
    rng = np.random.default_rng(count)
    points, directions = rng.uniform(-1.5, 1.5, (300, 3)), rng.normal(size=(300, 3))
    directions[:30] = np.eye(3).repeat(10, axis=0)

    def soup():
        return rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(size=(count, 3, 3)) / count ** (1 / 3)

    def check(corners):
        np.testing.assert_allclose(hits(mesh, points)[1], brute_distances(corners, points), atol=1e-5)
        expected = brute_rays(corners, points, directions)
        assert np.isfinite(expected).any()
        np.testing.assert_allclose(hits(mesh, points, directions)[1], expected, atol=2e-4)

    corners = soup()
    mesh = Mesh(corners.reshape(-1, 3), np.arange(3 * count))
    check(corners)
    for update in (mesh.refit, mesh.rebuild):
        corners = soup()
        mesh.vertices.from_numpy(corners.reshape(-1, 3))
        update()
        check(corners)


def test_slivers_and_points_count_as_triangles():
    rng = np.random.default_rng(0)
    corners, points = rng.uniform(-1, 1, (30, 3, 3)), rng.uniform(-1, 1, (500, 3))
    corners[:10, 2] = (corners[:10, 0] + corners[:10, 1]) / 2
    corners[10:20, 1] = corners[10:20, 0]
    corners[20:] = corners[20:, :1]
    mesh = Mesh(corners.reshape(-1, 3), np.arange(90))
    np.testing.assert_allclose(hits(mesh, points)[1], brute_distances(corners, points), atol=1e-5)


def test_no_ray_slips_between_triangles_and_bad_queries_miss():
    ball = trimesh.creation.icosphere(2)
    mesh = Mesh(ball.vertices, ball.faces)
    targets = np.vstack([ball.vertices, ball.vertices[ball.edges_unique].mean(axis=1)])
    for origin in [(0, 0, 0), (0.1, -0.3, 0.2)]:
        origins = np.tile(origin, (len(targets), 1))
        _, distance = hits(mesh, origins, targets - origins)
        np.testing.assert_allclose(distance, np.linalg.norm(targets - origins, axis=1), atol=1e-5)

    points = np.array([[3.0, 0, 0], [np.nan, 0, 0], [np.inf, 0, 0], [1.2, 0, 0]])
    for directions in (None, np.tile([-1e-25, 0, 0], (4, 1)), np.tile([-1e25, 0, 0], (4, 1))):
        face, distance = hits(mesh, points, directions, limit=0.5)
        assert (face >= 0).tolist() == [False, False, False, True]
        assert distance == pytest.approx([0.5, 0.5, 0.5, 0.2], abs=1e-5)
    assert hits(mesh, np.zeros((1, 3)), np.zeros((1, 3)))[0] == -1
    assert signed_distances(mesh, np.array([[0, 0, 0], [3, 0, 0]]), limit=0.5).tolist() == [-0.5, 0.5]


@pytest.mark.parametrize("fault", ["none", "inside out", "some faces turned", "unwelded", "a hole"])
def test_the_sign_survives(fault):
    cube = CUBE.subdivide()
    vertices, faces = cube.vertices, cube.faces.copy()
    if fault == "inside out":
        faces = faces[:, ::-1]
    elif fault == "some faces turned":
        faces[::3] = faces[::3, ::-1]
    elif fault == "unwelded":
        vertices, faces = vertices[faces].reshape(-1, 3), np.arange(faces.size)
    elif fault == "a hole":
        faces = faces[cube.face_normals[:, 0] < 0.5]
    mesh = Mesh(vertices, faces)
    # Rays from this lattice run through corners, along edges and within faces.
    points = np.indices((9, 9, 9)).reshape(3, -1).T / 2 - 2
    expected = distance_to_cube(points)
    found = signed_distances(mesh, points)
    assert mesh.closed == (fault not in ("unwelded", "a hole"))
    assert (np.sign(found) == np.sign(expected))[expected != 0].all()
    if fault != "a hole":
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_overlapping_parts_are_solid_and_cavities_are_not():
    vertices = np.vstack([CUBE.vertices, CUBE.vertices + (1, 0, 0), CUBE.vertices / 4 - (0.5, 0, 0)])
    mesh = Mesh(vertices, np.vstack([CUBE.faces, CUBE.faces + 8, CUBE.faces[:, ::-1] + 16]))
    points = np.array([[x, 0.1, 0] for x in (-1.5, -0.9, -0.5, 0.5, 1.5, 2.5)])
    assert (signed_distances(mesh, points) < 0).tolist() == [False, True, False, True, True, False]


def test_doubles_resolve_what_floats_cannot():
    if not ti.is_extension_supported(ti.cfg.arch, ti.extension.data64):
        pytest.skip("the device has no f64")
    ti.init(default_fp=ti.f64)
    mesh = Mesh(CUBE.vertices + 1e6, CUBE.faces)

    @ti.kernel
    def depth(x: float) -> float:
        return mesh.signed_distance(ti.Vector([x, 1e6, 1e6]))

    assert depth(1e6 + 0.999) == pytest.approx(-0.001, rel=1e-5)


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        (np.zeros((3, 2)), [[0, 1, 2]], r"`vertices` must be .* shape \(3, 2\)"),
        (np.eye(3), np.zeros((0, 3), int), "`faces` must be one or more"),
        (np.eye(3), [[0.0, 1, 2]], "three integers, not float64"),
        (np.eye(3), [[0, 1, 2], [0, 1, 3]], r"face 1 is \[0, 1, 3\], but there are 3 vertices"),
        (np.diag([1, np.nan, 1]), [[0, 1, 2]], "vertex 1 is not finite"),
    ],
)
def test_a_bad_mesh_is_refused(vertices, faces, message):
    with pytest.raises(ValueError, match=message):
        Mesh(vertices, faces)


def volume(vertices, faces):
    return np.linalg.det(vertices[faces]).sum() / 6


def is_closed(faces):
    """Each edge has two triangles, which run along it in opposite ways."""
    edges = Counter(zip(faces.ravel().tolist(), np.roll(faces, -1, axis=1).ravel().tolist(), strict=True))
    return all(uses == 1 and edges[end, start] == 1 for (start, end), uses in edges.items())


@pytest.mark.parametrize("suffix", ["obj", "STL", "ply"])
def test_files_keep_a_mesh(suffix, tmp_path):
    path = tmp_path / f"würfel 箱.{suffix}"
    write_mesh(path, CUBE.vertices, CUBE.faces)
    vertices, faces = read_mesh(path)
    assert len(vertices) == 8 and is_closed(faces) and volume(vertices, faces) == pytest.approx(8)
    write_mesh(path, vertices[:0], faces[:0])
    with pytest.raises(ValueError, match="holds no triangles"):
        Mesh.load(path)


PYRAMID = """v 0 0 0
mtllib missing.mtl
o pyramide é
v\t1 0 0  # a comment
  v 1 1 0 0.5 0.5 0.5
v 0 1 0
vt 0 0
vn 0 0 1
usemtl base
f -1/1/1 -2/1/1 -3/1/1 -4/1/1
v 0 0 3
g sides
usemtl sides
f 1//1 2//1 5//1
f 2 3 \\
5
f\t3 4 5
f 4/1 1/1 5/1
l 1 2"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_an_obj_as_people_save_it(encoding, tmp_path):
    (tmp_path / "a.obj").write_text(PYRAMID, encoding, newline="\r\n")
    vertices, faces = read_mesh(tmp_path / "a.obj")
    assert is_closed(faces) and volume(vertices, faces) == pytest.approx(1)


@pytest.mark.parametrize("first", range(6))
def test_a_polygon_need_not_be_convex(first, tmp_path):
    outline = "".join(f"v {x} 5 {z}\n" for x, z in [(0, 0), (3, 0), (3, 1), (1, 1), (1, 3), (0, 3)])
    (tmp_path / "a.obj").write_text(outline + "f " + " ".join(str((first + k) % 6 + 1) for k in range(6)))
    assert trimesh.Trimesh(*read_mesh(tmp_path / "a.obj")).area == pytest.approx(5)


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("suffix", ["stl", "ply"])
def test_text_files_from_windows(suffix, mark, tmp_path):
    if suffix == "stl":
        text = CUBE.export(file_type="stl_ascii").replace("solid", "solid pièce")
    else:
        text = CUBE.export(file_type="ply", encoding="ascii").decode().replace("comment", "comment pièce")
    (tmp_path / f"a.{suffix}").write_bytes(mark + text.replace("\n", "\r\n").encode("utf-8" if mark else "latin-1"))
    assert volume(*read_mesh(tmp_path / f"a.{suffix}")) == pytest.approx(8)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.fbx", b"", "must end in .obj, .stl or .ply"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\n", "holds no triangles"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n", "line 4"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", "line 4"),
        ("a.obj", b"v 0 0 0\nv 1,5 0 0\nv 0 1 0\nf 1 2 3\n", "line 2"),
        ("a.obj", b"v 0 0 0\nv 1 0\nv 0 1 0\nf 1 2 3\n", "line 2"),
        ("a.obj", b"v 0 0 0\nv nan 0 0\nv 0 1 0\nf 1 2 3\n", "not finite"),
        ("a.ply", b"not a mesh", "cannot be read as PLY"),
        ("a.ply", CUBE.export(file_type="ply")[:-20], "cannot be read as PLY"),
        ("a.ply", CUBE.export(file_type="ply", encoding="ascii")[:-24], "cut short"),
        ("a.stl", CUBE.export(file_type="stl")[:-20], "cut short"),
        ("a.stl", (2 * CUBE.export(file_type="stl_ascii")).encode()[:-90], "cut short"),
        ("a.ply", CUBE.export(file_type="ply", encoding="ascii").strip()[:-2], "cut short"),
        ("a.ply", CUBE.export(file_type="ply", encoding="ascii").strip()[:-1] + b"-1", "negative index"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_mesh(tmp_path / name)


@pytest.mark.parametrize(("order", "name"), [("<", "little"), (">", "big")])
def test_a_binary_ply_may_mix_triangles_and_quads(order, name, tmp_path):
    header = (
        f"ply\nformat binary_{name}_endian 1.0\nelement vertex 5\nproperty float x\nproperty float y\n"
        "property float z\nelement face 5\nproperty list uchar uint vertex_indices\nproperty uchar red\nend_header\n"
    )
    body = struct.pack(f"{order}15f", 0, 0, 0, 1, 0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 3)
    for face in [0, 1, 4], [3, 2, 1, 0], [1, 2, 4], [2, 3, 4], [3, 0, 4]:
        body += struct.pack(f"{order}B{len(face)}IB", len(face), *face, 10)
    (tmp_path / "a.ply").write_bytes(header.encode() + body)
    vertices, faces = read_mesh(tmp_path / "a.ply")
    assert is_closed(faces) and volume(vertices, faces) == pytest.approx(1)


def test_an_obj_keeps_every_digit(tmp_path):
    write_mesh(tmp_path / "a.obj", CUBE.vertices * np.pi * 1e-9, CUBE.faces)
    vertices, faces = read_mesh(tmp_path / "a.obj")
    assert np.array_equal(vertices[faces], CUBE.triangles * np.pi * 1e-9)


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        (CUBE.vertices, CUBE.faces + 1, "there are 8 vertices"),
        (CUBE.vertices, [[0, 1, 2, 3]] * 3, "three integers"),
        (CUBE.vertices[:, :2], CUBE.faces, "three numbers"),
        (CUBE.vertices * np.nan, CUBE.faces, "not finite"),
    ],
)
def test_bad_triangles_are_not_written(vertices, faces, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        write_mesh(tmp_path / "a.obj", vertices, faces)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("ti")
@pytest.mark.parametrize("size", [1e-9, 1e12])
def test_the_nearest_point_in_any_unit(size):
    found, point = np.zeros((1, 11), np.float32), np.float32([[0.9, 0.2, 0.5]]) * np.float32(size)
    find(Mesh(CUBE.vertices * size, CUBE.faces), point, point, np.inf, False, found)
    assert found[0, 1] / size == pytest.approx(0.1, rel=1e-4)


def test_marching_cubes_finds_a_sphere():
    origin, spacing = np.array([-1.2, -1.3, -1.1]), np.array([0.1, 0.08, 0.06])
    radii = np.linalg.norm(np.moveaxis(np.indices((25, 33, 38)), 0, -1) * spacing + origin, axis=-1)
    field = ti.field(float, radii.shape, offset=(-3, 0, 5))
    field.from_numpy(radii)
    vertices, faces = marching_cubes(field, 1.0, origin, spacing)
    assert abs(np.linalg.norm(vertices, axis=1) - 1).max() < 0.1**2 / 7
    assert is_closed(faces) and len(vertices) - len(faces) / 2 == 2
    assert volume(vertices, faces) == pytest.approx(4 / 3 * np.pi, rel=0.01)


def test_marching_cubes_closes_every_case_round_the_right_samples():
    noise = np.pad(np.random.default_rng(0).uniform(-1, 1, (16, 16, 16)), 1, constant_values=np.inf)
    cases = sum(np.roll(noise < 0, np.negative(corner), (0, 1, 2)) << k for k, corner in enumerate(np.ndindex(2, 2, 2)))
    assert len(np.unique(cases)) == 256
    noise[np.isinf(noise)] = 1
    vertices, faces = marching_cubes(noise)
    assert is_closed(faces)
    assert len(vertices) == sum(np.diff(noise < 0, axis=axis).sum() for axis in range(3))
    samples = np.indices(noise.shape).reshape(3, -1).T
    assert ((signed_distances(Mesh(vertices, faces), samples) < 0) == (noise < 0).ravel()).all()


def test_marching_cubes_keeps_the_digits_of_large_values():
    height = np.indices((4, 3, 3))[0] + 1e9
    on_device = ti.ndarray(ti.f64, height.shape)
    on_device.from_numpy(height)
    for values in (height, on_device):
        vertices, faces = marching_cubes(values, 1e9 + 1.25)
        assert (vertices[:, 0].tolist(), len(faces)) == ([1.25] * 9, 8)


def test_marching_cubes_at_the_border_and_on_bad_input():
    height = np.indices((3, 4, 5))[2].astype(float)
    vertices, faces = marching_cubes(height, 1.25)
    assert len(vertices) == 12 and (vertices[:, 2] == 1.25).all()
    a, b, c = np.moveaxis(vertices[faces], 1, 0)
    assert np.cross(b - a, c - a).sum(axis=0).tolist() == [0, 0, 12]
    assert [part.shape for part in marching_cubes(height, 9)] == [(0, 3), (0, 3)]
    assert np.isfinite(marching_cubes(np.where(height < 2, -np.inf, np.inf))[0]).all()
    with pytest.raises(ValueError, match="positive"):
        marching_cubes(height, spacing=0)
    with pytest.raises(TypeError, match="three axes"):
        marching_cubes(height[0])
    height[1, 2, 3] = np.nan
    with pytest.raises(ValueError, match=r"not a number at \(1, 2, 3\)"):
        marching_cubes(height)
