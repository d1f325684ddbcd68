"""Sharing a context and buffers with the user's moderngl code."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.devices.programs import ON_DISPLAY, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs EGL")
needs_display = pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")

PRELUDE = '''
    import gc
    from concurrent.futures import ThreadPoolExecutor
    import moderngl, numpy as np, pytest
    import glisk as ti

    @ti.kernel
    def add(a: ti.types.ndarray(), by: float):
        for i in a:
            a[i] += by

    def floats(buffer):
        return np.frombuffer(buffer.read(), np.float32).tolist()

    def standalone():
        return moderngl.create_standalone_context(backend="egl", require=430)

    def refused(words):
        return pytest.raises(ti.GliskError, match=words)

    DOUBLE = """#version 430
        layout(local_size_x = 1) in;
        layout(std430, binding = 0) buffer X { float x[]; };
        void main() { x[gl_WorkGroupID.x] *= 2; }"""
    VERTEX = "#version 330\\nin vec2 p; void main() { gl_Position = vec4(p, 0, 1); }"
    FRAGMENT = "#version 330\\nout vec4 c; void main() { c = vec4(1); }"
'''
STANDALONE = "ctx = standalone()\nctx.gc_mode = 'auto'\nti.init(context=ctx)\nassert ti.moderngl_context() is ctx"
OWN = "ti.init()\nctx = ti.moderngl_context()"
GLFW = """
    import glfw
    ti.init()
    glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, 4), glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 3)
    glfw.window_hint(glfw.OPENGL_PROFILE, glfw.OPENGL_CORE_PROFILE)
    window = glfw.create_window(64, 64, "mine", None, None)
    assert glfw.get_window_attrib(window, glfw.VISIBLE)
    glfw.make_context_current(window)
    ctx = moderngl.create_context()
    ti.init(context=ctx)
"""
DETECTED = GLFW.replace("create_context()", "create_context(libgl='libGL.so.1')")
GLX = "moderngl.create_standalone_context(require=430)"

TOGETHER = """
    array = ti.ndarray(ti.f32, 3)
    add(array, 1.0)
    buffer = array.to_moderngl()
    assert type(buffer) is moderngl.Buffer and buffer.size == 12 and floats(buffer) == [1, 1, 1]
    assert array.to_moderngl() is buffer
    buffer.write(np.float32([5]), offset=4)
    add(array, 1.0)
    assert floats(buffer) == array.to_numpy().tolist() == [2, 6, 2]

    # Bindings that are set once outlast kernels, and kernels outlast their programs and errors.
    double, theirs = ctx.compute_shader(DOUBLE), ctx.buffer(np.ones(128, np.float32))
    theirs.bind_to_storage_buffer(0, offset=256, size=8)
    for _ in range(3):
        add(array, 1.0)
        double.run(2)
        ctx.enable_direct(0x1234)
    assert array.to_numpy().tolist() == [5, 9, 5] and ctx.error == "GL_NO_ERROR"
    assert floats(theirs) == [1] * 64 + [8, 8] + [1] * 62
    buffer.bind_to_storage_buffer(0)
    for _ in range(2):
        double.run(3)
        add(array, 1.0)
    assert array.to_numpy().tolist() == [23, 39, 23]

    # A vertex array made once follows the kernels, and keeps the memory alive.
    point, picture = ti.ndarray(ti.math.vec2, 1), ctx.simple_framebuffer((4, 4))
    vertices = ctx.vertex_array(ctx.program(VERTEX, FRAGMENT), point.to_moderngl(), "p")
    picture.use()

    def lit():
        ctx.clear()
        vertices.render(moderngl.POINTS)
        return np.argwhere(np.frombuffer(picture.read(components=1), np.uint8).reshape(4, 4)).tolist()

    point.fill(-1.25)
    for k in range(4):
        add(point, 0.5)
        assert lit() == [[k, k]]
    point.to_moderngl().release()
    assert floats(point.to_moderngl()) == [0.75, 0.75]
    kept = array.to_moderngl()
    del array, buffer
    ti.init(context=ctx)
    gc.collect()
    ti.ndarray(ti.f32, 3).fill(7), ti.sync()
    assert floats(kept) == [23, 39, 23] and ctx.error == "GL_NO_ERROR"
