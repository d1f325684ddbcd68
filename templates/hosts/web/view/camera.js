// The camera of a 3-D scene, which moves as ti.ui.Camera does.
import { cross, dot, minus, norm, normalised, plus, times } from "./vectors.js";

const STEEPEST = (0.99 * Math.PI) / 2;
const ZOOM_PER_NOTCH = 0.9;
const LONGEST_STEP = 0.25; // seconds; a pause must not throw the camera
const FIRST_POSE = { position: [0, 0, 0], lookat: [0, 0, 1], up: [0, 1, 0], fov: 45, near: 0.1, far: 1000 };

export class Camera {
  #cursor = null;
  #wheel = null;
  #time = null;

  constructor(pose) {
    // As in the manifest's `window.camera`. It is replaced and never changed, so a scene can keep it.
    this.pose = { ...FIRST_POSE, ...pose };
  }

  change(parts) {
    this.pose = { ...this.pose, ...parts };
  }

  /** W, A, S, D, E and Q move, and the mouse turns. */
  fly(input, { movement_speed = 1, yaw_speed = 2, pitch_speed = 2, hold_key }) {
    const now = performance.now() / 1000, seconds = Math.min(now - (this.#time ?? now), LONGEST_STEP);
    this.#time = now;
    const { position, lookat, up } = this.pose, [right, , back] = axesOfView(this.pose);
    const along = (way, ahead, behind) =>
      times(way, (input.isPressed(ahead) - input.isPressed(behind)) * movement_speed * 60 * seconds);
    const step = [along(back, "s", "w"), along(right, "d", "a"), along(normalised(up), "e", "q")].reduce(plus);
    const [across, upwards] = this.#drag(input, hold_key);
    if (!(norm(step) || across || upwards)) return;
    const eye = plus(position, step), sight = turn(minus(lookat, position), up, -across * yaw_speed, upwards * pitch_speed);
    this.change({ position: eye, lookat: plus(eye, sight) });
  }

  /** Dragging circles the point looked at, and the wheel zooms. */
  orbit(input, { hold_key = "RMB" }) {
    const notches = input.wheel - (this.#wheel ?? input.wheel), [across, upwards] = this.#drag(input, hold_key);
    this.#wheel = input.wheel;
    if (!(notches || across || upwards)) return;
    const { position, lookat, up } = this.pose, arm = turn(minus(position, lookat), up, -across * 5, -upwards * 3);
    this.change({ position: plus(lookat, times(arm, ZOOM_PER_NOTCH ** notches)) });
  }

  /** The line of sight through a place in the picture. */
  ray([x, y], aspect) {
    const { position, fov, near, orthogonal } = this.pose, [right, up, back] = axesOfView(this.pose);
    const inWorld = (a, b, ahead) => [times(right, a), times(up, b), times(back, -ahead)].reduce(plus);
    if (orthogonal) {
      const [left, rightEdge, top, bottom] = orthogonal;
      const offset = inWorld(left + x * (rightEdge - left), top + y * (bottom - top), near);
      return { origin: plus(position, offset), direction: times(back, -1) };
    }
    const reach = Math.tan((fov * Math.PI) / 360);
    return { origin: position, direction: normalised(inWorld((2 * x - 1) * reach * aspect, (2 * y - 1) * reach, 1)) };
  }

  #drag(input, key) {
    const last = this.#cursor;
    this.#cursor = key === undefined || input.isPressed(key) ? input.cursor : null;
    return last && this.#cursor ? minus(this.#cursor, last) : [0, 0];
  }
}

export function toCamera(pose, point) {
  return axesOfView(pose).map((axis) => dot(axis, minus(point, pose.position)));
}

/** Column by column. */
export function viewMatrix(pose) {
  const axes = axesOfView(pose);
  return [...[0, 1, 2].flatMap((i) => [...axes.map((axis) => axis[i]), 0]), ...toCamera(pose, [0, 0, 0]), 1];
}

/** Column by column, to a depth of -1 at the near plane and 1 at the far one. */
export function projectionMatrix({ fov, near, far, orthogonal }, aspect) {
  const depth = far - near;
  if (!orthogonal) {
    const focal = 1 / Math.tan((fov * Math.PI) / 360);
    return [focal / aspect, 0, 0, 0, 0, focal, 0, 0, 0, 0, -(far + near) / depth, -1, 0, 0, (-2 * far * near) / depth, 0];
  }
  const [left, right, top, bottom] = orthogonal, width = right - left, height = bottom - top;
  const shift = [-(right + left) / width, -(bottom + top) / height, -(far + near) / depth];
  return [2 / width, 0, 0, 0, 0, 2 / height, 0, 0, 0, 0, -2 / depth, 0, ...shift, 1];
}

/** Right, up and back. */
function axesOfView({ position, lookat, up }) {
  const back = minus(position, lookat);
  if (!(norm(back) > 0)) throw new Error(`the camera looks at its own position, ${position.join(", ")}`);
  const right = horizontal(up, back);
  return [right, cross(normalised(back), right), normalised(back)];
}

/** A unit vector square to both; when they are parallel, any of the many. */
function horizontal(up, direction) {
  const across = cross(up, direction);
  if (norm(across) > 1e-9 * norm(up) * norm(direction)) return normalised(across);
  const sizes = direction.map(Math.abs), least = sizes.indexOf(Math.min(...sizes));
  return normalised(cross([0, 1, 2].map((axis) => +(axis === least)), direction));
}

/** Swings a vector about `upward` and then raises it, stopping short of the poles. */
function turn(vector, upward, yaw, pitch) {
  const up = normalised(upward), side = horizontal(up, vector), ahead = cross(side, up);
  const elevation = Math.min(Math.max(Math.atan2(dot(vector, up), dot(vector, ahead)) + pitch, -STEEPEST), STEEPEST);
  const level = plus(times(ahead, Math.cos(yaw)), times(side, Math.sin(yaw)));
  return times(plus(times(level, Math.cos(elevation)), times(up, Math.sin(elevation))), norm(vector));
}
