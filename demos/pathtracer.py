"""A progressive path tracer: glass, metal and glazed marbles in the evening sun.

Each frame follows more rays from the camera as they bounce at random, and averages the light that they find.
The picture sharpens for as long as the camera stands still.
"""

import argparse
import math

import numpy as np

import glisk as ti
from glisk.math import mix, reflect, refract, smoothstep, vec2, vec3

SLIDERS = {
    "orbit": (-1.0, 1.0),
    "distance": (3.5, 12.0),
    "aperture": (0.0, 0.3),
    "sun": (0.15, 1.5),
    "frost": (0.0, 1.0),
}
GLAZED, METAL, GLASS = range(3)
SUN_COSINE = 0.96  # of the angle from the middle of the sun to its rim
BOUNCES = 10
FAR = 1e4


@ti.dataclass
class Marble:
    centre: vec3
    radius: float
    colour: vec3
    finish: int


def arrangement() -> list[Marble]:
    """Three large marbles, and small ones set round them like the seeds of a sunflower."""
    marbles = [
        Marble(vec3(0.0, 0.8, 0.3), 0.8, vec3(0.97, 0.99, 1.0), GLASS),
        Marble(vec3(-1.45, 0.65, -0.5), 0.65, vec3(1.0, 0.72, 0.32), METAL),
        Marble(vec3(1.45, 0.65, -0.5), 0.65, vec3(0.75, 0.04, 0.06), GLAZED),
    ]
    kinds = [((0.02, 0.35, 0.5), GLAZED), ((1.0, 0.6, 0.25), GLASS), ((0.9, 0.9, 0.92), METAL)]
    kinds += [((0.95, 0.45, 0.03), GLAZED), ((0.4, 0.85, 0.9), GLASS), ((0.05, 0.1, 0.5), GLAZED)]
    for seed in range(4, 26):
        reach, angle, radius = 0.72 * math.sqrt(seed), 2.39996 * seed, 0.17 + 0.03 * (seed * 3 % 5)
        centre = vec3(reach * math.cos(angle), radius, reach * math.sin(angle))
        if all((centre - other.centre).norm() > radius + other.radius for other in marbles):
            colour, finish = kinds[seed % len(kinds)]
            marbles.append(Marble(centre, radius, vec3(colour), finish))
    return marbles


@ti.func
def random_direction(axis: vec3, least_cosine: float) -> vec3:
    """Any direction in a cone, all equally likely. A least cosine of -1 opens it to the whole sphere."""
    cosine, angle = mix(least_cosine, 1.0, ti.random()), math.tau * ti.random()
    side = axis.cross(vec3(1, 0, 0) if abs(axis.x) < 0.5 else vec3(0, 1, 0)).normalized()
    return cosine * axis + ti.sqrt(1 - cosine**2) * (ti.cos(angle) * side + ti.sin(angle) * axis.cross(side))


@ti.func
def reflectance(cosine: float) -> float:
    """Glass and glaze mirror more at a glancing angle (Schlick's approximation)."""
    return 0.04 + 0.96 * (1 - cosine) ** 5


