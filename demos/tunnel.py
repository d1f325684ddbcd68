"""A lattice-Boltzmann wind tunnel: draw obstacles and watch them shed vortices.

Each cell holds nine parcels of air, one at rest and eight heading for its neighbours. In a step the parcels move on,
bouncing off walls, and relax towards equilibrium. The Navier-Stokes equations follow from nothing more.
Lengths are in cells and times in steps. Under `mpiexec`, each rank steps a stretch of the tunnel.
"""

import argparse
import math

import glisk as ti
from glisk.distributed import Grid
from glisk.math import clamp, ivec2, mix, smoothstep, vec2, vec3

SLIDERS = {"wind": (0.0, 0.15), "viscosity": (0.0002, 0.1), "streaks": (0.0, 1.0)}
MOVES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
REVERSE = [MOVES.index((-x, -y)) for x, y in MOVES]
PAIRS = 14  # of steps in a frame
RAKE = 28  # how many lines of smoke enter the tunnel


@ti.func
def parcel(move: vec2, density: float, velocity: vec2, stress: vec2) -> float:
    """The air that makes one move, given the cell's density, its velocity, and its stretching and shearing stress.

    Rebuilding the parcels from these alone drops the noise that would otherwise blow up in a fast, thin flow.
    """
    bend = 1.5 * move**2 - 1
    share = bend * (velocity**2 + 1 / 3) + move * velocity / 2 + 1 - move**2
    slope = 2 * bend * velocity + move / 2
    stretched = bend.x * share.y - share.x * bend.y
    return float(density * share.x * share.y + stress.x * stretched + stress.y * slope.x * slope.y)


@ti.func
def stress_of(velocity: vec2) -> vec2:
    return vec2((velocity.x**2 - velocity.y**2) / 2, velocity.x * velocity.y)


@ti.func
def sample(field: ti.Template, point: vec2) -> vec2:
    inside = clamp(point, 0.0, vec2(field.shape) - 1.001)
    i, j = ti.floor(inside, int)
    part = inside % 1
    return mix(mix(field[i, j], field[i + 1, j], part.x), mix(field[i, j + 1], field[i + 1, j + 1], part.x), part.y)


