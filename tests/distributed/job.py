"""What every rank checks, against NumPy: `job.py SAVE [LOAD]` writes one checkpoint, and first resumes from another."""

import sys

import numpy as np
import pytest

import glisk as ti
from glisk import distributed
from glisk.algorithms import HashGrid

SHAPE, COUNT, RADIUS = (11, 3), 300, 0.3
CELLS = np.arange(66).reshape(*SHAPE, 2) - 70
POINTS = np.random.default_rng(0).random((COUNT, 2), np.float32) - np.float32(0.5)


@ti.data_oriented
class Crowd:
    _unsaved = ["cells"]

    def __init__(self):
        self.particles = particles = distributed.Particles(COUNT, axis=1)
        self.position, self.tag = particles.ndarray(ti.math.vec2), particles.field(ti.i32)
        self.near = particles.field(ti.i32)
        self.cells = HashGrid((-1, -1), (1, 1), RADIUS, particles.capacity)

    def place(self, points):
        self.particles.scatter(self.position, points)
        self.particles.exchange(self.position, self.tag, ghosts=RADIUS)

    @ti.kernel
    def add_up(self):
        for i in range(self.particles.held):
            self.near[i] = 0
            for j in self.cells.neighbors(self.position[i]):
                self.near[i] += self.tag[j]

    def check(self, points):
        self.cells.build(self.position, self.particles.held)
        self.add_up()
        with np.errstate(invalid="ignore"):
            expected = (np.linalg.norm(points[:, None] - points, axis=2) < RADIUS) @ np.arange(1, COUNT + 1)
        assert np.array_equal(self.particles.gather(self.near), expected)
        assert np.array_equal(self.particles.gather(self.position), points, equal_nan=True)
        assert distributed.reduce(self.tag) == COUNT * (COUNT + 1) // 2


def check_grid(grid, field):
    """Every row that it holds is right, the halo's too."""
    first = field.offset[0]
    assert np.array_equal(field.to_numpy(), CELLS[np.arange(first, first + field.shape[0]) % SHAPE[0]])
    assert np.array_equal(grid.gather(field), CELLS)


def check_halos(periodic):
    grid = distributed.Grid(SHAPE, halo=2, periodic=periodic)
    field = grid.field(ti.types.vector(2, ti.i16))
    own = field.to_numpy()
    own[grid.start - field.offset[0] : grid.stop - field.offset[0]] = CELLS[grid.start : grid.stop]
    field.from_numpy(own)
    grid.exchange(field)
    check_grid(grid, field)
    assert field.shape[0] == grid.stop - grid.start + 2 * (periodic or grid.start > 0) + 2 * (
        periodic or grid.stop < 11
    )
    return grid, field


def check_migration():
    crowd = Crowd()
    crowd.particles.scatter(crowd.tag, np.arange(1, COUNT + 1))
    crowd.place(POINTS)
    crowd.check(POINTS)
    owned = np.count_nonzero(crowd.particles.labels.to_numpy()[: crowd.particles.held] % 2 == 0)
    assert abs(owned - COUNT / distributed.size) <= 1
    odd = POINTS.copy()
    odd[:3, 1] = np.nan, np.inf, -np.inf
    # Everything crosses to the far side; then all lie on one rank; then some lie nowhere.
    for points in -POINTS, POINTS + np.float32([0, 5]), odd, POINTS:
        crowd.place(points)
        crowd.check(points)
    return crowd


def check_refusals(path):
    with pytest.raises(ti.CheckpointError, match=r"`state\['mine'\]`|`state` differs between the ranks"):
        ti.save(path, state={"mine": distributed.rank})
    with pytest.raises(ti.CheckpointError, match="`mine` differs between the ranks"):
        ti.save(path, mine=np.full(2, distributed.rank))
    with pytest.raises(ValueError, match="cannot be split among"):
        distributed.Grid(3, halo=2)
    tight = distributed.Particles(COUNT, capacity=COUNT // distributed.size + 5)
    tight.scatter(position := tight.ndarray(ti.math.vec2), POINTS)
    with pytest.raises(distributed.RankError, match="needs room for"):
        tight.exchange(position, ghosts=RADIUS)
    assert np.array_equal(tight.gather(position), POINTS)


def main(save, load=None):
    rank, size = distributed.rank, distributed.size
    assert distributed.reduce(rank + 1) == size * (size + 1) // 2
    assert (distributed.reduce(np.uint8(200)), distributed.reduce(2**62)) == (200 * size, 2**62 * size)
    assert distributed.reduce(np.array([200, 1], np.uint8)).tolist() == [200 * size, size]
    assert distributed.reduce(np.array([True, False])).tolist() == [size, 0]
    assert distributed.reduce(ti.Vector([rank, -rank]), "max").to_list() == [size - 1, 0]
    check_halos(periodic=False)
    grid, field = check_halos(periodic=True)
    assert distributed.reduce(field, "max").to_list() == CELLS.max(axis=(0, 1)).tolist()
    crowd = check_migration()
    if size > 1:
        check_refusals(save)
    ti.save(save, field=field, crowd=crowd)
    rows = crowd.particles.labels.to_numpy()
    for path in filter(None, (load, save)):
        field.fill(0)
        crowd.tag.fill(0)
        crowd.place(-POINTS)
        ti.load(path, field=field, crowd=crowd)
        check_grid(grid, field)
        crowd.check(POINTS)
    assert np.array_equal(crowd.particles.labels.to_numpy()[: crowd.particles.held], rows[: crowd.particles.held])


if __name__ == "__main__":
    ti.init()
    main(*sys.argv[1:])
