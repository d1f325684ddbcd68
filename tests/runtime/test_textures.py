"""Textures against NumPy. OpenGL filters them itself; elsewhere, and where a kernel also writes one, a shader does."""

import itertools
import pickle

import numpy as np
import pytest
from PIL import Image

from glisk.runtime import session
from tests.cli.command import glisk, write
from tests.devices import test_moderngl
from tests.devices.programs import run
from tests.export.hosts import needs_opengl, run_on_opengl
from tests.runtime.reloads import starter

# A GPU's weights have 8 bits, on each of three axes, and the texels here span at most 1.
FILTERING = 4 / 256
FILTERED = {"r8": 1, "rg8": 2, "rgba8": 4, "rgb16": 3, "r16": 1, "rgba16f": 4, "r16f": 1, "r32f": 1, "rgb32f": 3}


def padded(texels):
    out = np.zeros((*texels.shape[:-1], 4), texels.dtype) + np.array([0, 0, 0, 1], texels.dtype)
    out[..., : texels.shape[-1]] = texels
    return out


def filtered(texels, points):
    """Linear, with centres at halves, and repeating."""
    shape = np.array(texels.shape[:-1])
    position = points.astype(float) * shape - 0.5
    low = np.floor(position).astype(int)
    total = 0
    for corner in map(np.array, itertools.product((0, 1), repeat=len(shape))):
        weight = np.where(corner, position - low, 1 - (position - low)).prod(axis=1, keepdims=True)
        total = total + weight * texels[tuple(((low + corner) % shape).T)]
    return total


def sampler(ti, rank):
    @ti.kernel
    def sample(texture: ti.types.texture(rank), points: ti.types.ndarray(), out: ti.types.ndarray()):
        for k in range(points.shape[0]):
            color = texture.sample_lod(ti.Vector([points[k, axis] for axis in ti.static(range(rank))]), 0.0)
            for channel in ti.static(range(4)):
                out[k, channel] = color[channel]

    def sampled(texture, points):
        out = np.zeros((len(points), 4), np.float32)
        sample(texture, np.array(points, np.float32), out)
        return out

    return sampled


def centre_of(ti, texture):
    @ti.kernel
    def centre(texture: ti.types.texture(2)) -> ti.f32:
        return texture.sample_lod([0.5, 0.5], 0).r

    return lambda: centre(texture)


