"""Coloured smoke curling through an incompressible fluid on a grid.

The air carries itself and the dye along, then pressure removes whatever part of the flow would compress it
(Stam, 1999). The grid is staggered: a cell keeps the speeds through its left and bottom faces.
Lengths are in cells and times in steps.
"""

import argparse
import math

import glisk as ti
from glisk.math import clamp, ivec2, mix, vec2, vec3

SLIDERS = {"jets": (0.0, 2.0), "swirl": (0.0, 1.0), "buoyancy": (-1.0, 1.0), "fading": (0.0, 1.0)}
WIDTH = 1.6  # the box is one unit high
INKS = [(0.02, 0.55, 1.0), (1.0, 0.3, 0.03), (0.3, 0.1, 1.0), (1.0, 0.06, 0.25), (0.03, 0.9, 0.6), (1.0, 0.62, 0.1)]


@ti.func
def at(field: ti.Template, cell: ivec2) -> vec3:
    """A cell's value; beyond the border, that of the nearest cell."""
    return field[clamp(cell, 0, ivec2(field.shape) - 1)]


@ti.func
def sample(field: ti.Template, point: vec2) -> vec3:
    """Interpolate between the four cells around a point."""
    cell = ti.floor(point, int)
    part = point - cell
    below = mix(at(field, cell), at(field, cell + ivec2(1, 0)), part.x)
    above = mix(at(field, cell + ivec2(0, 1)), at(field, cell + 1), part.x)
    return mix(below, above, part.y)


