"""ti.GUI, drawn off screen."""

import io

import numpy as np
import pytest
from PIL import Image
from pytest import approx

import glisk as ti

RES = (64, 48)


@pytest.fixture
def gui():
    ti.init()
    with ti.GUI("test", RES, show_gui=False) as gui:
        yield gui


def centroid(coverage):
    """In fractions of the window."""
    return [
        (np.indices(coverage.shape)[axis] + 0.5).ravel() @ coverage.ravel() / coverage.sum() / RES[axis]
        for axis in (0, 1)
    ]


def test_an_image_comes_back_exactly_and_is_saved_upright(gui, tmp_path):
    image = np.random.default_rng(0).uniform(-1, 2, (*RES, 4)).astype(np.float32)
    gui.set_image(image)
    np.testing.assert_array_equal(gui.get_image(), image)
    gui.show(tmp_path / "new" / "é.png")
    saved = np.asarray(Image.open(tmp_path / "new" / "é.png"))
    assert saved == approx(np.rot90(image[..., :3].clip(0, 1)) * 255, abs=0.51)
    assert (gui.get_image() == (0, 0, 0, 1)).all() and gui.frame == 1
    np.testing.assert_array_equal(Image.open(io.BytesIO(gui._repr_png_())).size, RES)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "uint16", "uint32"])
def test_images_of_every_type_and_layout(gui, dtype):
    white = np.iinfo(dtype).max if dtype[0] == "u" else 1
    data = (np.random.default_rng(1).random((*RES, 3)) * white).astype(dtype)
    scalar = getattr(ti, dtype)
    arrays = [ti.Vector.field(3, scalar, RES), ti.Vector.ndarray(3, scalar, RES), ti.field(scalar, (*RES, 3))]
    for array in arrays:
        array.from_numpy(data)
    for image in [*arrays, np.asfortranarray(data)]:
        gui.clear()
        gui.set_image(image)
        np.testing.assert_allclose(gui.get_image()[..., :3], data / white, atol=1e-6)


def test_grey_and_two_channel_images(gui):
    grey = np.random.default_rng(2).random(RES).astype(np.float32)
    plain, shifted, transposed = (
        ti.field(float, RES),
        ti.field(float, RES, offset=(-5, 3)),
        ti.field(float, RES, order="ji"),
    )
    for field in plain, shifted, transposed:
        field.from_numpy(grey)
        gui.clear()
        gui.set_image(field)
        np.testing.assert_array_equal(gui.get_image()[..., :3], np.dstack([grey] * 3))
    np.testing.assert_array_equal(gui.cook_image(np.array([[255]], np.uint8)), [[[1, 1, 1, 1]]])
    gui.set_image(np.dstack([grey, 1 - grey]))
    np.testing.assert_array_equal(gui.get_image()[..., :3], np.dstack([grey, 1 - grey, 0 * grey]))


def test_shapes_have_their_area_and_place(gui):
    gui.circle((0.25, 0.5), 0xFF0000, radius=10.5)
    gui.line((0.5, 0.25), (0.875, 0.25), radius=3.5, color=0x00FF00)
    gui.triangle((0.5, 0.5), (1, 0.5), (0.5, 1), 0x0000FF)
    red, green, blue, _ = np.moveaxis(gui.get_image(), -1, 0)
    assert red.sum() == approx(np.pi * 100, rel=0.01) and centroid(red) == approx([0.25, 0.5], abs=1e-3)
    assert ((red > 0.1) & (red < 0.9)).sum() > 30, "the edge is soft"
    assert green.sum() == approx(24 * 6 + np.pi * 9, rel=0.01) and centroid(green) == approx([0.6875, 0.25], abs=1e-3)
    assert blue.sum() == approx(32 * 24 / 2, rel=0.03) and centroid(blue) == approx([2 / 3, 2 / 3], abs=0.01)


def test_many_shapes_look_like_the_same_drawn_one_by_one_in_order(gui):
    rng = np.random.default_rng(3)
    (a, b, c), radii, colors = rng.random((3, 9, 2)), rng.uniform(1, 5, 9), rng.integers(0, 1 << 24, 9)
    gui.triangles(a, b, c, colors)
    gui.lines(a, b, radii, colors[::-1])
    gui.circles(c, radii, colors)
    together = gui.get_image()
    gui.show()
    for row in zip(a, b, c, colors, strict=True):
        gui.triangle(*row)
    for row in zip(a, b, radii, colors[::-1], strict=True):
        gui.line(*row)
    for row in zip(c, colors, radii, strict=True):
        gui.circle(*row)
    np.testing.assert_allclose(gui.get_image(), together, atol=0.01)


