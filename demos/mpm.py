"""Water, jelly and snow in one tank, by the material point method.

Particles carry the material and remember how it has been deformed. Each step they hand their momentum to a grid,
where collisions are easy, and take their new velocities back from it (MLS-MPM: Hu and others, 2018).
The three materials differ only in `stress`.
"""

import argparse
import math

import numpy as np
from numpy.typing import NDArray

import glisk as ti
from glisk.math import clamp, mat2, mix, smoothstep, vec2, vec3, vec4

SLIDERS = {"gravity": (0.0, 15.0), "rocking": (0.0, 0.5), "jelly": (8.0, 80.0), "snow": (0.0, 10.0)}
WATER, JELLY, SNOW = range(3)
DENSITY = (1.0, 0.6, 0.5)
WIDTH = 1.6  # the tank is one unit high
WALL = 2  # cells
SPEED_LIMIT = 8.0
HAND_RADIUS = 0.07


def scene(spacing: float) -> tuple[NDArray[np.float32], ...]:
    """The position, velocity, colour and material of each particle, cut out of a jittered lattice."""
    rng = np.random.default_rng(1)
    points = np.mgrid[0:WIDTH:spacing, 0:1:spacing].reshape(2, -1).T
    points += rng.uniform(0.3, 0.7, points.shape) * spacing
    x, y = points.T
    edge = 2 * WALL * spacing

    # A shape is a number at every point: negative outside it, and rising to 1 where it is palest.
    def flower(cx: float, cy: float, radius: float, petals: int = 0, hole: float = -1.0) -> NDArray[np.float64]:
        reach = np.hypot(x - cx, y - cy) / (radius + radius / 4 * np.sin(petals * np.arctan2(y - cy, x - cx)))
        return np.asarray(1 - abs(2 * (reach - hole) / (1 - hole) - 1))

    level = 0.16 + 0.4 * np.exp(-(((WIDTH - x) / 0.3) ** 4))
    pool = np.where((x > edge) & (x < WIDTH - edge) & (y > edge) & (y < level), 0.6 * (y / level) ** 2, -1)
    bodies = [
        (pool, WATER, (0.0, 0.0), (0.02, 0.36, 0.78)),
        (flower(0.30, 0.42, 0.10, petals=5), JELLY, (0.5, 0.5), (1.0, 0.22, 0.36)),
        (flower(0.66, 0.40, 0.11, hole=0.5), JELLY, (0.0, 0.0), (1.0, 0.68, 0.10)),
        (flower(1.40, 0.78, 0.09, petals=3), JELLY, (-0.4, 0.0), (0.45, 0.88, 0.25)),
        (flower(0.50, 0.76, 0.09), SNOW, (3.0, 0.9), (0.93, 0.96, 1.0)),
        (flower(1.10, 0.81, 0.07), SNOW, (-4.0, 0.7), (0.93, 0.96, 1.0)),
    ]
    rows = [
        (*point, *velocity, *(np.array(colour) * (0.72 + 0.33 * pale**0.5) + 0.22 * pale**2), kind)
        for shape, kind, velocity, colour in bodies
        for point, pale in zip(points[shape > 0], shape[shape > 0], strict=True)
    ]
    table = np.array(rows, np.float32)
    table[:, 4:7] += rng.uniform(-0.1, 0.2, (len(table), 1)) * (table[:, 7:] == SNOW)  # sparkle
    return table[:, :2].copy(), table[:, 2:4].copy(), table[:, 4:7].copy(), table[:, 7].copy()