@ti.data_oriented
class Smoke:
    def __init__(self, rows: int, detail: int) -> None:
        """`detail` is how many times finer than the air the dye is."""
        self.jets, self.swirl, self.buoyancy, self.fading = 1.0, 0.5, 0.05, 0.5
        self.columns, self.rows, self.detail = round(WIDTH * rows), rows, detail
        cells = (self.columns, rows)
        self.u, self.next_u = (ti.field(float, (self.columns + 1, rows)) for _ in range(2))
        self.v, self.next_v = (ti.field(float, (self.columns, rows + 1)) for _ in range(2))
        self.curl, self.outflow, self.pressure = (ti.field(float, cells) for _ in range(3))
        pixels = (self.columns * detail, rows * detail)
        self.dye, self.rough, self.image = (ti.Vector.field(3, float, pixels) for _ in range(3))
        self.shift = ti.Vector.field(2, float, pixels)
        self.reset()

    def reset(self) -> None:
        for field in (self.u, self.v, self.pressure, self.dye):
            field.fill(0)
        self.steps = 0

    @ti.func
    def wind(self, point: vec2) -> vec2:
        return vec2(sample(self.u, point - vec2(0, 0.5)), sample(self.v, point - vec2(0.5, 0)))

    @ti.func
    def upwind(self, point: vec2) -> vec2:
        """Where the air at a point was a step ago."""
        return point - self.wind(point - 0.5 * self.wind(point))

    @ti.kernel
    def puff(self, centre: vec2, velocity: vec2, colour: vec3) -> None:
        """Blow dye from a point. Here, lengths are in heights of the box."""
        radius = 0.03
        reach = ti.static(math.ceil(0.08 * self.rows))
        for offset in ti.grouped(ti.ndrange((-reach, reach + 1), (-reach, reach + 1))):
            cell = ti.floor(centre * self.rows, int) + offset
            if 0 < cell.x < self.columns and 0 < cell.y < self.rows:
                share = ti.exp(-((cell + 0.5) / self.rows - centre).norm_sqr() / radius**2)
                self.u[cell] = mix(self.u[cell], velocity.x * self.rows, share)
                self.v[cell] = mix(self.v[cell], velocity.y * self.rows, share)
                for within in ti.grouped(ti.ndrange(self.detail, self.detail)):
                    pixel = cell * self.detail + within
                    distance = ((pixel + 0.5) / (self.detail * self.rows) - centre).norm()
                    self.dye[pixel] = mix(self.dye[pixel], colour, 0.6 * ti.exp(-2 * (distance / radius) ** 2))

    @ti.func
    def force(self, cell: ivec2, swirl: float, buoyancy: float) -> vec2:
        """Dye rises, and eddies get back some of the spin that interpolation takes (Fedkiw and others, 2001)."""
        east, west = at(self.curl, cell + ivec2(1, 0)), at(self.curl, cell - ivec2(1, 0))
        north, south = at(self.curl, cell + ivec2(0, 1)), at(self.curl, cell - ivec2(0, 1))
        around = vec2(abs(north) - abs(south), abs(west) - abs(east)).normalized(1e-8)
        lift = 1e-4 * self.rows * buoyancy * self.dye[cell * self.detail].max()
        return 0.15 * swirl * self.curl[cell] * around + vec2(0, lift)

    @ti.kernel
    def carry_air(self, swirl: float, buoyancy: float) -> None:
        for i, j in ti.ndrange((1, self.columns), (1, self.rows)):
            self.curl[i, j] = self.v[i, j] - self.v[i - 1, j] - self.u[i, j] + self.u[i, j - 1]
        for i, j in self.curl:
            force = self.force(ivec2(i, j), swirl, buoyancy)
            # Faces on the walls are never written, so no air gets through them.
            if i > 0:
                self.next_u[i, j] = sample(self.u, self.upwind(vec2(i, j + 0.5)) - vec2(0, 0.5)) + force.x
            if j > 0:
                self.next_v[i, j] = sample(self.v, self.upwind(vec2(i + 0.5, j)) - vec2(0.5, 0)) + force.y
        for i, j in self.outflow:
            self.outflow[i, j] = self.next_u[i + 1, j] - self.next_u[i, j] + self.next_v[i, j + 1] - self.next_v[i, j]

    @ti.kernel
    def relax(self) -> None:
        """Improve the pressure: first on the black squares of a chessboard, then on the white."""
        for parity in ti.static(range(2)):
            for i, half in ti.ndrange(self.columns, (self.rows + 1) // 2):
                cell = ivec2(i, 2 * half + (i + parity) % 2)
                if cell.y < self.rows:
                    around = at(self.pressure, cell + ivec2(1, 0)) + at(self.pressure, cell - ivec2(1, 0))
                    around += at(self.pressure, cell + ivec2(0, 1)) + at(self.pressure, cell - ivec2(0, 1))
                    self.pressure[cell] = mix(self.pressure[cell], (around - self.outflow[cell]) / 4, 1.8)

    @ti.kernel
    def push_back(self) -> None:
        for i, j in self.pressure:
            self.u[i, j] = self.next_u[i, j] - self.pressure[i, j] + at(self.pressure, ivec2(i - 1, j))
            self.v[i, j] = self.next_v[i, j] - self.pressure[i, j] + at(self.pressure, ivec2(i, j - 1))
        for i, j in self.pressure:
            self.pressure[i, j] *= 0.8  # the next step's first guess; all of it would make the air ring

    @ti.kernel
    def carry_dye(self, fading: float) -> None:
        """Carry the dye, then carry it back: what fails to return shows the blur to undo (MacCormack's scheme)."""
        for pixel in ti.grouped(self.dye):
            point = (pixel + 0.5) / self.detail
            self.shift[pixel] = (point - self.upwind(point)) * self.detail
            self.rough[pixel] = sample(self.dye, pixel - self.shift[pixel])
        for pixel in ti.grouped(self.dye):
            sharp = self.rough[pixel] + 0.5 * (self.dye[pixel] - sample(self.rough, pixel + self.shift[pixel]))
            source = ti.floor(pixel - self.shift[pixel], int)
            corners = [at(self.dye, source + corner) for corner in ti.static(ti.grouped(ti.ndrange(2, 2)))]
            self.image[pixel] = clamp(sharp, ti.min(*corners), ti.max(*corners))
        for pixel in ti.grouped(self.dye):
            self.dye[pixel] = self.image[pixel] * (1 - 0.02 * fading)

    def step(self) -> None:
        time = self.steps / 100
        for nozzle, colour in enumerate(INKS if self.jets else []):
            angle = math.tau * nozzle / len(INKS) + 0.25 * time
            aim = angle + math.pi + 0.5 * math.sin(1.7 * time + 0.8)
            centre = vec2(WIDTH / 2 + 0.6 * math.cos(angle), 0.5 + 0.38 * math.sin(angle))
            self.puff(centre, 0.024 * self.jets * vec2(math.cos(aim), math.sin(aim)), vec3(colour))
        self.carry_air(self.swirl, self.buoyancy)
        for _ in range(20 + self.rows // 8):
            self.relax()
        self.push_back()
        self.carry_dye(self.fading)
        self.steps += 1

    @ti.kernel
    def draw(self) -> None:
        for pixel in ti.grouped(self.image):
            # Smoke is brighter where it thins out towards the light, which makes it look solid.
            relief = (self.dye[pixel] - at(self.dye, pixel + ivec2(-1, 1))).sum() * self.image.shape[1] / 200
            light = self.dye[pixel] * (3.4 + 2.6 * ti.tanh(relief)) + vec3(0.006, 0.006, 0.016)
            self.image[pixel] = (1 - ti.exp(-light)) ** 0.85


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="grid cells from floor to ceiling")
    rows = parser.parse_args().rows
    if rows is not None and rows < 16:
        parser.error("--rows must be 16 or more")
    ti.init(arch=ti.gpu)
    smoke = Smoke(rows or (100 if ti.device_info().software else 250), detail=3)
    window = ti.ui.Window("Smoke", (1200, 750), vsync=True)
    gui, paused, last = window.get_gui(), False, vec2(0.0)
    while window.running:
        keys = [event.key for event in window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Smoke", 0.01, 0.01, 0.24):
            gui.text("Drag to blow smoke")
            for name, limits in SLIDERS.items():
                setattr(smoke, name, gui.slider_float(name, getattr(smoke, name), *limits))
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys:
                smoke.reset()
        cursor = vec2(window.get_cursor_pos()) * vec2(WIDTH, 1)
        if window.is_pressed(ti.ui.LMB):
            for part in range(8):  # several puffs, so that a quick stroke leaves no gaps
                smoke.puff(last + (cursor - last) * part / 8, 0.5 * (cursor - last), vec3(1.0, 0.8, 0.55))
        last = cursor
        if not paused:
            smoke.step()
        smoke.draw()
        window.get_canvas().set_image(smoke.image)
        window.show()


if __name__ == "__main__":
    main()
