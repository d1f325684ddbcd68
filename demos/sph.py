"""A dam breaks and floods around a ball that you can drag, in 2-D or 3-D.

The water is a crowd of particles (weakly compressible smoothed-particle hydrodynamics: Monaghan, 1994). In each step
a particle measures how closely its neighbours press in, turns any excess density into pressure, and is pushed by the
pressure and viscosity between it and each of them. Densities are relative to water at rest.
Under `mpiexec`, each rank steps a slab of the water.
"""

import argparse
import math
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import glisk as ti
from glisk.algorithms import HashGrid
from glisk.distributed import Particles
from glisk.math import clamp, isnan, mix, smoothstep, vec3, vec4

SLIDERS = {"gravity": (0.0, 20.0), "tilt": (-0.6, 0.6), "viscosity": (0.01, 0.3), "ball_radius": (0.04, 0.2)}
TANK, COLUMN = (1.6, 1.0, 0.7), (0.5, 0.75, 0.7)  # width, height and depth in metres
REACH = 2.2  # how far a particle feels, in particle spacings: about 15 neighbours in 2-D and 40 in 3-D
BALL_SPEED = 3.0
BALL_COLOUR = (1.0, 0.55, 0.2)

Vectors = ti.types.NDArray[ti.Vector]
Scalars = ti.types.NDArray[float]


@ti.pyfunc
def weight(q: float) -> float:
    """How much a neighbour counts at `q` times the reach: a cubic spline."""
    return (1 - q) ** 3 - 4 * max(0.5 - q, 0) ** 3


@ti.func
def steepness(q: float) -> float:
    """How fast `weight` falls."""
    return 3 * (1 - q) ** 2 - 12 * max(0.5 - q, 0) ** 2