@ti.data_oriented
class Tank:
    def __init__(self, rows: int, pixels: int) -> None:
        self.gravity, self.rocking, self.jelly, self.snow = 5.0, 0.15, 16.0, 6.0
        self.dx = 1 / rows
        self.dt = 0.02 * self.dx  # sound must cross less than a cell in a step
        self.start = scene(self.dx / 2)
        count = len(self.start[0])
        self.position = ti.Vector.field(2, float, count)
        self.velocity = ti.Vector.field(2, float, count)
        self.colour = ti.Vector.field(3, float, count)
        self.material = ti.field(int, count)
        self.flow = ti.Matrix.field(2, 2, float, count)  # the gradient of the velocity
        self.strain = ti.Matrix.field(2, 2, float, count)  # the elastic part of the deformation
        self.packing = ti.field(float, count)  # how far snow has been crushed for good
        self.crowding = ti.field(float, count)  # the density around a particle
        self.grid = ti.Vector.field(3, float, (round(WIDTH * rows) + 1, rows + 1))  # momentum and mass
        self.paint = ti.Vector.field(4, float, (round(WIDTH * pixels), pixels))
        self.image = ti.Vector.field(3, float, self.paint.shape)
        self.reset()

    def reset(self) -> None:
        position, velocity, colour, material = self.start
        self.position.from_numpy(position)
        self.velocity.from_numpy(velocity)
        self.colour.from_numpy(colour)
        self.material.from_numpy(material.astype(np.int32))
        self.strain.from_numpy(np.tile(np.eye(2, dtype=np.float32), (len(position), 1, 1)))
        self.flow.fill(0)
        self.packing.fill(0)
        self.crowding.fill(1)
        self.time = 0.0

    @ti.func
    def stress(self, p: int, jelly: float, snow: float) -> mat2:
        """Deform a particle by one step, and say how hard it pushes back."""
        identity = ti.Matrix.identity(float, 2)
        strain = (identity + self.dt * self.flow[p]) @ self.strain[p]
        stress = mat2(0.0)
        if self.material[p] == WATER:
            # Water forgets its shape and keeps only its volume. It resists squeezing, but not being pulled apart.
            # Errors in that volume would add up, so it leans towards what the grid measures.
            volume = clamp(mix(strain.determinant(), 1 / self.crowding[p], 0.004), 0.5, 1.0)
            strain = identity * ti.sqrt(volume)
            stress = 200 * (volume - 1) * identity
        else:
            left, sigma, right = ti.svd(strain)
            trial = vec2(sigma[0, 0], sigma[1, 1])
            stretch, stiffness = clamp(trial, 0.3, 3.0), jelly
            if self.material[p] == SNOW:
                # Snow gives way beyond a tiny stretch, and gets harder as it is packed (Stomakhin and others, 2013).
                stretch = clamp(trial, 0.975, 1.006)
                crushed = ti.log(stretch.x * stretch.y / ti.max(trial.x * trial.y, 0.1))
                self.packing[p] = clamp(self.packing[p] + crushed, -0.5, 0.5)
                stiffness = ti.min(30 * ti.exp(snow * self.packing[p]), 70.0)
            strain = left @ mat2(stretch.x, 0, 0, stretch.y) @ right.transpose()
            principal = stiffness * (2 * ti.log(stretch) + ti.log(stretch).sum())
            stress = left @ mat2(principal.x, 0, 0, principal.y) @ left.transpose()
        self.strain[p] = strain
        return stress

    @ti.func
    def share(self, offset: vec2) -> float:
        """How much of a particle belongs to the node `offset` cells away: a quadratic B-spline."""
        weight = ti.select(abs(offset) < 0.5, 0.75 - offset**2, 0.5 * (1.5 - abs(offset)) ** 2)
        return float(weight.x * weight.y)

    @ti.kernel
    def to_grid(self, jelly: float, snow: float) -> None:
        self.grid.fill(0)
        for p in self.position:
            mass = vec3(DENSITY)[self.material[p]]
            push = mass * self.dx * self.flow[p] - 4 * self.dt / self.dx * self.stress(p, jelly, snow)
            here = self.position[p] / self.dx
            for corner in ti.static(ti.grouped(ti.ndrange(3, 3))):
                node = ti.floor(here - 0.5, int) + corner
                self.grid[node] += self.share(node - here) * vec3(mass * self.velocity[p] + push @ (node - here), mass)

    @ti.kernel
    def from_grid(self, gravity: vec2, hand: vec2, grip: float) -> None:
        for node in ti.grouped(self.grid):
            velocity = self.grid[node].xy / ti.max(self.grid[node].z, 1e-12) + self.dt * gravity
            towards = hand - node * self.dx
            pull = grip * ti.exp(-towards.norm_sqr() / (2 * HAND_RADIUS) ** 2)
            velocity += self.dt * (900 * pull * towards - 25 * abs(pull) * velocity)
            lowest = ti.select(node <= WALL, 0.0, -SPEED_LIMIT)
            highest = ti.select(node >= vec2(self.grid.shape) - 1 - WALL, 0.0, SPEED_LIMIT)
            self.grid[node].xy = clamp(velocity, lowest, highest)
        for p in self.position:
            here = self.position[p] / self.dx
            velocity, flow, mass = vec2(0.0), mat2(0.0), 0.0
            for corner in ti.static(ti.grouped(ti.ndrange(3, 3))):
                node = ti.floor(here - 0.5, int) + corner
                part = self.share(node - here) * self.grid[node].xy
                mass += self.share(node - here) * self.grid[node].z
                velocity += part
                flow += 4 / self.dx * part.outer_product(node - here)
            self.velocity[p], self.flow[p], self.crowding[p] = velocity, flow, mass / 4  # four to a cell at rest
            self.position[p] = clamp(self.position[p] + self.dt * velocity, self.dx, vec2(WIDTH, 1) - 1.5 * self.dx)

    def step(self, hand: tuple[float, float] = (0.0, 0.0), grip: float = 0.0) -> None:
        """Advance by `dt`. A grip of 1 draws material to the hand, and -1 drives it away."""
        self.to_grid(self.jelly, self.snow)
        tilt = self.rocking * math.sin(-1.9 * self.time)
        self.from_grid(self.gravity * vec2(math.sin(tilt), -math.cos(tilt)), vec2(hand), grip)
        self.time += self.dt

    @ti.func
    def height(self, x: int, y: int) -> float:
        """The paint as a raised surface: flat inside a body, and rounded at its edge."""
        pixel = clamp(ti.Vector([x, y]), 0, ti.Vector(self.paint.shape) - 1)
        return float(ti.sqrt(smoothstep(0.12, 0.7, self.paint[pixel].w)))

    @ti.kernel
    def draw(self) -> None:
        width, height = ti.static(self.image.shape)
        zoom = height / (1 - 2 * WALL * self.dx)  # the walls lie just outside the picture
        radius = 1.3 * self.dx * zoom
        self.paint.fill(0)
        for p in self.position:
            centre = (self.position[p] - vec2(WIDTH, 1) / 2) * zoom + vec2(width, height) / 2
            colour = self.colour[p]
            if self.material[p] == WATER:
                colour = mix(colour, vec3(0.1, 0.8, 0.95), smoothstep(0.0, 2.0, self.velocity[p].norm()))
                colour = mix(colour, vec3(0.9, 1.0, 1.0), smoothstep(8.0, 70.0, self.flow[p].norm()))
            low = ti.max(ti.ceil(centre - radius, int), 0)
            high = ti.min(ti.ceil(centre + radius, int), ti.Vector([width, height]))
            for x, y in ti.ndrange((low.x, high.x), (low.y, high.y)):
                falloff = 1 - (vec2(x, y) - centre).norm_sqr() / radius**2
                if falloff > 0:
                    self.paint[x, y] += 0.19 * falloff**3 * vec4(colour, 1)
        for x, y in self.image:
            glow = ti.exp(-3 * (vec2(x - width / 2, y - height / 3) / height).norm_sqr())
            backdrop = mix(vec3(0.04, 0.05, 0.11), vec3(0.15, 0.17, 0.30), glow)
            backdrop *= 1 - 0.35 * self.height(x - height // 90, y + height // 70)
            slope = vec2(self.height(x + 1, y) - self.height(x - 1, y), self.height(x, y + 1) - self.height(x, y - 1))
            facing = vec3(-0.35 * radius * slope, 1).normalized().dot(vec3(-0.36, 0.48, 0.8))
            paint = self.paint[x, y]
            surface = paint.rgb / ti.max(paint.w, 1e-6) * (0.45 + 0.65 * facing) + 0.6 * ti.max(facing, 0) ** 40
            self.image[x, y] = mix(backdrop, surface, smoothstep(0.12, 0.22, paint.w))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="grid cells from floor to ceiling")
    rows = parser.parse_args().rows
    if rows is not None and rows < 20:
        parser.error("--rows must be 20 or more")
    ti.init(arch=ti.gpu)
    software = ti.device_info().software
    tank = Tank(rows or (48 if software else 160), pixels=320 if software else 750)
    window = ti.ui.Window("Water, jelly and snow", (1200, 750), vsync=True)
    gui, paused = window.get_gui(), False
    while window.running:
        keys = [event.key for event in window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Tank", 0.01, 0.01, 0.24):
            gui.text("Left button grabs, right repels")
            for name, limits in SLIDERS.items():
                setattr(tank, name, gui.slider_float(name, getattr(tank, name), *limits))
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys:
                tank.reset()
        x, y = window.get_cursor_pos()
        grip = window.is_pressed(ti.ui.LMB) - window.is_pressed(ti.ui.RMB)
        for _ in range(0 if paused else 22 if software else 64):
            tank.step((x * WIDTH, y), grip)
        tank.draw()
        window.get_canvas().set_image(tank.image)
        window.show()


if __name__ == "__main__":
    main()