@ti.data_oriented
class Tunnel:
    _unsaved = ["curl", "haze", "image"]  # by `ti.save`: `draw` makes them afresh

    def __init__(self, rows: int, zoom: int) -> None:
        """`zoom` is the number of pixels to a cell."""
        self.wind, self.viscosity, self.streaks = 0.1, 0.002, 0.6
        self.columns, self.rows, self.zoom = 2 * rows, rows, zoom
        self.circuit = 1.3 * self.columns
        cells, pixels = (self.columns, rows), (self.columns * zoom, rows * zoom)
        self.grid = Grid(cells, halo=2)  # the border looks two cells in
        self.parcels, self.spare = (self.grid.field(ti.types.vector(9, float)) for _ in range(2))
        self.velocity = ti.Vector.field(2, float, cells)
        self.curl = ti.field(float, cells)
        self.clearance = ti.field(float, cells)  # the distance to the nearest wall, negative inside it
        self.motes = ti.Vector.field(2, float, (RAKE, 4 * pixels[0]))
        self.haze = ti.field(float, pixels)
        self.image = ti.Vector.field(3, float, pixels)
        self.reset()

    def reset(self) -> None:
        """Start again with a post and a stalled wing, which is a row of discs as thick as a NACA aerofoil."""
        self.empty(self.wind)
        self.blown = 0.0  # how far the wind has carried smoke
        post = vec2(0.22, 0.27) * self.rows
        self.stroke(post, post, 0.04 * self.rows, False)
        for n in range(1, 96):
            t = n / 100
            thickness = 0.2969 * math.sqrt(t) - 0.126 * t - 0.3516 * t**2 + 0.2843 * t**3 - 0.1015 * t**4
            spine = vec2(0.3 + 0.36 * t, 0.72 - 0.11 * t - 0.06 * t * t) * self.rows
            self.stroke(spine, spine, max(0.3 * thickness * self.rows, 0.8), False)

    @ti.func
    def undisturbed(self, line: int, n: int, blown: float) -> vec2:
        """Where a mote of smoke would be in an empty tunnel. Some way past the exit, it starts again."""
        return vec2((n / self.motes.shape[1] * self.circuit + blown) % self.circuit, (line + 0.5) / RAKE * self.rows)

    @ti.kernel
    def empty(self, wind: float) -> None:
        for cell in ti.grouped(self.velocity):
            self.clearance[cell] = self.rows
            self.velocity[cell] = vec2(wind, 0)
        for cell in ti.grouped(self.parcels):
            for k in ti.static(range(9)):
                self.parcels[cell][k] = parcel(vec2(MOVES[k]), 1.0, vec2(wind, 0), vec2(0.0))
        for line, n in self.motes:
            self.motes[line, n] = self.undisturbed(line, n, 0.0)

    @ti.kernel
    def stroke(self, start: vec2, end: vec2, radius: float, erase: bool) -> None:
        """Draw a wall between two points, or rub one out."""
        for cell in ti.grouped(self.clearance):
            along = clamp((cell - start).dot(end - start) / ((end - start).norm_sqr() + 1e-6), 0.0, 1.0)
            distance = (cell - mix(start, end, along)).norm() - radius
            before = self.clearance[cell]
            self.clearance[cell] = ti.max(before, -distance) if erase else ti.min(before, distance)

    @ti.kernel
    def flow(self, source: ti.Template, target: ti.Template, wind: float, viscosity: float) -> None:
        for i, j in self.grid.cells():
            cell = clamp(ivec2(i, j), 1, ivec2(self.grid.shape) - 2)  # the border copies the cells next to it
            density, velocity, flux = 0.0, vec2(0.0), vec2(0.0)
            for k in ti.static(range(9)):
                move, origin = vec2(MOVES[k]), cell - ivec2(MOVES[k])
                arriving = source[cell][REVERSE[k]] if self.clearance[origin] < 0 else source[origin][k]
                density += arriving
                velocity += arriving * move
                flux += arriving * stress_of(move)
            velocity /= density
            stress = flux - density * stress_of(velocity)

            # Eddies too small for the grid act as extra viscosity (Smagorinsky's model).
            relaxation = 3 * viscosity + 0.5
            relaxation = (relaxation + ti.sqrt(relaxation**2 + 0.25 * stress.norm())) / 2
            stress *= 1 - 1 / relaxation

            # The method only holds well below the speed of sound, which a narrow gap could otherwise reach.
            density, velocity = clamp(density, 0.5, 2.0), velocity * 0.35 / ti.max(velocity.norm(), 0.35)
            if self.clearance[i, j] < 0:
                density, velocity = 1.0, vec2(0.0)
            elif i != cell.x:
                density, velocity = 1.0, vec2(wind, velocity.y if i > 0 else 0.0)
            elif j != cell.y:
                density, velocity = 1.0, vec2(velocity.x, 0)
            self.velocity[i, j] = velocity
            for k in ti.static(range(9)):
                target[i, j][k] = parcel(vec2(MOVES[k]), density, velocity, stress)

    @ti.kernel
    def drift(self, steps: float, wind: float, blown: float) -> None:
        for line, n in self.motes:
            mote, fresh = self.motes[line, n], self.undisturbed(line, n, blown)
            mote += steps * sample(self.velocity, mote + 0.5 * steps * sample(self.velocity, mote))
            self.motes[line, n] = fresh if fresh.x < steps * wind else mote

    def step(self, pairs: int = 1) -> None:
        """Advance by an even number of steps, so that the air ends up back in `parcels`."""
        for _ in range(pairs):
            for source, target in (self.parcels, self.spare), (self.spare, self.parcels):
                self.flow(source, target, self.wind, self.viscosity)
                self.grid.exchange(target)
        self.grid.share(self.velocity)
        self.blown = (self.blown + 2 * pairs * self.wind) % self.circuit
        self.drift(2 * pairs, self.wind, self.blown)

    @ti.kernel
    def draw(self, streaks: float) -> None:
        """Colour the air by its spin: amber for anticlockwise, blue for clockwise."""
        for i, j in ti.ndrange((1, self.columns - 1), (1, self.rows - 1)):
            across, up = self.velocity[i + 1, j] - self.velocity[i - 1, j], self.velocity[i, j + 1]
            self.curl[i, j] = (across.y - up.x + self.velocity[i, j - 1].x) * self.rows / 2
        self.haze.fill(0)
        for line, n in self.motes:
            point = self.motes[line, n] * self.zoom
            if 0 <= point.x < self.haze.shape[0] - 1 and 0 <= point.y < self.haze.shape[1] - 1:
                for corner in ti.static(ti.grouped(ti.ndrange(2, 2))):
                    share = abs(1 - corner - point % 1)
                    self.haze[ti.floor(point, int) + corner] += share.x * share.y
        for pixel in ti.grouped(self.image):
            point = pixel / self.zoom
            spin, clearance = sample(self.curl, point), sample(self.clearance, point)
            light = abs(spin) * (vec3(0.55, 0.16, 0.04) if spin > 0 else vec3(0.04, 0.24, 0.6))
            light += vec3(0.025, 0.035, 0.07) + 0.7 * streaks * ti.tanh(0.35 * self.haze[pixel]) * vec3(0.7, 0.85, 1.0)
            wall = mix(vec3(0.92, 0.94, 0.98), vec3(0.5, 0.55, 0.66), smoothstep(0.0, 0.03 * self.rows, -clearance))
            self.image[pixel] = mix(wall, 1 - ti.exp(-light), smoothstep(-1.0, 1.0, clearance * self.zoom))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="lattice cells across the tunnel")
    parser.add_argument("--vtk", metavar="DIR", help="write each frame there, for ParaView")
    options = parser.parse_args()
    if options.rows is not None and options.rows < 16:
        parser.error("--rows must be 16 or more")
    ti.init(arch=ti.gpu)
    rows = options.rows or (110 if ti.device_info().software else 320)
    tunnel = Tunnel(rows, zoom=3 if rows < 256 else 2)
    window = ti.ui.Window("Wind tunnel", (1280, 640), vsync=True)
    series = ti.tools.VTKSeries(options.vtk, "tunnel") if options.vtk else None
    gui, paused, last, steps = window.get_gui(), False, vec2(0.0), 0
    while window.running:
        keys = [event.key for event in window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Tunnel", 0.76, 0.01, 0.23):
            gui.text("Left button draws, right erases")
            for name, limits in SLIDERS.items():
                setattr(tunnel, name, gui.slider_float(name, getattr(tunnel, name), *limits))
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys:
                tunnel.reset()
        cursor = vec2(window.get_cursor_pos()) * vec2(tunnel.columns, rows)
        erasing = window.is_pressed(ti.ui.RMB)
        if erasing or window.is_pressed(ti.ui.LMB):
            tunnel.stroke(last, cursor, rows * (0.06 if erasing else 0.02), erasing)
        last = cursor
        if not paused:
            tunnel.step(pairs=PAIRS)
            steps += 2 * PAIRS
            if series:
                density = tunnel.grid.gather(tunnel.parcels).sum(axis=2)
                series.write_grid(steps, velocity=tunnel.velocity, density=density, clearance=tunnel.clearance)
        tunnel.draw(tunnel.streaks)
        window.get_canvas().set_image(tunnel.image)
        window.show()
    if series:
        series.close()


if __name__ == "__main__":
    main()