@ti.data_oriented
class Fluid:
    _unsaved = ["grid"]  # by `ti.save`: every step builds it afresh

    def __init__(self, dim: int, count: int, tank: Sequence[float] = TANK, column: Sequence[float] = COLUMN) -> None:
        self.gravity, self.tilt, self.viscosity, self.ball_radius = 9.8, 0.0, 0.02, 0.09
        self.dim, self.count, self.column = dim, count, column
        self.spacing = column[0] / round(column[0] * (count / math.prod(column[:dim])) ** (1 / dim))
        self.tank = [round(side / self.spacing) * self.spacing for side in tank[:dim]]
        self.reach = REACH * self.spacing
        # Sound is only as fast as it must be to keep the mean compression well under 1%, and sets the step.
        self.sound = 10 * math.sqrt(self.gravity * column[1])
        self.dt = 0.35 * self.reach / self.sound
        lattice = np.linalg.norm(np.indices([7] * dim) - 3, axis=0).ravel() / REACH
        self.mass = 1 / sum(weight(float(q)) for q in lattice if q < 1)

        self.particles = Particles(count)
        self.grid = HashGrid([0.0] * dim, self.tank, self.reach, self.particles.capacity)
        self.position, self.velocity = (self.particles.ndarray(ti.types.vector(dim, float)) for _ in range(2))
        self.density, self.pressure = (self.particles.ndarray(float) for _ in range(2))
        # All that a neighbour needs to know besides the position: the velocity, then pressure / density².
        self.state = self.particles.ndarray(vec4)
        self.reset()

    @ti.kernel
    def stack(self, position: Vectors) -> None:
        """Pile the particles up in the tank's corner, a layer at a time."""
        wide = round(self.column[0] / self.spacing)
        deep = round(self.column[2] / self.spacing) if ti.static(self.dim == 3) else 1
        for i in range(self.particles.held):
            n = self.particles.id(i)
            position[i] = (vec3(n // deep % wide, n // deep // wide, n % deep)[: self.dim] + 0.5) * self.spacing

    def reset(self) -> None:
        self.stack(self.position)
        self.velocity.fill(0)
        self.ball = self.hand = np.array([0.68, 0.13, 0.5][: self.dim]) * self.tank  # the ball follows the hand
        self.time = 0.0

    @ti.func
    def surface(self, distance: float, normal: ti.Vector) -> tuple[float, ti.Vector]:
        """The density that a solid adds, and its gradient. It mirrors the layer of particles that lies against it."""
        q = clamp(2 * distance / self.reach, 0.0, 1.0)
        layer = (1 - q) ** 4 * (1 + 4 * q) - 2 * max(0.5 - q, 0) ** 4 * (1 + 8 * q)  # `weight`, summed over a plane
        return 1.6 / REACH * layer, -64 / (REACH * self.reach) * q * weight(q) * normal

    @ti.func
    def solids(self, here: ti.Vector, ball: ti.Vector, radius: float) -> tuple[float, ti.Vector]:
        """The same for the ball and all the walls together."""
        density, gradient = self.surface((here - ball).norm() - radius, (here - ball).normalized(1e-12))
        for axis in ti.static(range(self.dim)):
            inward = ti.select(here[axis] < self.tank[axis] / 2, 1, -1) * ti.Vector.unit(self.dim, axis, float)
            more, slope = self.surface(ti.min(here[axis], self.tank[axis] - here[axis]), inward)
            density, gradient = density + more - density * more, gradient * (1 - more) + slope * (1 - density)
        return density, gradient

    @ti.kernel
    def measure(
        self, velocity: Vectors, densities: Scalars, pressure: Scalars, state: Vectors, ball: vec3, radius: float
    ) -> None:
        """Find each particle's pressure. From here on the particles are numbered in the grid's cell order."""
        for i in range(self.particles.held):
            here = self.grid.point(i)
            density, _ = self.solids(here, ball[: self.dim], radius)
            for j in self.grid.sorted_neighbors(here):
                density += self.mass * weight((here - self.grid.point(j)).norm() / self.reach)
            densities[i] = density
            pressure[i] = self.sound**2 * ti.max(density - 1, 0)  # water pushes, but does not pull
            state[i] = ti.Vector([*velocity[self.grid.order[i]], 0][:3] + [pressure[i] / density**2])

    @ti.kernel
    def move(
        self,
        position: Vectors,
        velocity: Vectors,
        state: Vectors,
        ball: vec3,
        radius: float,
        gravity: vec3,
        viscosity: float,
    ) -> None:
        for i in range(self.particles.held):
            here, speed, push = self.grid.point(i), state[i][: self.dim], state[i].w
            force = ti.zero(here)
            for j in self.grid.sorted_neighbors(here):
                apart, other = here - self.grid.point(j), state[j]
                nearness = ti.rsqrt(apart.norm_sqr() + (1e-3 * self.reach) ** 2)  # 1 / distance, but never infinite
                drag = viscosity * self.sound * (speed - other[: self.dim]).dot(apart) * nearness
                q = apart.norm_sqr() * nearness / self.reach
                force += (push + other.w - drag) * steepness(q) * nearness * apart
            _, solid = self.solids(here, ball[: self.dim], radius)
            speed += self.dt * (gravity[: self.dim] + self.mass / self.reach * force - push * solid)
            speed *= ti.min(0.5 * self.sound / speed.norm(1e-12), 1)

            # Pressure keeps the water off the solids. This stops spray, which has none.
            there = here + self.dt * speed
            offset = there - ball[: self.dim]
            if offset.norm() < radius:
                outward = offset.normalized(1e-12)
                there += radius * outward - offset
                speed -= ti.min(speed.dot(outward), 0) * outward
            inside = clamp(there, 0.25 * self.spacing, ti.Vector(self.tank) - 0.25 * self.spacing)
            position[i], velocity[i] = inside, ti.select(inside == there, speed, -0.1 * speed)
            self.particles.labels[i] = self.grid.keys[i]

    def step(self) -> None:
        pull = self.hand - self.ball
        self.ball = self.ball + pull * self.dt * BALL_SPEED / max(math.hypot(*pull), 0.1)
        ball = vec3([*self.ball.tolist(), 0.0][:3])
        gravity = vec3(self.gravity * math.sin(self.tilt), -self.gravity * math.cos(self.tilt), 0.0)
        # A particle feels its neighbours' pressure, which comes from their neighbours: two reaches away.
        self.particles.exchange(self.position, self.velocity, ghosts=2 * self.reach)
        self.grid.build(self.position, self.particles.held, keys=self.particles.labels)
        self.measure(self.velocity, self.density, self.pressure, self.state, ball, self.ball_radius)
        self.move(self.position, self.velocity, self.state, ball, self.ball_radius, gravity, self.viscosity)
        self.time += self.dt


@ti.kernel
def paint(position: Vectors, velocity: Vectors, place: Vectors, colour: Vectors, scale: vec3) -> None:
    """Colour the particles from deep blue to foam by their speed."""
    for i in position:
        speed = velocity[i].norm()
        assert not isnan(speed + position[i].sum()), "a particle has become NaN: --check-nan finds where"
        water = mix(vec3(0.05, 0.3, 0.8), vec3(0.15, 0.75, 0.95), smoothstep(0.0, 1.8, speed))
        place[i] = position[i] * scale[: position.n]
        colour[i] = mix(water, vec3(0.95, 1.0, 1.0), smoothstep(1.5, 4.0, speed))


class View:
    """The window, and what the mouse does in it."""

    def __init__(self, fluid: Fluid, size: tuple[int, int]) -> None:
        self.fluid, self.liquid = fluid, True
        self.window, self.camera = ti.ui.Window("SPH", size, vsync=True), ti.ui.Camera()
        self.camera.position(1.45, 1.2, 2.65)
        self.camera.lookat(0.72, 0.38, 0.35)
        self.camera.fov(38)
        self.place = ti.Vector.ndarray(fluid.dim, float, fluid.count)
        self.colour = ti.Vector.ndarray(3, float, fluid.count)

    def pointed_at(self) -> NDArray[np.float64]:
        """The point under the cursor; in 3-D, on the plane through the ball that faces the camera."""
        if self.fluid.dim == 2:
            return np.asarray(np.array(self.window.get_cursor_pos()) / self.scale())
        eye, ray = self.camera.ray(self.window)
        return np.asarray(eye + ray * np.dot(self.fluid.ball - eye, ray))

    def scale(self) -> NDArray[np.float64]:
        """From metres to the canvas's coordinates: as large as fits the window without stretching."""
        size = np.maximum(self.window.get_window_shape(), 1)
        return np.asarray(min(size / self.fluid.tank) / size) if self.fluid.dim == 2 else np.ones(3)

    def show(self) -> None:
        fluid, canvas, scale = self.fluid, self.window.get_canvas(), self.scale()
        if self.window.is_pressed(ti.ui.LMB):
            fluid.hand = np.clip(self.pointed_at(), 0, fluid.tank)
        position, velocity = fluid.particles.whole(fluid.position), fluid.particles.whole(fluid.velocity)
        paint(position, velocity, self.place, self.colour, vec3(scale[0], scale[1], 1))
        ball = np.array([fluid.ball * scale], np.float32)
        canvas.set_background_color((0.1, 0.12, 0.2), top=(0.02, 0.03, 0.07))
        if fluid.dim == 2:
            if self.liquid:
                canvas.liquid(self.place, 0.8 * fluid.spacing * scale[1], per_vertex_color=self.colour)
            else:
                canvas.circles(self.place, 0.5 * fluid.spacing * scale[1], per_vertex_color=self.colour)
            canvas.circles(ball, fluid.ball_radius * scale[1], BALL_COLOUR)
        else:
            self.camera.orbit(self.window)
            scene = self.window.get_scene()
            scene.set_camera(self.camera)
            scene.floor(color=(0.42, 0.44, 0.5))
            scene.box((0, 0, 0), fluid.tank)
            scene.particles(ball, fluid.ball_radius, BALL_COLOUR)
            if self.liquid:
                scene.liquid(self.place, 0.8 * fluid.spacing)
            else:
                scene.particles(self.place, 0.5 * fluid.spacing, per_vertex_color=self.colour)
            canvas.scene(scene)
        self.window.show()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dim", type=int, choices=(2, 3), default=2, help="dimensions")
    parser.add_argument("--particles", type=int, metavar="N", help="by default, a number that suits the device")
    parser.add_argument("--vtk", metavar="DIR", help="write each frame there, for ParaView")
    options = parser.parse_args()
    if options.particles is not None and options.particles < 100:
        parser.error("--particles must be at least 100")
    ti.init(arch=ti.gpu)
    software = ti.device_info().software
    suitable = {2: 1536, 3: 1680} if software else {2: 21_600, 3: 57_000}
    fluid = Fluid(options.dim, options.particles or suitable[options.dim])
    view = View(fluid, (640, 400) if software else (1280, 800))
    series = ti.tools.VTKSeries(options.vtk, "sph") if options.vtk else None

    # Aim for real time, but let a frame hold only so much work.
    work = (50_000 if software else 5_000_000) // (fluid.dim - 1) ** 2
    pace = max(1, min(round(1 / (30 if software else 60) / fluid.dt), work // fluid.count))
    fluid.step()  # compile before the clock starts
    fluid.reset()
    gui, paused, steps, frames, clock, start = view.window.get_gui(), False, 0, 0, 0.0, time.perf_counter()
    while view.window.running:
        keys = [event.key for event in view.window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Water", 0.67, 0.01, 0.32, 0):
            gui.text("Left button drags the ball" + "\nRight button turns the view" * (fluid.dim == 3))
            for name, limits in SLIDERS.items():
                setattr(fluid, name, gui.slider_float(name.replace("_", " "), getattr(fluid, name), *limits))
            pace = gui.slider_int("steps a frame", pace, 1, 200)
            view.liquid = gui.checkbox("liquid surface", view.liquid)
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys:
                fluid.reset()
        for _ in range(0 if paused else pace):
            fluid.step()
            steps, clock = steps + 1, clock + fluid.dt
        if series and not paused:
            data = {"velocity": fluid.velocity, "density": fluid.density, "pressure": fluid.pressure}
            series.write_particles(clock, fluid.position, id=np.arange(fluid.count), **data)
        view.show()
        frames += 1
    ti.sync()
    if series:
        series.close()
    seconds = time.perf_counter() - start
    print(
        f"{fluid.count} particles, {steps / seconds:.0f} steps a second, {frames / seconds:.1f} frames a second, "
        f"{clock / seconds:.2f} simulated seconds a second"
    )


if __name__ == "__main__":
    main()
