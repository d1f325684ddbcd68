"""A wave breaks into a harbour, round a lighthouse or a mesh of your own, and tosses the cargo afloat there.

The water is divergence-free smoothed-particle hydrodynamics (Bender and Koschier, 2015). A step solves for pressure
twice: to stop particles from closing in on one another, and to undo what compression is left. Floating boxes take part
in both solves. Units are SI, with y up, except that `density` is relative to water at rest.
"""

import argparse
import itertools
import math
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import glisk as ti
from glisk.algorithms import HashGrid, Mesh, marching_cubes, read_mesh, write_mesh
from glisk.math import clamp, isnan, mat3, mix, vec3, vec4

SLIDERS = {"viscosity": (0.0, 0.01), "tension": (0.0, 5.0), "inflow": (0.0, 3.0)}
WATER = 1000.0  # kg/m³
COURANT = 0.4  # of a spacing: the furthest that a particle goes in a step
GAP = 0.25  # of a spacing: the nearest that it comes to a solid
MOST_NEIGHBOURS = 80  # water at rest has about 30
MOST_SWEEPS = 100
COHESION = 4  # spacings: how far particles attract. Any less, and a closely packed skin would cancel the tension

Point = Sequence[float]
Array = NDArray[Any]


@ti.func
def weight(q: float) -> float:
    """The density that a neighbour adds at `q` times the reach, which is two spacings: a cubic spline."""
    return 2 / math.pi * ((1 - q) ** 3 - 4 * max(0.5 - q, 0) ** 3)


@ti.func
def steepness(q: float) -> float:
    """How fast `weight` falls."""
    return 6 / math.pi * ((1 - q) ** 2 - 4 * max(0.5 - q, 0) ** 2)


@dataclass
class Box:
    """A floating body as it starts. Its density is relative to water's, and its heading is in radians."""

    centre: Point
    size: Point
    density: float = 0.5
    heading: float = 0.0


@dataclass
class Pipe:
    """A round inlet that points along z."""

    centre: Point
    radius: float


@ti.dataclass
class Body:
    """Masses and impulses are in units of a particle's mass."""

    centre: vec3
    turn: mat3
    half: vec3
    lightness: float  # 1 / mass
    velocity: vec3
    spin: vec3

    @ti.func
    def inertia(self) -> vec3:
        return (self.half.norm_sqr() - self.half**2) / (3 * self.lightness)

    @ti.func
    def spin_from(self, momentum: vec3) -> vec3:
        return self.turn @ (momentum @ self.turn / self.inertia())

    @ti.func
    def nearest(self, point: vec3) -> tuple[float, vec3]:
        """The signed distance from the box, and the way out of it."""
        local = (point - self.centre) @ self.turn
        beyond = abs(local) - self.half
        outward = ti.max(beyond, 0) if beyond.max() > 1e-9 else vec3(beyond == beyond.max())
        outward = outward.normalized()
        return outward.dot(beyond), self.turn @ ti.select(local < 0, -outward, outward)