@pytest.mark.parametrize("seed", range(18))
def test_generated_textures_store_fetch_and_filter_as_numpy_says(ti, seed):
    random, name = np.random.default_rng(seed), list(FILTERED)[seed % 9]
    rank, fmt = 1 + (seed + seed // 9) % 3, ti.Format[name]
    shape = tuple(random.integers(1, 8, rank).tolist())
    texture, colors = ti.Texture(fmt, shape), random.random((*shape, 4), np.float32)
    given, fetched = (ti.ndarray(ti.math.vec4, shape) for _ in range(2))
    given.from_numpy(colors)
    points = random.uniform(-2, 3, (64, rank)).astype(np.float32)
    at_once = ti.ndarray(ti.math.vec4, len(points))

    @ti.kernel
    def copy(image: ti.types.rw_texture(rank, fmt=fmt), points: ti.types.ndarray(ti.types.vector(rank, ti.f32))):
        for cell in ti.grouped(given):
            image.store(cell, given[cell])
        for cell in ti.grouped(ti.ndrange(*image.shape)):
            fetched[cell] = (image.load(cell) + image.fetch(cell, 0)) / 2
        for k in at_once:
            at_once[k] = image.sample_lod(points[k], 0)

    copy(texture, points)
    kept, top = colors[..., : FILTERED[name]], np.float32(255 if "8" in name else 65535)
    texels = padded(kept.astype(f"f{int(name[-3:-1]) // 8}") if name[-1] == "f" else np.rint(kept * top) / top)
    np.testing.assert_allclose(fetched.to_numpy(), texels, atol=2e-7)
    np.testing.assert_allclose(at_once.to_numpy(), filtered(texels, points), atol=1e-5)
    np.testing.assert_allclose(sampler(ti, rank)(texture, points), filtered(texels, points), atol=FILTERING)


@pytest.mark.parametrize("name", ["rgba8srgb", "bgra8", "bgra8srgb", "depth16", "depth24stencil8", "depth32f"])
def test_colour_spaces_orders_and_depths(ti, name):
    random, texture = np.random.default_rng(0), ti.Texture(ti.Format[name], (9,))
    colors, points = random.random((9, 4), np.float32) ** 3, random.uniform(-1, 2, (32, 1))
    colors[:2] = [[1.5], [-0.5]] if name != "depth32f" else 1

    @ti.kernel
    def put(colors: ti.types.ndarray(ti.math.vec4)):
        for k in colors:
            texture.store(k, colors[k])

    put(colors)
    kept = colors.astype(float).clip(0, 1)[:, : 1 if "depth" in name else 4]
    if "srgb" in name:
        kept[:, :3] = np.where(kept <= 0.0031308, 12.92 * kept, 1.055 * kept ** (1 / 2.4) - 0.055)[:, :3]
    top = {"depth16": 2**16 - 1, "depth24stencil8": 2**24 - 1, "depth32f": 1}.get(name, 255)
    stored = np.rint(kept * top) if top > 1 else kept
    in_memory = stored[:, [2, 1, 0, 3]] if "bgra" in name else stored
    np.testing.assert_allclose(texture.to_numpy().reshape(9, -1), in_memory, atol=top >> 23)
    if "stencil" in name:
        texture.from_numpy(texture.to_numpy() | 0x5A000000)
    texels = stored / top
    if "srgb" in name:
        texels[:, :3] = np.where(texels <= 0.04045, texels / 12.92, ((texels + 0.055) / 1.055) ** 2.4)[:, :3]
    np.testing.assert_allclose(sampler(ti, 1)(texture, points), filtered(padded(texels), points), atol=FILTERING)


def test_fractions_are_clamped_and_halves_go_to_even(ti):
    texture = ti.Texture(ti.Format.rgba8, (2,))

    @ti.kernel
    def put(k: int, color: ti.math.vec4):
        texture.store(k, color)

    put(0, [0.5, 0.499 / 255, 0.6 / 255, 2.0])
    put(1, [-1.0, 2.5 / 255, 3.5 / 255, 1.0])
    assert texture.to_numpy().tolist() == [[128, 0, 1, 255], [0, 2, 4, 255]]


@pytest.mark.parametrize(("name", "number"), [("r32u", 2**31 + 1), ("rg32i", -(2**30) - 1), ("r8i", -7)])
def test_integers_are_kept_exactly(ti, name, number):
    texture, scalar = ti.Texture(ti.Format[name], (3, 1)), ti.u32 if number > 0 else ti.i32

    @ti.kernel
    def there_and_back(x: scalar) -> scalar:
        texture.store([2, 0], ti.Vector([x, x, x, x]))
        return texture.fetch([2, 0], 0).r

    assert there_and_back(number) == number == texture.to_numpy()[2].flat[0]
    with pytest.raises(ti.KernelTypeError, match="cannot be filtered"):
        centre_of(ti, texture)()


@pytest.mark.parametrize("side", [2, 600])
def test_a_sample_follows_every_kind_of_write(ti, side, tmp_path):
    texture, source = ti.Texture(ti.Format.r32f, (side, side)), ti.ndarray(ti.f32, (side, side))
    centre = centre_of(ti, texture)

    @ti.kernel
    def as_an_array(array: ti.types.ndarray(), value: float):
        for cell in ti.grouped(array):
            array[cell] = value

    def through(copy):
        return lambda value: (source.fill(value), copy(source))

    def by_element(value):
        for cell in itertools.product((side // 2 - 1, side // 2), repeat=2):
            texture[cell] = value

    assert centre() == 0
    writes = [texture.fill, lambda x: texture.from_numpy(np.full(texture.shape, x)), lambda x: as_an_array(texture, x)]
    writes += [through(texture.copy_from), through(texture.from_ndarray), by_element]
    for value, change in enumerate(writes, 1):
        change(value)
        assert centre() == value
    ti.save(tmp_path / "state.npz", texture=texture)
    texture.fill(0)
    assert centre() == 0
    ti.save(tmp_path / "bytes.npz", texture=ti.Texture(ti.Format.r8, (2,)))
    with pytest.raises(ti.CheckpointError, match=r"r8 texture.* in the file.*r8u texture"):
        ti.load(tmp_path / "bytes.npz", texture=ti.Texture(ti.Format.r8u, (2,)))
    ti.load(tmp_path / "state.npz", texture=texture)
    assert centre() == centre_of(ti, pickle.loads(pickle.dumps(texture)))() == len(writes)


def test_one_kernel_serves_textures_of_other_shapes_and_formats_and_plain_arrays(ti):
    @ti.kernel
    def brighten(array: ti.types.ndarray()):
        for i in array:
            array[i] += i

    plain, sample = ti.ndarray(ti.f32, 4), sampler(ti, 1)
    brighten(plain)
    for name, size, scale in [("r32f", 4, 1), ("r32f", 8, 1), ("r16f", 8, 1), ("r16", 8, 65535)]:
        texture = ti.Texture(ti.Format[name], (size,))
        for times in (1, 2):
            brighten(texture)
            assert sample(texture, [[1 - 0.5 / size]])[0, 0] * scale == pytest.approx(times * (size - 1), rel=0.01)


def test_more_textures_than_a_shader_can_bind(ti):
    textures = [ti.Texture(ti.Format.r32f, (2, 2)) for _ in range(20)]

    @ti.kernel
    def total() -> float:
        result = 0.0
        for texture in ti.static(textures):
            result += texture.sample_lod([0.5, 0.5], 0).r
        return result

    for scale in (1, 2):
        for k, texture in enumerate(textures):
            texture.fill(k * scale)
        assert total() == 190 * scale
        assert centre_of(ti, textures[-1])() == 19 * scale


def test_loops_that_are_scheduled_for_a_gpu_sample_and_store(ti, monkeypatch):
    device, size = session.current().device, 4096
    monkeypatch.setattr(device, "target", device.target.as_gpu().having(resident_threads=256))
    line, out, sums = ti.Texture(ti.Format.r32f, (size,)), ti.field(float, size), ti.field(float, 8)

    @ti.kernel
    def ramp(scale: float):
        for i in range(size):
            line.store(i, ti.math.vec4(scale * i / size))

    @ti.kernel
    def use() -> float:
        total = 0.0
        for i in out:
            out[i] = line.sample_lod((i + 0.5) / size, 0).r
        for i in sums:
            along = 0.0
            for j in range(512):
                along += line.sample_lod((512 * i + j + 0.5) / size, 0).r * out[j]
            sums[i] = along
        for i in range(size):
            total += line.sample_lod((i + 0.5) / size, 0).r - line.fetch(i, 0).r / 2
        return total

    for scale in (1, 2):
        ramp(scale)
        expected = scale * np.arange(size) / size
        assert use() == pytest.approx(expected.sum() / 2, rel=1e-3)
        np.testing.assert_allclose(out.to_numpy(), expected, atol=1e-5)
        np.testing.assert_allclose(sums.to_numpy(), expected.reshape(8, 512) @ expected[:512], rtol=1e-3)


def test_only_opengl_is_given_a_sampler(ti):
    texture = ti.Texture(ti.Format.r8, (2, 2))

    @ti.kernel
    def centre() -> float:
        return texture.sample_lod([0.5, 0.5], 0).r

    centre()
    assert ("textureLod" in centre.shaders()[0]) == ti.device_info().driver.startswith("OpenGL")


def test_an_array_fills_a_texture_with_its_first_axis_fastest(ti):
    texture, data = ti.Texture(ti.Format.rg8, (3, 2)), np.arange(12).reshape(2, 3, 2)
    exact, floats = ti.Vector.ndarray(2, ti.u8, (2, 3)), ti.Vector.field(2, ti.f32, (2, 3), offset=(-1, 4))
    exact.from_numpy(data)
    texture.from_ndarray(exact)
    np.testing.assert_array_equal(texture.to_numpy(), data.swapaxes(0, 1))
    floats.from_numpy(data * 2 / 255)
    texture.from_field(floats)
    np.testing.assert_array_equal(texture.to_numpy(), data.swapaxes(0, 1) * 2)
    grey, plain = ti.field(ti.f32, 3), ti.Texture(ti.Format.r8, (3,))
    grey.fill(0.2)
    plain.from_field(grey)
    assert plain.to_numpy().tolist() == [51] * 3
    with pytest.raises(ti.GliskError, match="shapes or channels differ"):
        texture.from_field(grey)


def test_an_image_comes_back_as_it_went_in(ti):
    pixels, texture = np.arange(18, dtype=np.uint8).reshape(2, 3, 3), ti.Texture(ti.Format.rgba8, (3, 2))
    texture.from_image(Image.fromarray(pixels))
    assert texture[0, 1].to_list() == [*pixels[1, 2], 255]
    np.testing.assert_array_equal(texture.to_image(), pixels)
    with pytest.raises(ti.GliskError, match=r"image of size \(2, 3\)"):
        texture.from_image(Image.new("RGB", (2, 3)))


def test_bad_indices_are_treated_as_an_arrays_are(ti):
    texture = ti.Texture(ti.Format.rgba8, (2, 3))
    texture.fill(255)

    @ti.kernel
    def read(image: ti.types.texture(2), j: int, lod: int) -> float:
        return image.fetch([0, j], lod).sum()

    @ti.kernel
    def write(image: ti.types.rw_texture(2, fmt=ti.Format.rgba8), j: int):
        image.store([0, j], ti.math.vec4(0))

    assert read(texture, 2, 0) == 4
    with pytest.warns(ti.OutOfBoundsWarning):
        assert read(texture, 3, 0) == read(texture, 0, 1) == 0
    with pytest.raises(IndexError, match=r"index \(0, 3\) is out of bounds for `image`, of shape \(2, 3\)"):
        write(texture, 3)
        ti.sync()
    assert (texture.to_numpy() == 255).all()


def test_what_does_not_suit_is_named(ti):
    @ti.func
    def corner(image: ti.types.texture(1)):
        return image.fetch(0, 0)

    @ti.kernel
    def use(image: ti.types.rw_texture(2, fmt=ti.Format.r8)):
        corner(image)

    for argument, words in [
        (ti.ndarray(ti.u8, (2, 2)), "must be a `ti.Texture`"),
        (np.zeros((2, 2)), "must be a `ti.Texture`"),
        (ti.Texture(ti.Format.r8u, (2, 2)), "format r8, not r8u"),
        (ti.Texture(ti.Format.r8, (2,)), "2 dimensions, not 1"),
        (ti.Texture(ti.Format.r8, (2, 2)), "`corner`.*1 dimensions, not 2"),
    ]:
        with pytest.raises(TypeError, match=words):
            use(argument)
    with pytest.raises(TypeError, match="unknown"):
        ti.Texture(ti.Format.unknown, (2, 2))
    with pytest.raises(NotImplementedError, match="sharing a texture"):
        ti.Texture(ti.Format.r8, (2, 2)).to_moderngl()


def test_a_tape_refuses_a_texture(ti):
    texture, loss = ti.Texture(ti.Format.r32f, (2,)), ti.field(float, (), needs_grad=True)

    @ti.kernel
    def score():
        loss[None] = texture.sample_lod(0.5, 0).r

    with pytest.raises(NotImplementedError, match="uses a texture"), ti.ad.Tape(loss):
        score()


def test_graphs_and_programs_take_textures(ti):
    @ti.kernel
    def advance(source: ti.types.texture(1), target: ti.types.rw_texture(1, fmt=ti.Format.r32f)):
        for i in range(4):
            target.store(i, source.sample_lod((i + 1) / 4, 0))

    kinds, builder = ti.graph.ArgKind, ti.graph.GraphBuilder()
    read = {name: ti.graph.Arg(kinds.TEXTURE, name, ndim=1) for name in "ab"}
    written = {name: ti.graph.Arg(kinds.RWTEXTURE, f"rw_{name}", ndim=1, fmt=ti.Format.r32f) for name in "ab"}
    builder.dispatch(advance, read["a"], written["b"])
    builder.dispatch(advance, read["b"], written["a"])
    graph, expected = builder.compile(), np.array([64.0, 0, 0, 0])
    a, b = (ti.Texture(ti.Format.r32f, (4,)) for _ in range(2))
    a.from_numpy(expected)
    for _ in range(3):
        graph.run({"a": a, "b": b, "rw_a": a, "rw_b": b})
    for _ in range(6):
        expected = (expected + np.roll(expected, -1)) / 2
    np.testing.assert_allclose(a.to_numpy(), expected)


@pytest.mark.parametrize(("name", "order"), [("rgba8", [0, 1, 2, 3]), ("bgra8", [2, 1, 0, 3])])
def test_a_canvas_shows_a_texture(ti, name, order):
    texels = np.random.default_rng(0).integers(0, 256, (8, 6, 4), np.uint8)
    texture, window = ti.Texture(ti.Format[name], (8, 6)), ti.ui.Window("", (8, 6), show_window=False)
    texture.from_numpy(texels[..., order])
    window.get_canvas().set_image(texture)
    np.testing.assert_allclose(window.get_image_buffer_as_numpy()[..., :3], texels[..., :3] / 255, atol=0.5 / 255)
    assert centre_of(ti, texture)() == pytest.approx(texels[3:5, 2:4, 0].mean() / 255, abs=FILTERING)
    window.destroy()


def test_a_reload_keeps_texels_and_follows_a_new_size_or_format(tmp_path):
    with starter(tmp_path) as start:
        program = start("""
            texture = ti.Texture(ti.Format.r8u, (2,))
            texture.fill(51)
            @ti.kernel
            def look(image: ti.types.texture(1)) -> float:
                return image.fetch(1, 0).r
            while True:
                seen = look(texture)
                answer()
        """)
        assert program.ask("seen") == 51
        program.edit(("r8u", "r8"), ("fetch(1, 0)", "sample_lod(0.75, 0)"))
        assert program.ask("seen") == pytest.approx(0.2)
        program.ask("texture.fill(102)")
        program.edit(("(2,)", "(4,)"), ("0.75", "0.5"))
        assert program.ask("seen") == pytest.approx(0.2, abs=FILTERING)


@needs_opengl
@pytest.mark.parametrize("options", [(), ("--native",)])
def test_an_export_filters_in_its_shaders(ti, tmp_path, options):
    if options and not ti.device_info().driver.startswith("OpenGL"):
        pytest.skip("a native export in GLSL needs the OpenGL device")
    program = """
        import glisk as ti
        ti.init()
        gui, texture, out = ti.GUI("", 4), ti.Texture(ti.Format.r32f, (2,)), ti.field(float, 4)
        @ti.kernel
        def brighten(image: ti.types.rw_texture(1, fmt=ti.Format.r32f)):
            image.store(1, image.load(1) + 4)
        @ti.kernel
        def stretch(image: ti.types.texture(1)):
            for i in out:
                out[i] = image.sample_lod((i + 0.5) / 4, 0).r
        while gui.running:
            brighten(texture)
            stretch(texture)
            gui.show()
    """
    glisk(tmp_path, "export", write(tmp_path, program), "--target", "glsl", "-o", "out", *options)
    assert run_on_opengl(tmp_path / "out", 3)["out"].tolist() == [3, 3, 9, 9]


@needs_opengl
@pytest.mark.parametrize("start", [test_moderngl.STANDALONE, test_moderngl.OWN], ids=["standalone", "own"])
def test_the_users_texture_and_sampler_stay_bound_and_any_thread_samples(tmp_path, start):
    program = """
        theirs, out = ctx.texture((2, 1), 1, np.float32([2, 4]), dtype="f4"), ctx.buffer(reserve=4)
        nearest = ctx.sampler(filter=(moderngl.NEAREST, moderngl.NEAREST))
        look = ctx.compute_shader('''#version 430
            layout(local_size_x = 1) in;
            layout(binding = 0) uniform sampler2D image;
            layout(std430, binding = 0) buffer X { float x; };
            void main() { x = textureLod(image, vec2(0.6, 0.5), 0).r; }''')
        out.bind_to_storage_buffer(0), theirs.use(0), nearest.use(0)
        ours = ti.Texture(ti.Format.r8, (2, 3))

        @ti.kernel
        def centre() -> float:
            return ours.sample_lod([0.5, 0.5], 0).r

        for top in (100, 200):
            ours.from_numpy([[0] * 3, [top] * 3])
            assert round(centre() * 255) == top / 2
            look.run(), ctx.memory_barrier()
            assert floats(out) == [4] and ctx.error == "GL_NO_ERROR"
    """
    threads = """
        ours.fill(51)
        assert round(ThreadPoolExecutor().submit(centre).result() * 255) == round(centre() * 255) == 51
    """
    run(tmp_path, test_moderngl.PRELUDE, start, program, threads * (start == test_moderngl.OWN))