"""


@pytest.mark.parametrize(
    "start, prefix",
    [
        pytest.param(STANDALONE, (), id="standalone"),
        pytest.param(OWN, (), id="own"),
        pytest.param(OWN, ON_DISPLAY, id="own on a display", marks=needs_display),
        pytest.param(STANDALONE.replace("standalone()", GLX), ON_DISPLAY, id="standalone GLX", marks=needs_display),
        pytest.param(DETECTED, ON_DISPLAY, id="glfw, detected", marks=needs_display),
        pytest.param(GLFW, ON_DISPLAY, id="glfw", marks=needs_display),
    ],
)
def test_kernels_and_moderngl_work_on_the_same_memory(tmp_path, start, prefix):
    run(tmp_path, PRELUDE, start, TOGETHER, prefix=prefix)


def test_storage_and_uniform_bindings_in_any_slot_outlast_kernels(tmp_path):
    program = '''
    from glisk.runtime import session
    device = session.current().device
    device.target = device.target.as_gpu().having(max_tables=12)
    table, out = ti.Vector.field(4, ti.f32, 24), ti.field(ti.f32, 20_000)
    table.fill(1)

    @ti.kernel
    def look_up(trips: ti.i32):
        for i in out:
            for _ in range(trips):
                for k in ti.static(range(24)):
                    out[i] += table[k].sum()

    theirs = ctx.compute_shader("""#version 430
        layout(local_size_x = 1) in;
        layout(std430, binding = 0) buffer X { float x; } each[8];
        layout(std140, binding = 0) uniform U { float u; };
        void main() { for (int k = 0; k < 8; k++) each[k].x += u; }""")
    buffers = [ctx.buffer(np.full(4, k, np.float32)) for k in range(9)]
    for slot in range(8):
        buffers[slot].bind_to_storage_buffer(slot)
    buffers[8].bind_to_uniform_block(0)
    look_up(2)
    theirs.run()
    ctx.memory_barrier()
    assert "uniform Table" in look_up.shaders(2)[0] and (out.to_numpy() == 192).all()
    assert [floats(each)[0] for each in buffers[:8]] == list(range(8, 16))
    '''
    run(tmp_path, PRELUDE, STANDALONE, program)


def test_an_interrupt_leaves_the_users_bindings_and_no_kernel_half_run(tmp_path):
    program = f"""
    import sys
    sys.path.append({str(Path(__file__).parent)!r})
    from interrupts import interrupted_everywhere

    @ti.kernel
    def both(a: ti.types.ndarray()):
        for i in range(2):
            a[i] += 1
        for i in range(2):
            a[i + 2] = a[1 - i]

    array, theirs, double = ti.ndarray(ti.f32, 4), ctx.buffer(reserve=4), ctx.compute_shader(DOUBLE)
    buffer, outcomes = array.to_moderngl(), set()
    theirs.bind_to_storage_buffer(0)
    both(array), array.fill(0)
    for _ in interrupted_everywhere(lambda: both(array), "runtime/devices/"):
        theirs.write(np.float32([3]))
        double.run(1)
        outcomes.add((*floats(buffer), *floats(theirs)))
        array.fill(0)
    assert outcomes == {{(0, 0, 0, 0, 6), (1, 1, 1, 1, 6)}}, outcomes
    """
    run(tmp_path, PRELUDE, STANDALONE, program)


def test_a_buffer_holds_the_bytes_of_to_numpy(tmp_path):
    program = """
    scalars = [(ti.u8, 5), (ti.u1, 3), (ti.f16, (3, 3)), (ti.f64, ())]
    for dtype, shape in [*scalars, (ti.math.vec3, 7), (ti.math.mat2, (2, 3))]:
        array = ti.ndarray(dtype, shape)
        like = array.to_numpy()
        data = np.arange(1, like.size + 1).reshape(like.shape).astype(like.dtype)
        array.from_numpy(data)
        assert array.to_moderngl().read() == data.tobytes(), dtype
    with refused("a field has no moderngl buffer"):
        ti.field(ti.f32, 4).to_moderngl()
    ti.init()
    with refused("before the last `init`"):
        array.to_moderngl()
    """
    run(tmp_path, PRELUDE, program)


def test_a_shared_array_leaves_its_pool_and_cannot_join_one(tmp_path):
    program = """
    arrays = [ti.ndarray(ti.f32, 2) for _ in range(ti.device_info().capabilities.max_buffers + 2)]

    @ti.kernel
    def number():
        for i in range(2):
            for k in ti.static(range(len(arrays))):
                arrays[k][i] = k

    number()
    assert [floats(array.to_moderngl()) for array in arrays] == [[k, k] for k in range(len(arrays))]
    with refused("`to_moderngl` has fixed the f32 ndarray"):
        number()
    """
    run(tmp_path, PRELUDE, program)


@pytest.mark.parametrize("prefix", [(), pytest.param(ON_DISPLAY, marks=needs_display)])
def test_windows_and_threads_work_beside_the_users_drawing_in_glisks_context(tmp_path, prefix):
    program = """
    window, point = ti.ui.Window("both", (32, 32)), ti.ndarray(ti.math.vec2, 1)
    buffer, ctx = point.to_moderngl(), ti.moderngl_context()
    picture, vertices = ctx.simple_framebuffer((4, 4)), ctx.vertex_array(ctx.program(VERTEX, FRAGMENT), buffer, "p")
    picture.use()
    ctx.wireframe = True
    with ThreadPoolExecutor(1) as pool:
        for k in range(2):
            pool.submit(point.fill, 0.25).result()
            add(point, 0.5 * k)
            window.get_canvas().circles(point, 0.2, (1, 0, 0))
            assert window.get_image_buffer_as_numpy()[8 + 16 * k, 8 + 16 * k, 0] == 1
            window.show()
            ctx.clear()
            vertices.render(moderngl.POINTS)
            assert picture.read(components=1).index(255) == 5 * (k + 2)
    ctx.release()
    assert floats(point.to_moderngl()) == [0.75, 0.75] and ti.moderngl_context() is not ctx
    """
    run(tmp_path, PRELUDE, program, prefix=prefix)


def test_contexts_that_cannot_work_are_refused(tmp_path):
    program = """
    import os
    ctx = standalone()
    ti.init()
    assert moderngl.get_context() is ctx
    with refused("must be a moderngl.Context, not str"):
        ti.init(context="egl")
    with refused("`context` or `device`, not both"):
        ti.init(context=ctx, device=0)
    os.environ["GLISK_DEVICE"] = "metal"
    with refused("kernels run on Metal"):
        ti.init(context=ctx)
    del os.environ["GLISK_DEVICE"]

    ti.init(context=ctx)
    array = ti.ndarray(ti.f32, 1)
    with ctx:
        add(array, 1.0)
    add(array, 1.0)  # leaving `with` has unbound it
    with refused("windows cannot draw in the context given"):
        ti.GUI(show_gui=False)
    with ThreadPoolExecutor(1, "worker") as pool, refused("not current on thread 'worker"):
        pool.submit(add, array, 10.0).result()
    other = standalone()
    with refused("not current on thread 'MainThread'"):
        add(array, 100.0)
    other.release()
    with ctx:
        assert array[0] == 2
    ctx.release()
    for use in (lambda: add(array, 1.0), lambda: ti.init(context=ctx)):
        with refused("has been released"):
            use()
    ti.init()
    add(array := ti.ndarray(ti.f32, 1), 3.0)
    assert array[0] == 3
    """
    run(tmp_path, PRELUDE, program)


@needs_display
def test_sessions_can_alternate_between_the_display_and_the_users_egl_context(tmp_path):
    program = """
    for context in (ctx := standalone(), None, ctx, None):
        ti.init(context=context)
        add(array := ti.ndarray(ti.f32, 1), 3.0)
        assert array[0] == 3
    """
    run(tmp_path, PRELUDE, program, prefix=ON_DISPLAY)


def test_an_old_context_is_refused(tmp_path):
    program = """
    ctx = moderngl.create_standalone_context(backend="egl")
    if ctx.version_code < 430:
        with refused("has OpenGL 3.3, and kernels need 4.3"):
            ti.init(context=ctx)
        print("refused")
    """
    if not run(tmp_path, PRELUDE, program, MESA_GL_VERSION_OVERRIDE="3.3"):
        pytest.skip("this driver cannot pretend to be older")