@ti.data_oriented
class Water:
    """A tank with its corner at the origin, and water in each of `blocks`, which are pairs of corners."""

    _unsaved = ["grid", "wide_grid", "neighbours"]  # by `ti.save`: every step builds them afresh

    def __init__(
        self,
        spacing: float,
        tank: Point,
        blocks: Sequence[tuple[Point, Point]],
        obstacle: Mesh | None = None,
        boxes: Sequence[Box] = (),
        pipe: Pipe | None = None,
        spare: int = 0,
    ) -> None:
        self.gravity = 9.81
        self.viscosity = 1e-4  # kinematic, in m²/s
        self.tension = 0.0  # N/m. Water's 0.072 only shows in drops of a few millimetres
        self.inflow = 1.5  # m/s
        self.tolerance = 5e-4  # of the mean compression
        self.grip = (1.0, 1.0, 1.0)  # for the walls across each axis: 1 holds the water still, and 0 lets it slip
        self.spacing, self.reach = spacing, 2 * spacing
        self.obstacle: Any = obstacle
        self.tank = [round(side / spacing) * spacing for side in tank]

        self.body_count = len(boxes)
        self.bodies, self.launched = (ti.field(Body, max(len(boxes), 1)) for _ in range(2))
        for b, box in enumerate(boxes):
            cos, sin = math.cos(box.heading), math.sin(box.heading)
            turn = mat3([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
            mass = box.density * math.prod(box.size) / spacing**3
            self.launched[b] = Body(vec3(box.centre), turn, vec3(box.size) / 2, 1 / mass, vec3(0), vec3(0))
        self.kicks = ti.Vector.field(7, float, self.bodies.shape)  # impulse, its moment, and a count of contacts
        self.trial_motion = ti.Vector.field(3, float, (*self.bodies.shape, 2))  # velocity and spin

        sites = (np.indices([round(side / spacing) for side in tank]).reshape(3, -1).T + 0.5) * spacing
        wet = np.any([((sites > lower) & (sites < upper)).all(axis=1) for lower, upper in blocks], axis=0)
        seeds, mouth = self.clear_of_solids(sites[wet], 0.49 * spacing), np.zeros((0, 3))
        if not len(seeds):
            raise ValueError("there is no room for any water")
        if pipe is not None:
            across = np.arange(-int(pipe.radius / spacing), int(pipe.radius / spacing) + 1) * spacing
            disc = [(x, y, 0) for x in across for y in across if math.hypot(x, y) <= pipe.radius]
            mouth = self.clear_of_solids(np.add(disc, pipe.centre), spacing)
        self.seed_count, self.layer, self.capacity = len(seeds), len(mouth), len(seeds) + spare
        self.seeds = ti.Vector.field(3, float, len(seeds) + len(mouth))
        self.seeds.from_numpy(np.vstack([seeds, mouth]))
        self.depth = float(np.ptp(seeds[:, 1])) + spacing

        # The first `count` of these are the water. Each step puts them in the grid's order, so only `id` lasts.
        self.position, self.velocity = (ti.Vector.field(3, float, self.capacity) for _ in range(2))
        self.density, self.pressure = (ti.field(float, self.capacity) for _ in range(2))
        self.id = ti.field(ti.i32, self.capacity)

        self.grid = HashGrid((0, 0, 0), self.tank, self.reach, self.capacity)
        self.wide_grid = HashGrid((0, 0, 0), self.tank, COHESION * spacing, self.capacity)
        self.neighbours = ti.field(ti.i32, (MOST_NEIGHBOURS, self.capacity))
        self.crowd, self.sorted_id = (ti.field(ti.i32, self.capacity) for _ in range(2))
        self.effort = ti.field(float, self.capacity)  # the pressure that the solves found / WATER
        self.last_effort = ti.field(float, self.capacity)
        self.bearing = ti.field(float, self.capacity)  # the share of that which reaches the neighbours as stress
        self.before = ti.field(float, self.capacity)  # the load one sweep ago
        self.clearance = ti.field(float, self.capacity)  # from the obstacle
        # What a neighbour needs comes in fours, which take one load.
        self.flow = ti.Vector.field(4, float, self.capacity)  # velocity before a solve
        self.trial = ti.Vector.field(4, float, self.capacity)  # velocity under the pressure so far
        self.load = ti.Vector.field(4, float, self.capacity)  # position, and that pressure * dt / WATER
        self.wall = ti.Vector.field(4, float, self.capacity)  # gradient of all solids' density, and 1 / stiffness
        self.hull = ti.Vector.field(4, float, self.capacity)  # the nearest body's part of that, and its number or -1
        self.drag = ti.Vector.field(2, float, self.capacity)  # friction / viscosity: of fixed solids, and of that body
        self.error = ti.field(float, ())
        self.reset()

    def clear_of_solids(self, points: Array, distance: float) -> Array:
        room = np.zeros(len(points), np.float32)
        if len(points):
            self.measure_room(points.astype(np.float32), room)
        return points[room >= distance]

    @ti.kernel
    def measure_room(self, points: ti.types.NDArray[vec3], room: ti.types.NDArray[float]) -> None:
        for i in points:
            room[i] = self.reach
            if ti.static(self.obstacle is not None):
                room[i] = self.obstacle.signed_distance(points[i], self.reach)
            for b in range(self.body_count):
                room[i] = min(room[i], self.launched[b].nearest(points[i])[0])

    def reset(self) -> None:
        self.count, self.time, self.poured, self.fastest, self.dt = self.seed_count, 0.0, 0.0, 0.0, 0.0
        self.sweeps, self.fewest, self.compression, self.caution = 0, 2.0, 0.0, 1.0
        self.tow = vec4(0)  # where the first body is pulled to, and how hard
        self.sow()

    @ti.kernel
    def sow(self) -> None:
        for i in range(self.seed_count):
            self.place(i, self.seeds[i], vec3(0))
        for b in self.bodies:
            self.bodies[b] = self.launched[b]

    @ti.kernel
    def pour(self, first: int, ahead: float, speed: float) -> None:
        for k in range(self.layer):
            self.place(first + k, self.seeds[self.seed_count + k] + vec3(0, 0, ahead), vec3(0, 0, speed))

    @ti.func
    def place(self, i: int, position: vec3, velocity: vec3) -> None:
        self.position[i], self.velocity[i], self.id[i] = position, velocity, i
        self.density[i], self.pressure[i], self.effort[i] = 1, 0, 0

    @ti.func
    def mirror(self, distance: float, outward: vec3) -> tuple[float, vec4, float]:
        """A solid mirrors the layer of particles that lies against it.

        Returns the room that it leaves; its density's gradient and its bearing, per unit of room; and its friction.
        """
        q = clamp(distance / self.spacing, 0.0, 1.0)
        layer = 0.8 * (1 - q) ** 4 * (1 + 4 * q) - 1.6 * max(0.5 - q, 0) ** 4 * (1 + 8 * q)  # `weight` over a plane
        slope = 8 * math.pi / self.spacing * q * weight(q)
        effect = vec4(-slope * outward, slope * distance) / (1 - layer)
        return 1 - layer, effect, slope / max(distance, GAP * self.spacing)

    @ti.func
    def meet_solids(self, i: int, here: vec3) -> None:
        """Note what the walls, the obstacle and the nearest body do to a particle. Where they meet, rooms multiply."""
        room, effect, drag = 1.0, vec4(0), 0.0
        for axis in ti.static(range(3)):
            inward = ti.select(here[axis] < self.tank[axis] / 2, 1, -1) * ti.Vector.unit(3, axis, float)
            left, more, friction = self.mirror(min(here[axis], self.tank[axis] - here[axis]), inward)
            room, effect, drag = room * left, effect + more, drag + self.grip[axis] * friction
        if ti.static(self.obstacle is not None):
            hit = self.obstacle.closest_point(here, self.spacing)
            left, more, friction = self.mirror(hit.distance, (here - hit.position).normalized(1e-20))
            room, effect, drag = room * left, effect + more, drag + friction
            self.clearance[i] = hit.distance
        nearest, least, outward = -1, self.spacing, vec3(0)
        for b in range(self.body_count):
            distance, away = self.bodies[b].nearest(here)
            if distance < least:
                nearest, least, outward = b, distance, away
        left, more, friction = self.mirror(least, outward)
        self.density[i], self.wall[i] = 1 - room * left, room * left * (effect + more)
        self.hull[i], self.drag[i] = vec4(room * left * more.xyz, nearest), (drag, friction)

    @ti.func
    def slope(self, apart: vec3) -> vec3:
        """The gradient of the density that a neighbour adds, if it is `apart` behind."""
        nearness = ti.rsqrt(apart.norm_sqr() + 1e-8 * self.reach**2)
        return steepness(apart.norm_sqr() * nearness * (1 / self.reach)) * nearness * (-1 / self.reach) * apart

    @ti.func
    def around(self, i: int) -> Iterator[int]:
        for k in range(self.crowd[i]):
            yield self.neighbours[k, i]

    @ti.kernel
    def survey(self, count: int) -> None:
        """Put the particles in the grid's order, and find their neighbours and densities."""
        for i in range(count):
            self.meet_solids(i, self.grid.point(i))
        for i in range(count):
            here, old, crowd = self.grid.point(i), self.grid.order[i], 0
            for j in self.grid.sorted_neighbors(here):
                if j != i:
                    self.neighbours[crowd, i] = j
                    crowd += 1
            self.crowd[i], self.sorted_id[i], self.last_effort[i] = crowd, self.id[old], self.effort[old]
            self.flow[i] = self.trial[i] = vec4(self.velocity[old], 0)
            self.load[i], self.before[i], self.pressure[i] = vec4(here, 0), 0, 0
        for b in range(self.body_count):
            self.try_kicks(b)
        for i in range(count):
            here, hull, wall = self.grid.point(i), self.hull[i], self.wall[i]
            density, gradient, bearing, stiffness = self.density[i] + weight(0.0), wall.xyz, wall.w, 0.0
            for j in self.around(i):
                apart = here - self.grid.point(j)
                slope = self.slope(apart)
                density += weight(apart.norm() * (1 / self.reach))
                gradient, bearing, stiffness = (
                    gradient + slope,
                    bearing - slope.dot(apart),
                    stiffness + slope.dot(slope),
                )
            if hull.w >= 0:  # a body gives way to all the particles on one of its faces at once
                half = self.bodies[int(hull.w)].half
                face = 4 * half.x * half.y * half.z / half.min() / self.spacing**2
                stiffness += face * self.bodies[int(hull.w)].lightness * hull.xyz.norm_sqr()
            self.density[i], self.bearing[i] = density, bearing / 3
            self.wall[i].w = 1 / max(stiffness + gradient.norm_sqr(), 0.1 / self.spacing**2)

    @ti.func
    def kick(self, b: int, point: vec3, impulse: vec3, contacts: int = 0) -> None:
        self.kicks[b] += ti.Vector([*impulse, *(point - self.bodies[b].centre).cross(impulse), contacts])

    @ti.func
    def try_kicks(self, b: int) -> None:
        """Find how a body would move after the impulses that it has been given, and forget them."""
        body, kicks = self.bodies[b], self.kicks[b] / max(self.kicks[b][6], 1)
        self.trial_motion[b, 0] = body.velocity + body.lightness * kicks[:3]
        self.trial_motion[b, 1] = body.spin + body.spin_from(kicks[3:6])
        self.kicks[b] = 0

    @ti.func
    def accept_kicks(self, b: int) -> None:
        self.bodies[b].velocity, self.bodies[b].spin = self.trial_motion[b, 0], self.trial_motion[b, 1]

    @ti.func
    def trial_velocity_at(self, b: int, point: vec3) -> vec3:
        return self.trial_motion[b, 0] + self.trial_motion[b, 1].cross(point - self.bodies[b].centre)

    @ti.func
    def push(self, count: int) -> None:
        """Find the velocities that the pressure so far would give."""
        for i in range(count):
            own, hull = self.load[i], self.hull[i]
            velocity = self.flow[i].xyz - own.w * self.wall[i].xyz
            for j in self.around(i):
                other = self.load[j]
                velocity -= (own.w + other.w) * self.slope(own.xyz - other.xyz)
            self.trial[i] = vec4(velocity, 0)
            if hull.w >= 0:
                self.kick(int(hull.w), own.xyz, own.w * hull.xyz)
        for b in range(self.body_count):
            self.try_kicks(b)

    @ti.kernel
    def sweep(self, count: int, dt: float, number: int, restore: bool) -> None:
        """One Jacobi sweep, with momentum. `error` is the mean error in density that a step would have had."""
        self.error[None] = 0
        for i in range(count):
            own, hull, wall, velocity = self.load[i], self.hull[i], self.wall[i], self.trial[i].xyz
            closing = velocity.dot(wall.xyz)
            for j in self.around(i):
                closing += (velocity - self.trial[j].xyz).dot(self.slope(own.xyz - self.grid.point(j)))
            if hull.w >= 0:
                closing -= self.trial_velocity_at(int(hull.w), own.xyz).dot(hull.xyz)
            # Spray may close in freely until it is nearly as dense as water.
            closing += (min(self.density[i] - 1, 0.05) if restore else min(self.density[i] - 0.9, 0)) / dt
            momentum = min(number / (number + 3), 0.9) * (own.w - self.before[i])
            self.load[i] = vec4(own.xyz, max(own.w + 0.7 * wall.w * closing + momentum, 0))  # water does not pull
            self.before[i] = own.w
            self.error[None] += abs(max(closing, -own.w / wall.w)) * (dt / count)
        self.push(count)

    def solve(self, count: int, dt: float, restore: bool, tolerance: float, fewest: int) -> tuple[int, float]:
        """Find the pressure that stops compression, or will `restore` the density. Returns the sweeps and error."""
        for number in range(fewest):  # these are usually enough, and nothing waits for them
            self.sweep(count, dt, number, restore)
        sweeps, error = fewest, self.error[None]
        while error > tolerance and sweeps < MOST_SWEEPS:
            self.sweep(count, dt, sweeps, restore)
            sweeps, error = sweeps + 1, self.error[None]
        return sweeps, error

    @ti.kernel
    def cohere(self, count: int, dt: float, tension: float) -> None:
        """Particles attract as molecules do, so that each square metre of surface costs `tension` (Rayleigh, 1890)."""
        strength = 1344 / math.pi * tension / (WATER * self.spacing**2 * COHESION**5)
        for i in range(count):
            here, pull, suction = self.grid.point(i), vec3(0), 0.0
            for j in self.wide_grid.sorted_neighbors(here):
                towards = (self.wide_grid.point(j) - here) * (1 / self.wide_grid.radius)
                force = strength * (1 - towards.norm()) ** 2 * towards
                pull, suction = pull + force, suction + force.dot(towards)
            self.trial[i] += vec4(dt * pull, 0)
            self.pressure[i] = -WATER * self.wide_grid.radius / 6 * suction

    @ti.kernel
    def accelerate(self, count: int, dt: float, gravity: float, viscosity: float, tow: vec4) -> None:
        """Add gravity and viscosity, and start the second solve from half of the last step's pressure."""
        for i in range(count):
            here, velocity, b = self.grid.point(i), self.trial[i].xyz, int(self.hull[i].w)
            force = vec3(0, -gravity, 0) - viscosity * self.drag[i].x * velocity
            for j in self.around(i):
                # This weight's second moment is 1.17, within 2%, for particles in rows, in layers or in disorder.
                nearness = (1 - (here - self.grid.point(j)).norm_sqr() * (1 / self.reach**2)) ** 4
                force += 2 / 1.17 * viscosity / self.spacing**2 * nearness * (self.trial[j].xyz - velocity)
            if b >= 0:
                friction = viscosity * self.drag[i].y * (velocity - self.trial_velocity_at(b, here))
                force -= friction
                self.kick(b, here, dt * friction)
            self.flow[i] = vec4(velocity + dt * force, 0)
            self.effort[i] = self.load[i].w / dt
            self.load[i].w = self.before[i] = 0.5 * self.last_effort[i] * dt
        for b in range(self.body_count):
            self.accept_kicks(b)
            self.bodies[b].velocity.y -= dt * gravity
            if b == 0:
                pull = 6 * tow.w * (clamp(4 * (tow.xyz - self.bodies[b].centre), -1, 1) - self.bodies[b].velocity)
                self.bodies[b].velocity += dt * vec3(pull.x, 0, pull.z)
            self.try_kicks(b)
            self.accept_kicks(b)
        self.push(count)

    @ti.func
    def bump(self, b: int, other: int, point: vec3, distance: float, outward: vec3, dt: float) -> None:
        """Stop a point of a body from going further into a solid, or into the body `other`, and ease it out."""
        if distance < GAP * self.spacing:
            body, speed = self.bodies[b], self.trial_velocity_at(b, point).dot(outward)
            arm = (point - body.centre).cross(outward)
            lightness = body.lightness + arm.dot(body.spin_from(arm))
            if other >= 0:
                arm = (point - self.bodies[other].centre).cross(outward)
                lightness += self.bodies[other].lightness + arm.dot(self.bodies[other].spin_from(arm))
                speed -= self.trial_velocity_at(other, point).dot(outward)
            change = 0.2 * min(GAP * self.spacing - distance, self.spacing) / dt - speed
            if change > 0:
                self.kick(b, point, change / lightness * outward, 1)
                if other >= 0:
                    self.kick(other, point, -change / lightness * outward, 1)

    @ti.kernel
    def move_bodies(self, dt: float) -> None:
        """Try a lattice of points on each body against every solid, take the mean of their impulses, and move it."""
        for b, x, y, z in ti.ndrange(self.body_count, 7, 7, 7):
            local = vec3(x, y, z) / 3 - 1
            if abs(local).max() > 0.9:
                point = self.bodies[b].centre + self.bodies[b].turn @ (local * self.bodies[b].half)
                for axis in range(3):
                    far = ti.Vector(self.tank)[axis] - point[axis]
                    inward = ti.select(point[axis] < far, 1, -1) * vec3(axis == 0, axis == 1, axis == 2)
                    self.bump(b, -1, point, min(point[axis], far), inward, dt)
                if ti.static(self.obstacle is not None):
                    hit = self.obstacle.closest_point(point, self.reach)
                    if hit.face >= 0:
                        side = -1 if self.obstacle.contains(point) else 1
                        outward = side * (point - hit.position).normalized(1e-20)
                        self.bump(b, -1, point, side * hit.distance, outward, dt)
                for other in range(self.body_count):
                    if other != b:
                        distance, outward = self.bodies[other].nearest(point)
                        self.bump(b, other, point, distance, outward, dt)
        for b in range(self.body_count):
            self.accept_kicks(b)
            self.try_kicks(b)
            self.accept_kicks(b)
            body = self.bodies[b]
            x, y = (body.turn[:, k] + dt * body.spin.cross(body.turn[:, k]) for k in ti.static(range(2)))
            z = x.cross(y).normalized()
            momentum = body.turn @ (body.inertia() * (body.spin @ body.turn))
            body.centre += dt * body.velocity
            body.turn = ti.Matrix.cols([x.normalized(), z.cross(x.normalized()), z])
            body.spin = body.spin_from(momentum)
            self.bodies[b] = body

    @ti.func
    def in_tank(self, point: vec3) -> vec3:
        return clamp(point, GAP * self.spacing, ti.Vector(self.tank) - GAP * self.spacing)

    @ti.func
    def past_obstacle(self, here: vec3, goal: vec3) -> vec3:
        """As near to `goal` as a particle can get. It stays a gap off the mesh and moves under two, so cannot cross."""
        gap, there = GAP * self.spacing, here
        goal = here + (goal - here) * min(1.8 * gap / (goal - here).norm(1e-20), 1)
        for _ in range(3):
            hit = self.obstacle.closest_point(goal, gap)
            if hit.face < 0:
                there = goal if (goal - here).norm() < 1.99 * gap else here
                break
            outward = (here - hit.position).normalized(1e-20)
            goal = self.in_tank(goal + (1.05 * gap - (goal - hit.position).dot(outward)) * outward)
        return there

    @ti.kernel
    def move(self, count: int, dt: float) -> tuple[float, float]:
        """Move the particles. Returns the greatest speed, and the mean compression at the start of the step."""
        fastest, compression = 0.0, 0.0
        for i in range(count):
            here, velocity = self.grid.point(i), self.trial[i].xyz
            goal = there = here + dt * velocity
            # Pressure keeps the water off the solids, but spray has none.
            if self.hull[i].w >= 0:
                distance, outward = self.bodies[int(self.hull[i].w)].nearest(there)
                there += clamp(GAP * self.spacing - distance, 0, GAP * self.spacing) * outward
            there = self.in_tank(there)
            if ti.static(self.obstacle is not None):
                if self.clearance[i] < (there - here).norm() + GAP * self.spacing:
                    there = self.past_obstacle(here, there)
            if (there != goal).any():
                velocity = (there - here) / dt
            self.position[i], self.velocity[i], self.id[i] = there, velocity, self.sorted_id[i]
            self.effort[i] += self.load[i].w / dt
            self.pressure[i] += WATER * self.effort[i] * self.bearing[i]
            assert not isnan(self.trial[i].sum()), "a particle has become NaN: --check-nan finds where"
            ti.atomic_max(fastest, velocity.norm())
            compression += max(self.density[i] - 1, 0)
        for b in range(self.body_count):
            body = self.bodies[b]
            ti.atomic_max(fastest, body.velocity.norm() + body.spin.norm() * body.half.norm())
        return fastest, compression / count

    def step(self) -> None:
        """Advance by as long a step as the water's speed, its depth, viscosity and tension allow."""
        speed = max(self.fastest, math.sqrt(2 * self.gravity * self.depth), self.inflow if self.layer else 0, 0.01)
        speed = max(speed, 4 * self.viscosity / self.spacing, 4 * math.sqrt(self.tension / (WATER * self.spacing)))
        # A solve only foresees straight paths. If curving ones compress the water as well, take shorter steps.
        self.caution = min(max(self.caution * (1.1 if self.compression > 1.4 * self.tolerance else 0.98), 1), 4)
        self.dt = dt = COURANT * self.spacing / (speed * self.caution)
        self.grid.build(self.position, self.count)
        self.survey(self.count)
        first, _ = self.solve(self.count, dt, False, self.tolerance, 2)
        if self.tension > 0:
            self.wide_grid.build(self.position, self.count)
            self.cohere(self.count, dt, self.tension)
        self.accelerate(self.count, dt, self.gravity, self.viscosity, self.tow)
        second, error = self.solve(self.count, dt, True, self.tolerance, math.ceil(self.fewest))
        # The water is as stiff as its sweeps are many, and would bounce if their number jumped about.
        self.fewest = max(self.fewest + (1 if second > self.fewest + 1 else -0.1 * (error < 0.7 * self.tolerance)), 2)
        if self.body_count:
            self.move_bodies(dt)
        self.fastest, self.compression = self.move(self.count, dt)
        self.sweeps, self.time, self.poured = first + second, self.time + dt, self.poured + self.inflow * dt
        if self.poured >= self.spacing:
            self.poured -= self.spacing
            if self.layer and self.count + self.layer <= self.capacity:
                self.pour(self.count, self.poured, self.inflow)
                self.count += self.layer

    @ti.kernel
    def sample(self, dryness: ti.types.NDArray[float], pitch: float) -> None:
        for cell in ti.grouped(dryness):
            here, density = (cell - 2) * pitch, 0.0
            for j in self.grid.sorted_neighbors(here):
                density += weight((here - self.grid.point(j)).norm() / self.reach)
            dryness[cell] = 1 - density

    def surface(self) -> tuple[Array, Array]:
        """The vertices and triangles of a closed surface round the water: where its density has fallen to half."""
        pitch = self.spacing / 2
        dryness = ti.ndarray(float, [round(side / pitch) + 5 for side in self.tank])
        self.grid.build(self.position, self.count)
        self.sample(dryness, pitch)
        return marching_cubes(dryness, 0.5, [-2 * pitch] * 3, pitch)


TANK = (2.4, 1.2, 1.4)
BLOCKS = [((0.0, 0.0, 0.0), (2.4, 0.2, 1.4)), ((0.0, 0.0, 0.0), (0.5, 0.7, 1.4))]  # the harbour, and the wave
BOXES = [
    Box((1.85, 0.22, 0.95), (0.46, 0.13, 0.24), 0.4, 0.35),
    Box((1.65, 0.23, 0.35), (0.17, 0.15, 0.17), 0.35, 0.5),
    Box((0.85, 0.23, 1.15), (0.17, 0.15, 0.17), 0.35, -0.3),
]
PIPE = Pipe((2.05, 0.5, 0.07), 0.065)
STONE, PALE, RED, DARK = (0.6, 0.57, 0.52), (0.96, 0.94, 0.88), (0.82, 0.16, 0.13), (0.17, 0.19, 0.23)
AMBER, WOOD, TEAL = (1.0, 0.78, 0.25), (0.8, 0.55, 0.27), (0.2, 0.5, 0.55)


def turned(foot: Point, rings: Sequence[tuple[float, float, Point]], sides: int = 4, wide: Point = (1, 1)) -> Array:
    """Triangles' corners, each with its colour, of a solid that has a (radius, height, colour above) at each ring."""
    angles = (np.arange(sides + 1) + 0.5) * 2 * np.pi / sides
    around = np.column_stack([wide[0] * np.cos(angles), 0 * angles, wide[1] * np.sin(angles)]) / np.cos(np.pi / sides)
    rows = []
    for (r0, y0, colour), (r1, y1, _) in itertools.pairwise([(0, *rings[0][1:]), *rings, (0, *rings[-1][1:])]):
        low, high = r0 * around + (0, y0, 0) + foot, r1 * around + (0, y1, 0) + foot
        corners = np.stack([low[:-1], high[:-1], high[1:], low[:-1], high[1:], low[1:]], axis=1).reshape(-1, 3)
        rows.append(np.hstack([corners, np.tile(colour, (len(corners), 1))]))
    return np.vstack(rows)


def lighthouse() -> Array:
    stripes = [(0.095 - 0.007 * k, 0.38 + 0.09 * k, (PALE, RED)[k % 2]) for k in range(5)]
    lantern = [(0.06, 0.83, DARK), (0.09, 0.85, DARK), (0.09, 0.87, DARK), (0.048, 0.87, AMBER), (0.048, 0.95, RED)]
    rings = [(0.2, 0, STONE), (0.16, 0.38, STONE), *stripes, *lantern, (0.07, 0.95, RED), (0.004, 1.03, RED)]
    mole = turned((1.25, 0, 0.3), [(1, 0, STONE), (1, 0.33, STONE)], wide=(0.08, 0.4))
    return np.vstack([turned((1.25, 0, 0.7), rings, 32), mole])


def quay() -> Array:
    """What stands behind the tank, and is only drawn."""
    parts = [turned((1.2, 0, -0.23), [(1, 0, STONE), (1, 0.6, PALE), (1, 0.63, STONE)], wide=(1.26, 0.23))]
    for k, colour in enumerate([RED, AMBER, PALE, TEAL, WOOD, RED, PALE, AMBER]):
        x, eaves = 0.15 + 0.3 * k, 0.86 + 0.05 * (k * 2 % 3)
        house = [(0.135, 0.63, colour), (0.135, eaves, DARK), (0.15, eaves, DARK), (0.02, eaves + 0.13, DARK)]
        parts.append(turned((x, 0, -0.3), house))
        for across, up in itertools.product((-0.06, 0.06), (0.68, eaves - 0.09)):
            parts.append(turned((x + across, up, -0.18), [(0.022, 0, DARK), (0.022, 0.06, DARK)]))
    pipe = turned((0, 0, 0), [(1.2 * PIPE.radius, -0.1, DARK), (1.2 * PIPE.radius, 0.03, DARK)], 24)
    pipe[:, :3] = pipe[:, [0, 2, 1]] * (-1, 1, 1) + PIPE.centre
    return np.vstack([*parts, pipe])


def cargo(barge: bool) -> Array:
    """How a body is drawn, in units of half its size."""
    if not barge:
        return turned(
            (0, 0, 0), [(1, y, (WOOD, (0.5, 0.3, 0.14))[k % 2]) for k, y in enumerate((-1, -0.7, -0.5, 0.5, 0.7, 1))]
        )
    hull = turned((0, 0, 0), [(1, -1, RED), (1, 0.55, PALE), (1, 1, WOOD)])
    cabin = turned((0.5, 1, 0), [(1, 0, PALE), (1, 0.7, DARK), (1, 1.1, PALE), (1.15, 1.3, PALE)], wide=(0.28, 0.6))
    funnel = turned((0.6, 2.3, 0), [(1, 0, AMBER), (1, 0.5, DARK), (1, 0.7, DARK)], 12, (0.08, 0.16))
    return np.vstack([hull, cabin, funnel, turned((-0.35, 1, 0), [(1, 0, TEAL), (1, 0.7, TEAL)], wide=(0.45, 0.65))])


def read_obstacle(path: str) -> tuple[Array, Array]:
    """A mesh stays where it is if that is in the tank. Otherwise it is scaled to stand where the lighthouse would."""
    vertices, faces = read_mesh(path)
    lower, upper = vertices.min(axis=0), vertices.max(axis=0)
    if (lower < -1e-3).any() or (upper > np.add(TANK, 1e-3)).any():
        scale = 1 / max(((upper - lower) / (0.8, 0.9, 0.8)).max(), 1e-30)
        vertices = (vertices - (lower + (upper - lower) * (0.5, 0, 0.5))) * scale + (1.1, 0, 0.7)
        print(f"{path} does not lie in the tank, so it is moved there, at {scale:.3g} times its size")
    return vertices, faces


def harbour(particles: int, shape: tuple[Array, Array] | None = None) -> Water:
    """The scene, with about that many particles at first, and room for half as many again to flow in."""
    obstacle, boxes = Mesh(*shape or (lighthouse()[:, :3], np.arange(len(lighthouse())))), BOXES
    if shape is not None:  # leave out what would start too close to it
        lower, upper = shape[0].min(axis=0), shape[0].max(axis=0)
        boxes = [
            box for box in BOXES if math.dist(box.centre, np.clip(box.centre, lower, upper)) > math.hypot(*box.size) / 2
        ]
    return Water((0.965 / particles) ** (1 / 3), TANK, BLOCKS, obstacle, boxes, PIPE, particles // 2)


def upload(rows: Array) -> list[Any]:
    """The positions and the colours, on the device."""
    arrays = [ti.Vector.ndarray(3, float, len(rows)) for _ in range(2)]
    for array, columns in zip(arrays, np.hsplit(rows, 2), strict=True):
        array.from_numpy(columns)
    return arrays


@ti.data_oriented
class View:
    """The window, and what the mouse does in it."""

    def __init__(
        self, water: Water, size: tuple[int, int], shape: tuple[Array, Array] | None, by_pressure: bool
    ) -> None:
        self.water, self.by_pressure = water, by_pressure
        self.window, self.camera = ti.ui.Window("Harbour", size, vsync=True), ti.ui.Camera()
        self.camera.position(2.3, 1.6, 3.85)
        self.camera.lookat(1.17, 0.34, 0.6)
        self.camera.fov(33)
        solid = lighthouse() if shape is None else np.insert(shape[0][shape[1].ravel()], [3, 3, 3], PALE, axis=1)
        self.scenery = upload(np.vstack([solid, quay()]))
        self.cargo = [upload(cargo(barge=b == 0)) for b in range(water.body_count)]
        self.place, self.colour = (ti.Vector.field(3, float, water.capacity) for _ in range(2))
        self.poses = ti.Matrix.field(4, 4, float, water.bodies.shape)

    @ti.kernel
    def paint(self, count: int) -> None:
        for i in self.place:
            self.place[i] = (
                self.water.position[i] if i < count else vec3(0, -1e4, 0)
            )  # what has yet to flow in is hidden
            level = 3 * self.water.pressure[i] / (WATER * 9.81 * 0.5)
            colour = mix(vec3(0.1, 0.25, 0.75), vec3(0.15, 0.8, 0.85), clamp(level, 0, 1))
            colour = mix(colour, vec3(1.0, 0.9, 0.3), clamp(level - 1, 0, 1))
            self.colour[i] = mix(colour, vec3(0.9, 0.15, 0.1), clamp(level - 2, 0, 1))
        for b in self.poses:
            body, pose = self.water.bodies[b], ti.Matrix.identity(float, 4)
            pose[:3, :3], pose[:3, 3] = body.turn * vec3(1).outer_product(body.half), body.centre
            self.poses[b] = pose

    def show(self) -> None:
        water, canvas, scene = self.water, self.window.get_canvas(), self.window.get_scene()
        water.tow = vec4(0)
        if self.window.is_pressed(ti.ui.LMB):
            eye, ray = self.camera.ray(self.window)
            hand = np.clip(eye + ray * (eye[1] - 0.3) / max(-ray[1], 1e-3), 0, TANK)
            water.tow = vec4(hand[0], 0, hand[2], 1)
        self.paint(water.count)
        self.camera.orbit(self.window)
        scene.set_camera(self.camera)
        scene.floor(color=(0.72, 0.66, 0.54))
        scene.mesh(self.scenery[0], per_vertex_color=self.scenery[1], two_sided=True)
        for b, (corners, colours) in enumerate(self.cargo):
            scene.mesh_instance(
                corners, per_vertex_color=colours, transforms=self.poses, instance_offset=b, instance_count=1
            )
        if self.by_pressure:
            scene.particles(self.place, 0.55 * water.spacing, per_vertex_color=self.colour)
        else:
            scene.liquid(self.place, 0.8 * water.spacing, (0.05, 0.45, 0.65))
        canvas.set_background_color((0.95, 0.82, 0.68), top=(0.4, 0.6, 0.85))
        canvas.scene(scene)
        self.window.show()


def write_particles(water: Water, series: ti.tools.VTKSeries, clock: float) -> None:
    data = {name: getattr(water, name).to_numpy()[: water.count] for name in ("id", "velocity", "density", "pressure")}
    series.write_particles(clock, water.position.to_numpy()[: water.count], **data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, metavar="N", help="by default, a number that suits the device")
    parser.add_argument("--obstacle", metavar="FILE", help="an OBJ, STL or PLY mesh, in place of the lighthouse")
    parser.add_argument("--pressure", action="store_true", help="draw the particles, coloured by pressure")
    parser.add_argument("--surface", metavar="FILE", help="save the water's last surface, or with a%%04d.ply every one")
    parser.add_argument("--vtk", metavar="DIR", help="write each frame's particles for ParaView")
    options = parser.parse_args()
    if options.particles is not None and not 500 <= options.particles <= 4_000_000:
        parser.error("--particles must be from 500 to 4,000,000")
    ti.init(arch=ti.gpu)
    software = ti.device_info().software
    numbered = options.surface if re.fullmatch(r"[^%]*%\d*d[^%]*", options.surface or "") else None
    try:
        shape = read_obstacle(options.obstacle) if options.obstacle is not None else None
        water = harbour(options.particles or (2500 if software else 100_000), shape)
        if options.surface is not None:  # find out now if it cannot be written
            write_mesh(numbered % 0 if numbered else options.surface, *water.surface())
    except (OSError, ValueError, ImportError) as error:
        parser.error(str(error))
    view = View(water, (640, 400) if software else (1280, 800), shape, options.pressure)
    series = ti.tools.VTKSeries(options.vtk, "harbour") if options.vtk else None

    gui, paused, steps, frames, clock, start = view.window.get_gui(), False, 0, 0, 0.0, time.perf_counter()
    try:
        while view.window.running:
            keys = [event.key for event in view.window.get_events(ti.ui.PRESS)]
            with gui.sub_window("Harbour", 0.01, 0.01, 0.32, 0):
                gui.text("Left button tows the barge\nRight button turns the view")
                for name, limits in SLIDERS.items():
                    setattr(water, name, gui.slider_float(name, getattr(water, name), *limits))
                view.by_pressure = gui.checkbox("colour by pressure", view.by_pressure)
                paused = gui.checkbox("pause (space)", paused) != (ti.ui.SPACE in keys)
                if gui.button("reset (r)") or "r" in keys:
                    water.reset()
            if not paused:
                until = water.time + 1 / 60
                while water.time < until:
                    water.step()
                    steps, clock = steps + 1, clock + water.dt
                frames += 1
                if series:
                    write_particles(water, series, clock)
                if numbered:
                    write_mesh(numbered % frames, *water.surface())
            view.show()
        seconds = time.perf_counter() - start
    finally:
        if options.surface and not numbered:
            write_mesh(options.surface, *water.surface())
    if series:
        series.close()
    print(
        f"{water.count} particles, {steps / seconds:.0f} steps a second, {frames / seconds:.1f} frames a second, "
        f"{clock / seconds:.2f} simulated seconds a second"
    )


if __name__ == "__main__":
    main()
