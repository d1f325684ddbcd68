"""A jelly that learns to walk, by the gradient of how far it gets.

The body is a grid of masses, each tied by springs to its eight neighbours. Every mass stretches and squeezes its
springs to a rhythm of its own. A tape follows one walk, and each rhythm then moves a little way down its gradient.
Lengths are in cells and times in steps.
"""

import argparse
import math

import numpy as np

import glisk as ti
from glisk.math import ivec2, mix, vec2, vec3

BODY = """
        ####
############
############
##########
###    ###
###    ###
"""
STIFFNESS, DAMPING, GRAVITY, STRETCH = 0.2, 0.08, 0.0012, 0.22
GROUND, GRIP, PERIOD = 0.3, 0.9, 60
LESSONS, VIEW = 150, vec2(64.0, 32.0)  # how many the plot holds; how many cells the window does
FLOOR = 0.16  # its height in the window


@ti.data_oriented
class Walker:
    def __init__(self, steps: int) -> None:
        rows = BODY.strip("\n").splitlines()[::-1]
        solid = np.array([[mark == "#" for mark in row.ljust(max(map(len, rows)))] for row in rows]).T
        self.steps, self.masses, self.shape = steps, int(solid.sum()), solid.shape
        self.solid = ti.field(int, self.shape)
        self.solid.from_numpy(solid)
        self.position, self.velocity = (ti.field(vec2, (steps + 1, *self.shape), needs_grad=True) for _ in range(2))
        self.rhythm = ti.field(vec2, self.shape, needs_grad=True)  # how much of a sine, and of a cosine
        self.loss, self.wind = ti.field(float, (), needs_grad=True), ti.field(float, ())
        self.drift, self.spread = ti.field(vec2, self.shape), ti.field(vec2, self.shape)
        self.losses, self.lessons = ti.field(float, LESSONS), ti.field(int, ())

        cells = np.argwhere(solid[:-1, :-1] & solid[1:, :-1] & solid[:-1, 1:] & solid[1:, 1:])
        corners = cells[:, None] + [(0, 0), (1, 0), (1, 1), (0, 0), (1, 1), (0, 1)]
        self.corners = ti.field(int, corners.size // 2)
        self.corners.from_numpy((corners @ [self.shape[1], 1]).ravel())
        self.points, self.colours = ti.field(vec2, solid.size), ti.field(vec3, solid.size)
        self.eye, self.curve = ti.field(vec2, 1), ti.field(vec2, 2 * LESSONS)
        self.backdrop = ti.field(vec3, (512, 256))
        self.reset()

    @ti.kernel
    def reset(self) -> None:
        for cell in ti.grouped(self.solid):
            self.position[0, cell] = cell
            self.rhythm[cell] = 0.1 * vec2(ti.sin(1.7 * cell.x + cell.y), ti.cos(0.9 * cell.x - 2.3 * cell.y))
            self.drift[cell] = self.spread[cell] = vec2(0.0)
        self.lessons[None], self.wind[None] = 0, 0.0

    @ti.func
    def effort(self, t: int, cell: ivec2) -> float:
        phase = math.tau * t / PERIOD
        beat: float = ti.tanh(self.rhythm[cell].dot(vec2(ti.sin(phase), ti.cos(phase)))) * ti.min(t / PERIOD, 1.0)
        return beat

    @ti.kernel
    def advance(self, t: int) -> None:
        for cell in ti.grouped(self.solid):
            here, velocity = self.position[t, cell], self.velocity[t, cell]
            force, effort = GRAVITY * vec2(0.25 * self.wind[None], -1.0), self.effort(t, cell)
            for offset in ti.grouped(ti.ndrange((-1, 2), (-1, 2))):
                other = cell + offset
                if offset.any() and 0 <= other.x < self.shape[0] and 0 <= other.y < self.shape[1]:
                    if self.solid[cell] and self.solid[other]:
                        apart = self.position[t, other] - here
                        along = apart.normalized()
                        rest = vec2(offset).norm() * (1 + STRETCH * (effort + self.effort(t, other)) / 2)
                        parting = (self.velocity[t, other] - velocity).dot(along)
                        force += (STIFFNESS * (apart.norm() - rest) + DAMPING * parting) * along
            push = GROUND * ti.max(-here.y, 0.0) * ti.exp(-2 * velocity.y)
            force += push * vec2(-GRIP * ti.tanh(20 * velocity.x), 1.0)
            velocity = (0.998 * velocity + force) * self.solid[cell]
            self.velocity[t + 1, cell], self.position[t + 1, cell] = velocity, here + velocity

    @ti.kernel
    def score(self) -> None:
        for cell in ti.grouped(self.solid):
            self.loss[None] -= (self.position[self.steps, cell].x - cell.x) * self.solid[cell] / self.masses

    @ti.kernel
    def improve(self, rate: float) -> None:
        """One step of Adam (Kingma and Ba, 2015)."""
        count = self.lessons[None] + 1
        for cell in ti.grouped(self.solid):
            slope = self.rhythm.grad[cell]
            self.drift[cell] = mix(slope, self.drift[cell], 0.8)
            self.spread[cell] = mix(slope * slope, self.spread[cell], 0.95)
            scale = ti.sqrt(self.spread[cell] / (1 - 0.95**count)) + 1e-6
            self.rhythm[cell] -= rate * self.drift[cell] / (1 - 0.8**count) / scale
        self.losses[(count - 1) % LESSONS], self.lessons[None] = self.loss[None], count

    def step(self, rate: float) -> None:
        with ti.ad.Tape(self.loss):
            for t in range(self.steps):
                self.advance(t)
            self.score()
        self.improve(rate)

    @ti.func
    def on_screen(self, point: vec2) -> vec2:
        return (point + vec2(3.0, 0.0)) / VIEW + vec2(0.0, FLOOR)

    @ti.kernel
    def draw(self, t: int) -> None:
        for cell in ti.grouped(self.solid):
            effort, number = self.effort(t, cell), cell.x * self.shape[1] + cell.y
            self.points[number] = self.on_screen(self.position[t, cell])
            tint = ti.select(effort > 0, vec3(1.0, 0.42, 0.3), vec3(0.15, 0.55, 1.0))
            self.colours[number] = mix(vec3(0.93, 0.9, 0.82), tint, ti.abs(effort))
        for pixel in ti.grouped(self.backdrop):
            place = (pixel + 0.5) / vec2(self.backdrop.shape)
            colour = mix(vec3(0.13, 0.17, 0.27), vec3(0.04, 0.05, 0.1), place.y)
            if place.y < FLOOR:
                stripe = int(place.x * VIEW.x / 4) % 2
                colour = vec3(0.2, 0.25, 0.28) * (1 + 0.15 * stripe) * (0.5 + 0.5 * place.y / FLOOR)
            elif 0.55 < place.x < 0.97 and 0.6 < place.y < 0.95:
                colour += 0.035
            elif pixel.y % 14 == 0:
                gust = (5 * place.x - 0.02 * t * self.wind[None] + 0.37 * pixel.y) % 1
                colour += 0.2 * ti.abs(self.wind[None]) * ti.sin(math.pi * gust) ** 8
            self.backdrop[pixel] = colour
        for end in self.curve:
            shown = ti.min(self.lessons[None], LESSONS)
            lesson = ti.max(ti.min((end + 1) // 2, shown - 1), 0)
            loss = self.losses[(self.lessons[None] - shown + lesson) % LESSONS] * (shown > 0)
            self.curve[end] = vec2(0.56 + 0.4 * lesson / LESSONS, 0.92 + 0.3 * loss / (0.1 * self.steps))
        head = ivec2(self.shape) - 1
        self.eye[0] = self.on_screen((self.position[t, head] + self.position[t, head - 1]) / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=480, help="the length of a walk")
    steps = parser.parse_args().steps
    if steps < PERIOD:
        parser.error(f"--steps must be {PERIOD} or more")
    ti.init(arch=ti.gpu)
    walker = Walker(steps)
    window = ti.ui.Window("Walker", (1280, 640), vsync=True)
    gui, canvas, paused, rate, frame = window.get_gui(), window.get_canvas(), False, 0.05, 0
    while window.running:
        keys = [event.key for event in window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Walker", 0.01, 0.01, 0.24):
            gui.text("The curve is the loss: minus the distance")
            gui.text("Click left or right to set the wind")
            rate = gui.slider_float("learning rate", rate, 0.0, 0.2)
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys:
                walker.reset()
                frame = 0
        if window.is_pressed(ti.ui.LMB):
            walker.wind[None] = 2 * window.get_cursor_pos()[0] - 1
        if not paused:
            if frame % 4 == 0:
                walker.step(rate)
            frame += 1
        walker.draw(3 * frame % steps)
        canvas.set_image(walker.backdrop)
        canvas.triangles(walker.points, indices=walker.corners, per_vertex_color=walker.colours)
        canvas.circles(walker.eye, 0.009, (0.05, 0.05, 0.1))
        canvas.lines(walker.curve, 0.004, color=(1.0, 0.8, 0.35))
        window.show()


if __name__ == "__main__":
    main()
