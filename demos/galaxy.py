"""Two spiral galaxies collide under n-body gravity.

Each galaxy is a heavy core, which stands for its bulge and dark halo, in a disc of stars. The first few of the stars
carry the mass of the discs, and every star is pulled by every one of those. The gravitational constant is 1.
"""

import argparse
import math

import numpy as np
from numpy.typing import NDArray

import glisk as ti
from glisk.math import clamp, ivec2, mat3, mix, vec2, vec3

SLIDERS = {"speed": (0.0, 3.0), "gravity": (0.5, 2.0), "zoom": (0.3, 3.0), "exposure": (0.2, 4.0)}
CORE_SIZE, STAR_SIZE = 0.3, 0.12  # gravity is softened within these distances
DISC_MASS = 0.05  # as a share of the core's
GLOW = 6  # pixels to a cell of the blurred picture
LIFETIME = 30.0  # by then the discs are in shreds, and the show starts again

# Mass, radius, tilt, position and velocity. The total momentum is zero.
GALAXIES = [
    (1.0, 1.25, 0.1, (-0.9, -0.2, 0.0), (0.07, -0.18, 0.0)),
    (0.5, 0.85, -0.4, (1.8, 0.4, 0.0), (-0.14, 0.36, 0.0)),
]


def spiral(count: int, mass: float, size: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Positions, velocities and colours of stars on circular orbits: old and yellow within, young in the arms."""
    radius = size * (0.02 + rng.beta(1.3, 2.4, count) * 1.2)
    young = rng.random(count) < np.clip(2.5 * radius / size - 0.4, 0, 0.85)
    angle = math.pi * rng.integers(2, size=count) - 2.8 * np.log(radius / size + 0.1)
    angle += rng.normal(0, np.where(young, 0.22, 1.2))
    outward = np.stack([np.cos(angle), np.sin(angle), 0 * angle], axis=1)
    position = radius[:, None] * outward + rng.normal(0, 0.012, (count, 3))
    within = mass * (1 + DISC_MASS * radius.argsort().argsort() / count)
    speed = radius * np.sqrt(within) / (radius**2 + CORE_SIZE**2) ** 0.75
    colour = np.where(young[:, None], (0.16, 0.55, 1.4), (1.2, 0.66, 0.3))
    colour[young & (rng.random(count) < 0.07)] = (2.2, 0.45, 1.0)
    brightness = np.minimum(rng.lognormal(-0.3, 0.7, (count, 1)), 8)
    brightness *= 1 + 4 * np.exp(-((radius[:, None] / size / 0.1) ** 2))
    return np.stack([position, speed[:, None] * np.cross((0, 0, 1), outward), colour * brightness])


def turn(angle: float, a: int, b: int) -> NDArray[np.float64]:
    """The rotation that turns axis `a` towards axis `b`."""
    matrix = np.eye(3)
    matrix[[a, a, b, b], [a, b, a, b]] = math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle)
    return matrix


@ti.data_oriented
class Galaxies:
    def __init__(self, stars: int, heavy: int, pixels: tuple[int, int]) -> None:
        """Of the `stars`, the first `heavy` have mass. Even ones start in one galaxy and odd ones in the other."""
        self.speed, self.gravity, self.zoom, self.exposure = 1.0, 1.0, 1.0, 1.0
        self.stars, self.heavy = stars, heavy
        self.position, self.velocity, self.colour = (ti.Vector.field(3, float, stars) for _ in range(3))
        self.mass = ti.field(float, heavy)
        self.light, self.image = (ti.Vector.field(3, float, pixels) for _ in range(2))
        coarse = (pixels[0] // GLOW + 2, pixels[1] // GLOW + 2)
        self.glow, self.smear = (ti.Vector.field(3, float, coarse) for _ in range(2))
        self.reset()

    def reset(self) -> None:
        rng = np.random.default_rng(3)
        state, masses = np.zeros((3, self.stars, 3), np.float32), np.zeros(self.heavy, np.float32)
        for n, (mass, size, tilt, position, velocity) in enumerate(GALAXIES):
            disc = spiral(len(state[0, n::2]), mass, size, rng)
            disc[:2, 0] = 0  # the core
            disc[:2] = disc[:2] @ turn(tilt, 1, 2).T + np.array([[position], [velocity]])
            disc[2] *= mass
            state[:, n::2] = disc
            masses[n::2] = mass * DISC_MASS * 2 / self.heavy
            masses[n] = mass
        for field, values in zip((self.position, self.velocity, self.colour, self.mass), (*state, masses), strict=True):
            field.from_numpy(values)
        self.time = 0.0

    @ti.kernel
    def leapfrog(self, dt: float, gravity: float, hole: vec3, hole_mass: float) -> None:
        """Drift for half a step, kick, and drift again: orbits keep their energy that way."""
        for i in self.position:
            self.position[i] += dt / 2 * self.velocity[i]
        for i in self.position:
            apart = hole - self.position[i]
            pull = hole_mass * apart * ti.rsqrt(apart.norm_sqr() + CORE_SIZE**2) ** 3
            for j in range(self.heavy):
                apart = self.position[j] - self.position[i]
                softening = CORE_SIZE**2 if ti.min(i, j) < 2 else STAR_SIZE**2
                pull += self.mass[j] * apart * ti.rsqrt(apart.norm_sqr() + softening) ** 3
            self.velocity[i] += dt * gravity * pull
        for i in self.position:
            self.position[i] += dt / 2 * self.velocity[i]

    def step(self, dt: float, hole: tuple[float, ...] = (0.0, 0.0, 0.0), hole_mass: float = 0.0) -> None:
        self.leapfrog(dt * self.speed, self.gravity, vec3(hole), hole_mass)
        self.time += dt * self.speed

    @ti.func
    def shine(self, picture: ti.Template, point: vec2, light: vec3) -> None:
        """Share light between the four pixels around a point."""
        if (point >= 0).all() and (point < vec2(picture.shape) - 1).all():
            for corner in ti.static(ti.grouped(ti.ndrange(2, 2))):
                share = abs(1 - corner - point % 1)
                picture[ti.floor(point, int) + corner] += share.x * share.y * light

    @ti.func
    def blur(self, source: ti.Template, target: ti.Template, direction: ivec2) -> None:
        """A narrow bell on a wide one: the haze of unseen stars, and the glare of a lens."""
        for cell in ti.grouped(target):
            total = vec3(0.0)
            for k in range(-10, 11):
                weight = 0.25 * ti.exp(-k * k / 2.5) + 0.035 * ti.exp(-k * k / 30)
                total += weight * source[clamp(cell + k * direction, 0, ivec2(source.shape) - 1)]
            target[cell] = total

    @ti.kernel
    def draw(self, view: mat3, zoom: float, exposure: float) -> None:
        width, height = ti.static(self.image.shape)
        self.light.fill(0)
        self.glow.fill(0)
        for i in self.position:
            point = (view @ self.position[i]).xy * zoom * height / 4 + vec2(width, height) / 2
            light = self.colour[i] * exposure * 0.22 * (zoom * height) ** 2 / self.stars
            self.shine(self.light, point, 0.3 * light)
            self.shine(self.glow, point / GLOW, light / GLOW**2)
        self.blur(self.glow, self.smear, ivec2(1, 0))
        self.blur(self.smear, self.glow, ivec2(0, 1))
        for x, y in self.image:
            i, j, part = x // GLOW, y // GLOW, vec2(x % GLOW, y % GLOW) / GLOW
            below, above = [mix(self.glow[i, j + up], self.glow[i + 1, j + up], part.x) for up in ti.static(range(2))]
            light = self.light[x, y] + mix(below, above, part.y) + vec3(0.003, 0.005, 0.016)
            self.image[x, y] = (light / (1 + light)) ** 0.75 * 1.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stars", type=int, help="how many stars; one in 128 has mass")
    stars = parser.parse_args().stars
    if stars is not None and stars < 256:
        parser.error("--stars must be 256 or more")
    ti.init(arch=ti.gpu)
    software = ti.device_info().software
    stars = stars or (24_576 if software else 262_144)
    galaxies = Galaxies(stars, stars // 128, (720, 450) if software else (1200, 750))
    window = ti.ui.Window("Galaxies", (1200, 750), vsync=True)
    gui, paused, last, view = window.get_gui(), False, np.zeros(2), turn(-0.55, 1, 2)
    while window.running:
        keys = [event.key for event in window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Galaxies", 0.01, 0.01, 0.24):
            gui.text("Left button is a black hole\nRight button turns the view")
            for name, limits in SLIDERS.items():
                setattr(galaxies, name, gui.slider_float(name, getattr(galaxies, name), *limits))
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys or galaxies.time > LIFETIME:
                galaxies.reset()
        cursor = (np.array(window.get_cursor_pos()) - 0.5) * (6.4, 4.0)
        if window.is_pressed(ti.ui.RMB):
            view = turn(cursor[0] - last[0], 2, 0) @ turn(cursor[1] - last[1], 2, 1) @ view
        last = cursor
        if not paused:
            hole = tuple(cursor / galaxies.zoom @ view[:2])
            galaxies.step(0.04 if software else 0.015, hole, hole_mass=window.is_pressed(ti.ui.LMB))
        galaxies.draw(mat3(view.tolist()), galaxies.zoom, galaxies.exposure)
        window.get_canvas().set_image(galaxies.image)
        window.show()


if __name__ == "__main__":
    main()
