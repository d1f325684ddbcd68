"""The program whose state `version1.npz` holds. The file stays as it is: a new version gets a file of its own."""

import enum
import sys
from collections import deque, namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import glisk as ti
from glisk.distributed import Particles

Bounds = namedtuple("Bounds", "low high")


class Phase(enum.Enum):
    FILLING, DRAINING = 1, 2


@dataclass
class Event:
    time: float


class Model:
    def __init__(self):
        self.heat = ti.Matrix.field(2, 3, ti.i16, (3, 2), order="ji", offset=(-1, 0))
        self.bodies = ti.Struct.field({"mass": ti.f32, "spin": ti.math.vec2}, shape=2)
        self.current = self.front = ti.ndarray(ti.u8, 3)
        self.back = ti.ndarray(ti.u8, 3)
        self.place = Particles(3).field(ti.f32)
        self.table, self.rng = np.zeros(2), np.random.default_rng(0)
        self.phase, self.bounds, self.events, self.gravity = Phase.FILLING, Bounds(0, 0), [Event(0)], None

    def advance(self):
        self.heat.from_numpy(np.arange(36).reshape(3, 2, 2, 3))
        self.bodies.from_numpy({"mass": [1.5, 2.5], "spin": [[1, 2], [3, 4]]})
        self.back.from_numpy([7, 8, 9])
        self.place.from_numpy([0.5, 0.25, 0.125])
        self.current, self.table, self.rng = self.back, np.array([np.nan, -0.0]), np.random.default_rng(5)
        self.phase, self.bounds, self.gravity = Phase.DRAINING, Bounds(-1, float("inf")), ti.Vector([0.0, -9.8])
        self.events[0].time = 0.1
        self.notes = {(1, "é"): [1j, b"\0", Path("a/b"), np.float32(0.1)], 2**70: {3, 4}, None: deque([1], 5)}
        return self


if __name__ == "__main__":
    ti.init(random_seed=3)
    np.random.seed(4)
    ti.save(sys.argv[1], model=Model().advance(), step=12)