def test_palettes_and_particles_that_are_lost(gui):
    positions, kinds = ti.Vector.field(2, float, 5), ti.field(int, 5)
    positions.from_numpy(np.array([[0.25, 0.5], [0.75, 0.5], [np.nan, 0.5], [np.inf, 0.5], [1e30, -1e30]]))
    kinds.from_numpy(np.array([1, 0, 0, 0, 0]))
    gui.circles(positions, radius=4, palette=[0xFF8000, 0x0000FF], palette_indices=kinds)
    gui.circles(np.zeros((0, 2)))
    gui.lines([], [])
    image = gui.get_image()
    assert image[16, 24] == approx([0, 0, 1, 1]) and image[48, 24] == approx([1, 128 / 255, 0, 1])
    assert image[..., 0].sum() == approx(np.pi * 3.5**2, rel=0.02)


def test_rectangles_arrows_and_fields(gui):
    gui.rect((0.25, 0.75), (0.75, 0.25), radius=2)
    image = gui.get_image()[..., 0]
    assert image[[16, 48, 32, 32], [24, 24, 12, 36]].tolist() == [1] * 4 and image[32, 24] == 0
    gui.clear()
    gui.arrow((0.125, 0.5), (0.75, 0), radius=1.5)
    image = gui.get_image()[..., 0]
    assert image[10:56, 24].min() == 1 and image[51, 28] > 0.5 and image[51, 19] > 0.5 and not image[:46, 27:].any()
    gui.clear()
    gui.point_field(np.array([[3, 0], [0, 0]]))
    assert centroid(gui.get_image()[..., 0]) == approx([0.25, 0.25], abs=1e-3)
    gui.clear()
    gui.arrow_field(np.tile([0.0, 0.25], (1, 1, 1)), radius=2)
    assert gui.get_image()[32, [20, 30, 44], 0].tolist() == [0, 1, 0]
    gui.contour(np.array([[2.0], [4.0]]), normalize=True)
    assert gui.get_image()[[0, -1], 0, :3] == approx(np.array([[13, 8, 135], [240, 249, 33]]) / 255, abs=0.01)


def test_text_hangs_from_its_top_left_corner(gui):
    gui.text("HH", (0.25, 0.75), font_size=20, color=0x00FF00)
    gui.text("", (0, 0))
    image = gui.get_image()
    xs, ys = np.nonzero(image[..., 1] > 0.5)
    assert 16 <= xs.min() <= 20 and 28 <= ys.max() < 36 and 10 <= np.ptp(ys) <= 15 and not image[..., 0].any()


def test_colours_convert_both_ways():
    assert ti.rgb_to_hex((0.5, 1.2, -1)) == 0x7FFF00
    assert ti.rgb_to_hex(np.array([[1, 0], [0, 0], [0, 1]])).tolist() == [0xFF0000, 0x0000FF]
    assert ti.hex_to_rgb(0x804020) == (128 / 255, 64 / 255, 32 / 255)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gui: gui.set_image(np.zeros((3, 4))), r"\(3, 4\) differs .* \(64, 48\)"),
        (lambda gui: gui.set_image(np.zeros((*RES, 5))), "1 to 4 channels"),
        (lambda gui: gui.set_image(np.zeros(RES, np.int32)), "not int32"),
        (lambda gui: gui.circles(np.zeros((4, 3))), r"`pos` must be a list of 2-vectors, but has shape \(4, 3\)"),
        (lambda gui: gui.circles(np.zeros((4, 2)), np.ones(3)), "`radius` has 3 elements, but there are 4"),
        (lambda gui: gui.circles(np.zeros((1, 2)), palette=[1], palette_indices=[1]), "from 0 to 0"),
        (lambda gui: gui.circles(np.zeros((3, 2)), color=(1.0, 0.5, 0.0)), "rgb_to_hex"),
        (lambda gui: gui.lines(np.zeros((2, 2)), np.zeros((3, 2))), "`begin` has 2 and `end` has 3"),
        (lambda gui: gui.circle(0.5), "two numbers"),
        (lambda gui: ti.GUI(res=(0, 5)), "from 1 to"),
        (lambda gui: ti.GUI(res=(1, 2, 3)), "width, height"),
    ],
)
def test_bad_input_is_explained(gui, call, message):
    with pytest.raises(ValueError, match=message):
        call(gui)