@ti.data_oriented
class PathTracer:
    # The colours of the world, which kernels take as constants.
    zenith, horizon, sunlight = (0.1, 0.22, 0.5), (1.2, 0.62, 0.3), (25.0, 19.0, 12.5)
    tiles = (0.5, 0.44, 0.36), (0.025, 0.035, 0.05)

    def __init__(self, marbles: list[Marble], pixels: tuple[int, int]) -> None:
        self.orbit, self.distance, self.aperture, self.sun, self.frost = 0.0, 6.4, 0.07, 0.55, 0.03
        self.marbles = ti.field(Marble, len(marbles))
        for index, marble in enumerate(marbles):
            self.marbles[index] = marble
        self.mean, self.image = (ti.Vector.field(3, float, pixels) for _ in range(2))
        self.reset()

    def reset(self) -> None:
        self.yaw, self.pitch = 0.25, 0.2
        self.samples = 0
        self.shot: tuple[float, ...] = ()

    @ti.func
    def first_hit(self, origin: vec3, ray: vec3) -> tuple[float, int]:
        """How far a ray goes, and which marble stops it: -1 for the floor or the sky."""
        nearest, which = (ti.min(-origin.y / ray.y, FAR) if ray.y < 0 else FAR), -1
        for index in range(self.marbles.shape[0]):
            towards = self.marbles[index].centre - origin
            middle = towards.dot(ray)
            half_chord_sqr = self.marbles[index].radius ** 2 - (towards - middle * ray).norm_sqr()
            if half_chord_sqr > 0:
                half_chord = ti.sqrt(half_chord_sqr)
                distance = middle - half_chord if middle > half_chord else middle + half_chord
                if 0 < distance < nearest:
                    nearest, which = distance, index
        return nearest, which

    @ti.func
    def radiance(self, origin: vec3, ray: vec3, sun: vec3, frost: float) -> vec3:
        """The light that comes back along one random path."""
        light, tint, sun_counted, brightest = vec3(0.0), vec3(1.0), False, 1e9
        for _ in range(BOUNCES):
            distance, which = self.first_hit(origin, ray)
            if distance == FAR:
                light += tint * mix(vec3(self.horizon), vec3(self.zenith), smoothstep(-0.15, 0.35, ray.y))
                if ray.dot(sun) > SUN_COSINE and not sun_counted:
                    light += ti.min(tint * vec3(self.sunlight), brightest)
                break
            point, normal, finish = origin + distance * ray, vec3(0, 1, 0), GLAZED
            colour = mix(vec3(self.tiles[0]), vec3(self.tiles[1]), ti.floor(point.xz).sum() % 2)
            if which >= 0:
                marble = self.marbles[which]
                normal, colour, finish = (point - marble.centre).normalized(), marble.colour, marble.finish
            leaving = ray.dot(normal) > 0
            if leaving:
                normal = -normal
            origin, sun_counted = point + 1e-3 * normal, False
            scatter = random_direction(normal, -1.0)
            mirrored = (reflect(ray, normal) + 0.5 * frost * scatter).normalized()
            bent = refract(ray, normal, 1.5 if leaving else 1 / 1.5)  # zero if the ray cannot get out
            shiny = ti.random() < reflectance(-(bent if leaving else ray).dot(normal))
            if finish == METAL:
                ray, tint = mirrored, tint * colour
            elif shiny:
                ray = mirrored
            elif finish == GLASS:
                origin, ray, tint = point - 1e-3 * normal, (bent + 0.2 * frost * scatter).normalized(), tint * colour
            else:
                # A random bounce would seldom find the sun, so look for it directly.
                ray, tint, sun_counted = (normal + 0.999 * scatter).normalized(), tint * colour, True
                brightest = 7.0  # dims the caustics a little, and spares the picture many specks
                to_sun = random_direction(sun, SUN_COSINE)
                if to_sun.dot(normal) > 0 and self.first_hit(origin, to_sun)[0] == FAR:
                    light += tint * vec3(self.sunlight) * to_sun.dot(normal) * 2 * (1 - SUN_COSINE)
        return light

    @ti.kernel
    def expose(self, eye: vec3, sun: vec3, aperture: float, frost: float, earlier: int, samples: int) -> None:
        for pixel in ti.grouped(self.mean):
            ahead = vec3(0, 0.45, 0) - eye  # what lies this far away is in focus
            right = ahead.cross(vec3(0, 1, 0)).normalized()
            up = right.cross(ahead).normalized()
            total = vec3(0.0)
            for _ in range(samples):
                film = (pixel + vec2(ti.random(), ti.random()) - vec2(self.mean.shape) / 2) / self.mean.shape[1]
                target = ahead + 0.58 * ahead.norm() * (film.x * right + film.y * up)
                angle = math.tau * ti.random()
                lens = aperture * ti.sqrt(ti.random()) * (ti.cos(angle) * right + ti.sin(angle) * up)
                total += self.radiance(eye + lens, (target - lens).normalized(), sun, frost)
            mean = (self.mean[pixel] * earlier + total) / (earlier + samples)
            self.mean[pixel] = mean
            self.image[pixel] = (1 - ti.exp(-1.4 * mean)) ** 0.62

    def step(self, samples: int) -> None:
        """Add samples to every pixel, starting afresh if the camera or the scene has changed."""
        self.yaw += 0.02 * self.orbit
        shot = (self.yaw, self.pitch, self.distance, self.aperture, self.sun, self.frost)
        if shot != self.shot:
            self.shot, self.samples = shot, 0
        eye, sun = self.distance * heading(self.yaw, self.pitch) + vec3(0, 0.45, 0), heading(-1.2, self.sun)
        self.expose(eye, sun, self.aperture, self.frost, self.samples, samples)
        self.samples += samples


def heading(yaw: float, pitch: float) -> vec3:
    return vec3(math.sin(yaw) * math.cos(pitch), math.sin(pitch), math.cos(yaw) * math.cos(pitch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="paths to a pixel in each frame")
    samples = parser.parse_args().samples
    if samples is not None and samples < 1:
        parser.error("--samples must be 1 or more")
    ti.init(arch=ti.gpu)
    software = ti.device_info().software
    tracer = PathTracer(arrangement(), (480, 300) if software else (1200, 750))
    window = ti.ui.Window("Path tracer", (1200, 750), vsync=True)
    gui, paused, last = window.get_gui(), False, np.zeros(2)
    while window.running:
        keys = [event.key for event in window.get_events(ti.ui.PRESS)]
        with gui.sub_window("Path tracer", 0.01, 0.01, 0.24):
            gui.text(f"Drag to move the camera\n{tracer.samples} paths to a pixel")
            for name, limits in SLIDERS.items():
                setattr(tracer, name, gui.slider_float(name, getattr(tracer, name), *limits))
            paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
            if gui.button("reset (r)") or "r" in keys:
                tracer.reset()
        cursor = np.array(window.get_cursor_pos())
        if window.is_pressed(ti.ui.LMB) or window.is_pressed(ti.ui.RMB):
            tracer.yaw -= 4 * (cursor[0] - last[0])
            tracer.pitch = min(max(tracer.pitch - 2 * (cursor[1] - last[1]), 0.0), 1.5)
        last = cursor
        if not paused:
            tracer.step(samples or (1 if software else 4))
        window.get_canvas().set_image(tracer.image)
        window.show()


if __name__ == "__main__":
    main()
