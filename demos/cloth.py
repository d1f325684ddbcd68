"""A silk scarf falls over a spinning ball, and flutters in the wind.

The cloth is a grid of points joined by threads. In each small step the points fly freely, then every thread pulls its
two ends back to its own length, and the velocities are read off from how far the points have moved
(position-based dynamics in small steps: Macklin and others, 2019).
"""

import argparse
import math

import numpy as np
from numpy.typing import NDArray

import glisk as ti
from glisk.math import clamp, ivec2, mix, smoothstep, vec3

SLIDERS = {"gravity": (0.0, 20.0), "wind": (0.0, 6.0), "spin": (-8.0, 8.0), "stiffness": (0.0, 1.0)}
# Each point's threads: along the weave, across it, and over two points, which resists bending.
WEAVE, BIAS, BENDING = [(1, 0), (0, 1)], [(1, 1), (1, -1)], [(2, 0), (0, 2)]
SIZE = 2.0
BALL, RADIUS = (0.0, 1.15, 0.0), 0.42
THICKNESS = 0.015
FACE_DRAG, EDGE_DRAG = 2.5, 0.2


def triangles(side: int) -> NDArray[np.int32]:
    """Two triangles for each square of a grid of points."""
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return np.asarray(corners + [0, 1, side, side, 1, side + 1], np.int32).ravel()


@ti.data_oriented
class Cloth:
    def __init__(self, side: int) -> None:
        self.gravity, self.wind, self.spin, self.stiffness = 9.8, 1.0, 2.5, 0.15
        self.side, self.spacing = side, SIZE / (side - 1)
        self.dt = self.spacing / 30
        self.position, self.before, self.velocity, self.normal, self.colour = (
            ti.Vector.field(3, float, side * side) for _ in range(5)
        )
        self.faces = ti.field(int, 6 * (side - 1) ** 2)
        self.faces.from_numpy(triangles(side))
        self.ball = ti.Vector.field(3, float, 1)
        self.ball[0] = BALL
        self.reset()

    def reset(self) -> None:
        self.lay_out()
        self.time = 0.0
        self.held, self.hand = -1, vec3(0.0)  # which point the mouse holds, and where

    @ti.func
    def index(self, point: ivec2) -> int:
        inside = clamp(point, 0, self.side - 1)
        return int(inside.x * self.side + inside.y)

    @ti.kernel
    def lay_out(self) -> None:
        for point in ti.grouped(ti.ndrange(self.side, self.side)):
            p, place = self.index(point), 2 * point / (self.side - 1) - 1
            ripple = 0.02 * ti.sin(7 * place.x + 1) * ti.sin(5 * place.y)
            self.position[p] = vec3(place.x * SIZE / 2, BALL[1] + RADIUS + 0.2 + ripple, place.y * SIZE / 2)
            self.velocity[p] = vec3(0.0)
            ring = abs(place).max()
            colour = mix(vec3(0.85, 0.1, 0.22), vec3(1.0, 0.42, 0.2), smoothstep(0.7, 0.1, place.norm()))
            colour = mix(colour, vec3(0.05, 0.42, 0.52), float(ring > 0.76))
            self.colour[p] = mix(colour, vec3(1.0, 0.85, 0.5), float(0.7 < ring < 0.78 or ring > 0.95))

    @ti.func
    def tighten(self, thread: ti.Template, strength: float) -> None:
        """Pull every thread of one direction. Alternate ones go together, so that no two share a point."""
        for turn in ti.static(range(2)):
            for point in ti.grouped(ti.ndrange(self.side, self.side)):
                other = point + ivec2(thread)
                place = point.x // thread[0] if ti.static(thread[0]) else point.y // thread[1]
                if place % 2 == turn and other.min() >= 0 and other.max() < self.side:
                    p, q = self.index(point), self.index(other)
                    apart = self.position[q] - self.position[p]
                    pull = strength / 2 * (apart - self.spacing * math.hypot(*thread) * apart.normalized(1e-12))
                    self.position[p] = self.position[p] + pull
                    self.position[q] = self.position[q] - pull

    @ti.func
    def rub(self, p: int, normal: vec3, depth: float, surface_velocity: vec3) -> None:
        """Lift a point out of a surface. The harder it pressed, the more friction holds it back."""
        if depth > 0:
            slip = self.position[p] - self.before[p] - self.dt * surface_velocity
            slip -= slip.dot(normal) * normal
            self.position[p] += depth * normal - slip * ti.min(1.2 * depth / (slip.norm() + 1e-12), 1.0)

    @ti.kernel
    def advance(self, gravity: float, wind: vec3, spin: float, stiffness: float, held: int, hand: vec3) -> None:
        for point in ti.grouped(ti.ndrange(self.side, self.side)):
            along = self.position[self.index(point + ivec2(1, 0))] - self.position[self.index(point - ivec2(1, 0))]
            across = self.position[self.index(point + ivec2(0, 1))] - self.position[self.index(point - ivec2(0, 1))]
            self.normal[self.index(point)] = across.cross(along).normalized(1e-20)
        for p in self.position:
            air = wind - self.velocity[p]
            drag = FACE_DRAG * air.dot(self.normal[p]) * self.normal[p] + EDGE_DRAG * air
            self.before[p] = self.position[p]
            self.position[p] += self.dt * (self.velocity[p] + self.dt * (drag - vec3(0, gravity, 0)))
            if p == held:
                reach = hand - self.position[p]
                self.position[p] += reach * ti.min(self.spacing / (reach.norm() + 1e-12), 1.0)
        for thread in ti.static(BENDING + BIAS + WEAVE):
            self.tighten(thread, 1.0 if ti.static(thread in WEAVE) else 0.02 + 0.5 * stiffness)
        for p in self.position:
            outward = self.position[p] - vec3(BALL)
            self.rub(p, outward.normalized(1e-12), RADIUS + THICKNESS - outward.norm(), vec3(0, spin, 0).cross(outward))
            self.rub(p, vec3(0, 1, 0), THICKNESS - self.position[p].y, vec3(0.0))
            self.velocity[p] = (self.position[p] - self.before[p]) / self.dt

    def step(self) -> None:
        gust = self.wind * vec3(math.sin(0.7 * self.time), 0.3, math.cos(1.1 * self.time))
        self.advance(self.gravity, gust, self.spin, self.stiffness, self.held, self.hand)
        self.time += self.dt

    @ti.kernel
    def pick(self, eye: vec3, ray: vec3) -> int:
        """The first point along a ray, or -1."""
        nearest, picked = math.inf, -1
        for p in self.position:
            if (self.position[p] - eye).cross(ray).norm() <= self.spacing:
                ti.atomic_min(nearest, (self.position[p] - eye).dot(ray))
        for p in self.position:
            if (self.position[p] - eye).cross(ray).norm() <= self.spacing:
                ti.atomic_max(picked, p if (self.position[p] - eye).dot(ray) <= nearest + 1e-4 else -1)
        return picked

    def grab(self, eye: vec3, ray: vec3) -> None:
        """Take hold of the first point along a ray, or move the one already held onto it."""
        if self.held < 0:
            self.held = self.pick(eye, ray)
            if self.held < 0:
                return
            self.hand = vec3(self.position[self.held])
        self.hand = eye + ray * (self.hand - eye).norm()


