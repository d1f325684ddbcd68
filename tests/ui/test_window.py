"""ti.ui's canvas and scene, drawn off screen."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

import glisk as ti
from glisk.runtime import frames, session
from glisk.runtime.ui.renderer import current_renderer
from glisk.runtime.ui.widgets import _keep_carets_aligned

WIDTH, HEIGHT = 120, 80
FOCAL = HEIGHT / 2 / np.tan(np.radians(45 / 2))  # pixels for one unit at a distance of one
SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], float)
SQUARE_INDICES = np.array([0, 1, 2, 0, 2, 3])


@pytest.fixture
def window():
    ti.init()
    with ti.ui.Window("test", (WIDTH, HEIGHT), show_window=False) as window:
        yield window


@pytest.fixture
def camera():
    camera = ti.ui.Camera()
    camera.position(0, 0, 4)
    camera.lookat(0, 0, 0)
    return camera


def render(window, camera=None, ambient=(1, 1, 1)):
    if camera:
        window.get_scene().set_camera(camera)
        window.get_scene().ambient_light(ambient)
        window.get_canvas().scene(window.get_scene())
    image = window.get_image_buffer_as_numpy()
    assert image.shape == (WIDTH, HEIGHT, 4) and image.dtype == np.float32 and (image[..., 3] == 1).all()
    depth = window.get_depth_buffer_as_numpy()
    window.show()
    return image[..., :3], depth


def field(data, dtype=float):
    data = np.array(data)
    made = ti.Vector.field(data.shape[1], dtype, len(data)) if data.ndim == 2 else ti.field(dtype, len(data))
    made.from_numpy(data)
    return made


def test_canvas_shapes_lie_over_a_background_set_at_any_time(window):
    canvas = window.get_canvas()
    ends = field([[0.25, 0.75], [0.75, 0.75], [0.5, 0.25]])
    canvas.circles(ends, 0, per_vertex_radius=field([0, 0, 0.15]), per_vertex_color=field([[1, 0, 0]] * 3))
    canvas.lines(ends, 0.1, indices=field([[0, 1]], ti.i32), color=(0, 1, 0))
    canvas.set_background_color((0, 0, 0.2), top=(0, 0, 1))
    image, _ = render(window)
    assert image[..., 0].sum() == approx(np.pi * 12**2, rel=0.01) and image[60, 20].tolist() == [1, 0, 0]
    assert image[60, :, 1].sum() == approx(8, abs=0.05)
    assert image[0, :, 2] == approx(0.2 + 0.8 * (np.arange(HEIGHT) + 0.5) / HEIGHT, abs=0.005)
    assert not render(window)[0][..., :2].any(), "each frame starts empty"


def test_triangles_blend_their_corners_and_lights_add_up(window):
    canvas = window.get_canvas()
    canvas.triangles(field([[0, 0], [1, 0], [0, 1]]), per_vertex_color=field(np.eye(3)))
    assert render(window)[0][30, 20] == approx([0.5, 0.25, 0.25], abs=0.02)
    canvas.circles(np.full((3, 2), 0.5), 0.4, (0.25, 0.1, 0), additive=True)
    assert render(window)[0][60, 40] == approx([0.75, 0.3, 0], abs=0.02)


def test_a_small_image_is_stretched_smoothly(window):
    window.get_canvas().set_image(np.array([[0.0], [1.0]]))
    assert render(window)[0][:, 7, 1] == approx(((np.arange(WIDTH) + 0.5 - 30) / 60).clip(0, 1), abs=0.01)


def test_arrays_are_drawn_without_visiting_the_host(window, camera, monkeypatch):
    device = session.current().device
    if device.target.language.name != "glsl":
        pytest.skip("only OpenGL arrays can be drawn in place")
    points, indices, pixels = field(SQUARE), field(SQUARE_INDICES, ti.i32), ti.field(float, (8, 8))
    pixels.fill(0.2)
    monkeypatch.delattr(type(device), "read")
    window.get_canvas().set_image(pixels)
    window.get_scene().mesh(points, indices, color=(1, 0, 0))
    image, _ = render(window, camera)
    assert image[60, 40].tolist() == [1, 0, 0] and image[2, 2] == approx(0.2, abs=0.01)


def test_a_flat_liquid_joins_its_particles_and_keeps_lone_drops(window):
    pixels = np.array([WIDTH, HEIGHT])
    block = np.indices((10, 8)).reshape(2, -1).T * 4 + 12.0
    places = np.vstack([block, [[100, 60], [np.nan, 40], [np.inf, 40]]])
    colours = np.where(places[:, :1] < 30, [1.0, 0, 0], [0, 0, 1.0])
    window.get_canvas().liquid(places / pixels, 3.2 / HEIGHT, per_vertex_color=colours)
    image, _ = render(window)
    wet = image.max(axis=2) > 0.3
    assert wet[10:50, 10:42].all() and wet[99:101, 59:61].all()
    assert not (wet[54:95].any() or wet[105:].any() or wet[:60, 46:].any() or wet[:6].any())
    assert image[16, 20] == approx([1, 0, 0], abs=0.1) and image[44, 20] == approx([0, 0, 1], abs=0.1)
    assert min(image[30, 20, ::2]) > 0.2
    window.get_canvas().liquid(np.zeros((0, 2)), 0.1)
    assert not render(window)[0].any()
    with pytest.raises(ValueError, match="`radius` must be positive"):
        window.get_canvas().liquid(places, 0)


def test_a_sphere_has_its_outline_depth_and_shading(window, camera):
    scene = window.get_scene()
    scene.particles(field([[0, 0, 0]]), 1.0, color=(1, 0.5, 0))
    scene.point_light((1000, 0, 0), (0.8, 0.8, 0.8))
    image, depth = render(window, camera, ambient=(0.1, 0.1, 0.1))
    assert (depth > 1e-4).sum() == approx(np.pi * FOCAL**2 / 15, rel=0.02)
    assert depth[60, 40] == approx(0.1 * (1000 - 3) / (3 * 999.9), rel=1e-3) and depth[0, 0] == 0
    ray = np.array([12.5, 0.5, -FOCAL]) / np.linalg.norm([12.5, 0.5, FOCAL])
    normal = (0, 0, 4) + ray * (-4 * ray[2] - np.sqrt(16 * ray[2] ** 2 - 15))
    assert image[72, 40] == approx(np.array([1, 0.5, 0]) * (0.1 + 0.8 * normal[0]), abs=0.02)
    assert image[48, 40] == approx([0.1, 0.05, 0], abs=0.01)


def test_spheres_meshes_and_lines_hide_each_other(window, camera):
    scene = window.get_scene()
    scene.lines([[-9, 0, -1], [9, 0, -1], [0, -0.2, -0.5], [0, -0.2, 9]], 4, color=(0, 0, 1))
    scene.particles([[0, 0, -0.4], [0.7, 0.7, -1]], 0.5, color=(1, 0, 0))
    scene.mesh(SQUARE, SQUARE_INDICES, color=(0, 1, 0))
    image, _ = render(window, camera)
    assert image[[60, 70, 72, 5, 60], [42, 40, 52, 40, 3]].argmax(axis=1).tolist() == [0, 1, 1, 2, 2]


def test_an_array_may_be_reused_before_the_scene_is_drawn(window, camera):
    center, scene = field([[0, 0, 0]]), window.get_scene()
    for _ in range(2):
        for x, color in (-1, (1, 0, 0)), (1, (0, 1, 0)):
            center[0] = [x, 0, 0]
            scene.particles(center, 0.3, color)
        assert render(window, camera)[0][[36, 84], 40].tolist() == [[1, 0, 0], [0, 1, 0]]


def test_inferred_normals_are_smooth_and_sides_matter(window, camera):
    scene = window.get_scene()
    roof = [[x, y, -abs(x)] for x in (-1, 0, 1) for y in (-1, 0, 1)]
    # Mirrored triangles, so that the ridge's middle vertex has as many on each side.
    faces = np.array([[0, 3, 4], [0, 4, 1], [1, 4, 5], [1, 5, 2], [6, 4, 3], [6, 7, 4], [7, 5, 4], [7, 8, 5]])

    def brightness(faces, **options):
        scene.mesh(roof, faces, color=(0.8, 0, 0), **options)
        scene.point_light((0, 0, 1000), (1, 1, 1))
        image, _ = render(window, camera, ambient=(0, 0, 0))
        return (image[..., 0] - image[..., 1])[[60, 77], 40]  # green is the highlight alone

    assert brightness(faces) == approx([0.8, 0.8 * np.cos(np.radians(41))], abs=0.03)
    assert brightness(faces[:, ::-1]).tolist() == [0, 0]
    assert brightness(faces[:, ::-1], two_sided=True) == approx(brightness(faces), abs=0.01)
    assert brightness(faces, normals=[[0.8, 0, 0.6]] * 9) == approx(0.48, abs=0.01)


def test_parts_instances_and_wireframes(window, camera):
    scene, area = window.get_scene(), (FOCAL / 2) ** 2

    def covered():
        return render(window, camera)[0][..., 0]

    scene.mesh(np.vstack([[9, 9, 9], SQUARE]), SQUARE_INDICES, color=(1, 1, 1), vertex_offset=1, index_offset=3)
    half = covered()
    assert half.sum() == approx(area / 2, rel=0.04) and half[45, 55] == 1
    scene.mesh(SQUARE[SQUARE_INDICES], color=(1, 1, 1), vertex_count=4)
    assert covered()[[45, 75], [55, 25]].tolist() == [0, 1]
    scene.mesh(SQUARE, SQUARE_INDICES, color=(1, 1, 1), show_wireframe=True)
    assert 100 < covered().sum() < 300

    matrices = np.tile(np.diag([0.25, 0.25, 1, 1]), (4, 1, 1))
    matrices[:, 0, 3] = [-1.5, -0.5, 0.5, 1.5]
    transforms = ti.Matrix.field(4, 4, float, 4)
    transforms.from_numpy(matrices)
    for given in transforms, matrices:
        scene.mesh_instance(
            SQUARE, SQUARE_INDICES, color=(1, 1, 1), transforms=given, instance_offset=1, instance_count=2
        )
        assert covered()[[24, 48, 72, 96], 40].tolist() == [0, 1, 1, 0]
    scene.particles(matrices[:, :3, 3], 0.2, (1, 1, 1), index_offset=2, index_count=99)
    assert covered()[[24, 48, 72, 96], 40].tolist() == [0, 0, 1, 1]


def test_an_orthogonal_camera_does_not_shrink_what_is_far(window, camera):
    camera.projection_mode(ti.ui.ProjectionMode.Orthogonal)
    camera.left(-1.5), camera.right(1.5), camera.z_near(1), camera.z_far(101)
    window.get_scene().particles([[-0.75, 0.5, 0], [0.75, -0.5, -50]], 0.4, per_vertex_color=np.eye(3)[:2])
    image, depth = render(window, camera)
    assert image.sum(axis=(0, 1)) == approx([np.pi * 16**2] * 2 + [0], rel=0.02)
    assert depth[[30, 90], [60, 20]] == approx([1 - 2.6 / 100, 1 - 52.6 / 100], abs=1e-4)


def test_camera_matrices_take_row_vectors(camera):
    camera.position(1, 2, 3)
    assert np.array([0, 0, 0, 1]) @ camera.get_view_matrix() == approx([0, 0, -np.sqrt(14), 1])
    camera.fov(90)
    for distance, depth in (0.1, 1), (1000, 0):
        x, y, z, w = np.array([2 * distance, distance, -distance, 1]) @ camera.get_projection_matrix(2)
        assert (x / w, y / w, z / w) == approx((1, 1, depth))
    camera.position(0, 5, 0)
    assert abs(np.linalg.det(camera.get_view_matrix())) == approx(1), "looking straight down is allowed"


def test_a_liquid_is_smoother_than_its_particles_and_shows_what_is_inside(window, camera):
    scene, axis = window.get_scene(), np.arange(-1, 1.01, 0.2)
    sheet = np.stack(np.meshgrid(axis, axis, [-0.2, 0]), axis=-1).reshape(-1, 3)
    scene.particles(sheet, 0.17)
    _, bumpy = render(window, camera)
    scene.liquid(sheet, 0.17, color=(0.1, 0.4, 0.9))
    scene.particles([[0.5, 0.5, -1], [-0.5, -0.5, 1]], 0.3, color=(1, 0, 0))
    image, smooth = render(window, camera)
    patch = np.s_[60:75, 25:40]
    assert np.diff(smooth[patch], 2).std() < np.diff(bumpy[patch], 2).std() / 10
    assert smooth[patch].mean() == approx(bumpy[patch].mean(), 0.01)
    assert image[70, 30, 2] > image[70, 30, 0] + 0.2 and not image[:25].any()
    assert image[70, 50, 0] > image[70, 30, 0] + 0.2 and image[70, 50, 2] > 0.2
    assert image[44, 24].tolist() == [1, 0, 0]


def test_a_scene_without_lights_is_lit_from_above_and_the_floor_stays_below(window, camera):
    scene = window.get_scene()
    scene.set_camera(camera)
    scene.floor(-1, color=(0, 1, 0))
    scene.box((-1, -1, -1), (1, 1, 1), width=3, color=(0, 0, 1))
    scene.particles([[0, 0, 0]], 0.6, color=(1, 0, 0))
    window.get_canvas().scene(scene)
    image, _ = render(window)
    assert image[60, 50, 0] > image[60, 30, 0] + 0.2 > 0.3
    assert image[5, 5, 1] > 0.2 and not image[5, 41:].any()
    assert image[60, round(40 + FOCAL / 3), 2] > 0.9


def test_shadows_fall_on_the_floor_away_from_the_light(window, camera):
    scene = window.get_scene()
    camera.position(0, 4, 0)
    camera.up(0, 0, -1)
    scene.floor(color=(0, 1, 0), spacing=10)
    scene.point_light((1000, 1000, 0), (0, 0, 0))
    scene.particles([[0, 1, -0.7]], 0.3)
    scene.mesh(SQUARE[:, [0, 2, 1]] * 0.3 + (0, 1, 0.7), SQUARE_INDICES)
    green = render(window, camera)[0][..., 1]
    assert (green[36, [23, 57]] < 0.6 * green[84, [23, 57]]).all()


def test_widgets_and_the_overlay_reach_the_frame_but_can_be_left_out(window, monkeypatch):
    shown = []
    monkeypatch.setattr(frames, "listeners", [lambda frame: shown.append((frame.image(), frame.image(widgets=False)))])
    window.get_canvas().set_background_color((0, 0, 1))
    with window.get_gui().sub_window("Panel", 0, 0.5, 0.5, 0.5) as gui:
        assert gui.slider_float("100%s", 0.1, 0, 1) == 0.1 and gui.slider_int("n", 3, 0, 9) == 3
        assert gui.color_edit_3("tint", (0.1, 0.2, 0.3)) == (0.1, 0.2, 0.3) and gui.combo("kind", 1, "ab") == 1
        window.get_image_buffer_as_numpy()
    image, _ = render(window)
    assert image[30, 5, 2] < 0.5 and image[90, 5, 2] == 1
    monkeypatch.setattr(frames, "overlay", "oops\n^^^^")
    window.show()
    monkeypatch.setattr(frames, "overlay", None)
    window.show()
    (panel, bare), (overlaid, _), (clean, _) = shown
    assert (bare == (0, 0, 255)).all() and (clean == bare).all() and (panel != bare).any()
    assert (
        overlaid[2, 2, 0] > overlaid[2, 2, 2] and overlaid[:40, :, 1].max() > 200 and (overlaid[-1] == bare[-1]).all()
    )


def test_windows_outlive_init_close_together_and_are_freed(window):
    ti.init()
    window.get_canvas().circles(field([[0.5, 0.5]]), 0.2, (1, 1, 1))
    assert render(window)[0][60, 40, 0] == 1
    other = ti.GUI(res=8, show_gui=False)
    frames.close_windows()
    assert not window.running and not other.running
    del other
    gc.collect()
    assert list(frames.open_windows) == [window]


def test_mistakes_are_explained(window, camera):
    scene, gui = window.get_scene(), window.get_gui()
    with pytest.raises(RuntimeError, match="set_camera"):
        window.get_canvas().scene(scene)
    with pytest.raises(ValueError, match=r"`centers` must be a list of 3-vectors, but has shape \(1,\) with 2"):
        scene.particles(field([[0, 0]]), 1)
    with pytest.raises(TypeError, match="`indices` must hold integers"):
        scene.mesh(SQUARE, SQUARE_INDICES * 1.0)
    with pytest.raises(ValueError, match="`color` must be 3 or 4 numbers"):
        scene.particles(SQUARE, 1, color=0xFF0000)
    with pytest.raises(RuntimeError, match="without a matching"):
        gui.end()
    gui.begin("unfinished", 0, 0, 1, 1)
    with pytest.raises(RuntimeError, match="needs a matching"):
        window.show()
    window.show()


@pytest.mark.skipif(sys.platform != "linux", reason="uses Mesa's version override")
def test_drawing_needs_only_opengl_4_1_and_uploads_other_devices_arrays():
    """As on a Mac, where Metal holds the arrays."""
    program = """
