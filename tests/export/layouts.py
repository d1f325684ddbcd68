"""A program with arrays of every layout, and more of them than a shader has slots."""

import numpy as np

PROGRAM = """
    import numpy as np
    import glisk as ti
    from glisk.demos.sph import Fluid

    ti.init()
    planes = ti.Vector.field(3, ti.f32, (5, 7), layout=ti.Layout.SOA)
    位置 = ti.Matrix.field(2, 3, ti.i16, (3, 4), order="ji", offset=(-1, 2))
    double, errno = ti.field(ti.f64, ()), ti.field(ti.u1, 5)
    crowd = [ti.field(ti.i32, 3) for _ in range(9)]
    large = ti.field(ti.u32, 300_000)
    planes.from_numpy(np.arange(105).reshape(5, 7, 3))
    large.from_numpy(np.arange(300_000))

    @ti.kernel
    def advance(sim: ti.f64, linux: ti.i64):
        for i, j in planes:
            planes[i, j] += ti.Vector([i, j, 1])
        for i, j in 位置:
            位置[i, j] += ti.cast(ti.Matrix([[i, j, 1], [2, 3, i * j]]), ti.i16)
        for i in range(3):
            errno[i] = not errno[i]
            large[i * 140_000] += 1
            for k in ti.static(range(9)):
                crowd[k][i] += crowd[k - 1][i] + k + i
        double[None] += sim + linux % 1000

    fluid, gui = Fluid(2, 200), ti.GUI("layouts", 16)
    while gui.running:
        advance(0.1, 2**52 + 1)
        fluid.step()
        gui.show()
    arrays = dict(planes=planes, 位置=位置, double=double, errno=errno, large=large, position=fluid.position)
    np.savez("expected.npz", **{name: array.to_numpy() for name, array in arrays.items()})
    np.save("crowd.npy", [array.to_numpy() for array in crowd])
"""


def check(folder, results):
    """That a host saved in `results` what the program, run in `folder`, did."""
    with np.load(folder / "expected.npz") as saved:
        expected = dict(saved)
    distances = np.linalg.norm(np.load(results / "position.npy")[:, None] - expected.pop("position"), axis=2)
    assert max(distances.min(0).max(), distances.min(1).max()) < 1e-5  # the solver renumbers its particles
    for name, data in expected.items():
        np.testing.assert_array_equal(np.load(results / f"{name}.npy"), data, name, strict=True)
    triples = [data.tolist() for data in map(np.load, results.glob("*.npy")) if data.shape == (3,)]
    assert all(data in triples for data in np.load(folder / "crowd.npy").tolist())