def show(cloth: Cloth, window: ti.ui.Window, camera: ti.ui.Camera) -> None:
    scene = window.get_scene()
    scene.set_camera(camera)
    scene.floor(spacing=0.25)
    scene.mesh(cloth.position, cloth.faces, normals=cloth.normal, per_vertex_color=cloth.colour, two_sided=True)
    scene.particles(cloth.ball, RADIUS, color=(0.8, 0.8, 0.85))
    window.get_canvas().set_background_color((0.1, 0.12, 0.2), top=(0.02, 0.03, 0.07))
    window.get_canvas().scene(scene)
    window.show()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, help="points along an edge of the cloth")
    side = parser.parse_args().side
    if side is not None and side < 9:
        parser.error("--side must be 9 or more")
    ti.init(arch=ti.gpu)
    cloth = Cloth(side or (49 if ti.device_info().software else 97))
    window, camera = ti.ui.Window("Cloth", (1200, 750), vsync=True), ti.ui.Camera()
    gui, paused = window.get_gui(), False
    camera.position(1.8, 0.95, 3.3)
    camera.lookat(0.0, 0.9, 0.0)
    camera.fov(35)
    while window.running:
        keys = [event.key for event in window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Cloth", 0.01, 0.01, 0.24):
            gui.text("Left button pulls the cloth\nRight button turns the view")
            for name, limits in SLIDERS.items():
                setattr(cloth, name, gui.slider_float(name, getattr(cloth, name), *limits))
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys:
                cloth.reset()
        camera.orbit(window, hold_key=ti.ui.RMB)
        if window.is_pressed(ti.ui.LMB):
            cloth.grab(*map(vec3, camera.ray(window)))
        else:
            cloth.held = -1
        for _ in range(0 if paused else math.ceil(1 / 60 / cloth.dt)):
            cloth.step()
        show(cloth, window, camera)


if __name__ == "__main__":
    main()