import types, numpy as np
from glisk.runtime import session
from glisk.runtime.devices import base, opengl
from glisk.runtime.devices.opengl import context
context.VERSION = (4, 1)

class Elsewhere:
    capabilities = types.SimpleNamespace(software=True)
    def allocate(self, size): return types.SimpleNamespace(bytes=np.zeros(size, np.uint8))
    def read(self, buffer, offset, out): out[:] = buffer.bytes[offset : offset + out.size]
    def copy(self, target, source): self.read(source.buffer, source.offset, target.buffer.bytes[: source.size])

session.current = lambda current=types.SimpleNamespace(device=Elsewhere()): current
planes = types.SimpleNamespace(bytes=np.array([9, 9, 9, 9, 0.25, 0.75, 0.5, 0.5, 3, 3], np.float32).view(np.uint8))
view = types.SimpleNamespace(span=base.Span(planes, 16, 24), dtype=np.dtype("f4"), shape=(2,), element_shape=(3,),
                             strides=(1,), component_stride=2, start=0)
points = types.SimpleNamespace(_view=lambda: view)

from glisk import ui
window, camera = ui.Window("old", (64, 64), show_window=False), ui.Camera()
canvas, scene = window.get_canvas(), window.get_scene()
scene.set_camera(camera)
scene.liquid(points, 0.2), scene.mesh(np.eye(3)), scene.floor(-1), scene.box((0,) * 3, (1,) * 3)
canvas.scene(scene), canvas.circles(points, 0.1, (1, 0, 0))
image, gl = window.get_image_buffer_as_numpy(), context.current_context().gl
print(gl.version_code, gl.error, image[[16, 32, 48], 32, 0] == 1, image[20, 45, 2] > 0.2)
"""
    old = {"MESA_GL_VERSION_OVERRIDE": "4.1", "MESA_GLSL_VERSION_OVERRIDE": "410", "GLISK_HEADLESS": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | old, capture_output=True, text=True)
    version, _, rest = done.stdout.partition(" ")
    assert rest == "GL_NO_ERROR [ True False  True] True\n", done.stdout + done.stderr
    if version != "410":
        pytest.skip("this driver cannot pretend to be older")


def test_without_show_window_reading_the_picture_ends_the_frame(window, monkeypatch, tmp_path):
    numbers = []
    monkeypatch.setattr(frames, "listeners", [lambda frame: numbers.append(frame.number)])
    for x, expected in ((0.25, [1, 0]), (0.75, [0, 1])):
        window.get_canvas().circles(np.array([[x, 0.5]]), 0.1, (1, 1, 1))
        window.save_image(tmp_path / "frame.png")
        assert window.get_image_buffer_as_numpy()[[30, 90], 40, 0].tolist() == expected
    window.show()
    assert numbers == [1, 2]


def test_carets_in_the_overlay_stay_under_their_code():
    text = "a.py:1: wrong\n" + "x = first + second + third  # note\n" + "            ^^^^^^"
    assert _keep_carets_aligned(text, 10) == "a.py:1: wrong\nt + second\n    ^^^^^^"


def test_an_object_that_other_code_released_by_hand_does_not_break_a_frame(window):
    gl = current_renderer().gl
    gl.buffer(reserve=4).release()
    assert gl.objects
    window.show()
    assert not gl.objects
