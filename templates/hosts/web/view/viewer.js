// A canvas that stands in for the program's window: it takes the views, keeps the camera, and sets the inputs.
import { Camera } from "./camera.js";
import { Input } from "./input.js";
import { Painter } from "./painter.js";
import { Picture } from "./picture.js";
import { Renderer, Target } from "./renderer.js";
import { Sources, vector } from "./sources.js";
import { Stage } from "./stage.js";

const BLACK = [0, 0, 0];

export class Viewer {
  #listening = new AbortController();
  #isSeen = true;
  #declared;
  #shown;
  // What lasts from one picture to the next.
  #camera;
  #scenePose;
  #ambient;
  #background;
  // Moves the camera as the program last asked.
  #steer;

  static async create(canvas, commands, manifest) {
    return new Viewer(canvas, commands, manifest, await Sources.create(commands));
  }

  constructor(canvas, commands, manifest, sources) {
    Object.assign(this, { canvas, commands, manifest, sources });
    this.window = { size: [512, 512], background: [BLACK, BLACK], ...manifest.window };
    const heldKeys = Object.values(manifest.inputs ?? {}).map(({ key }) => key);
    this.input = new Input(canvas, [...(manifest.keys ?? []), ...heldKeys], this.#listening.signal);
    const renderer = new Renderer(commands);
    this.painter = new Painter(renderer, this.window.style === "GUI");
    this.stage = new Stage(renderer);
    // More pixels on a dense screen must not make the canvas larger.
    if (devicePixelRatio !== 1) canvas.style.width ||= `${this.window.size[0]}px`;
    this.context = canvas.getContext("webgpu");
    if (!this.context) throw new Error("WebGPU cannot draw on this canvas, which has a context of another kind.");
    this.context.configure({ device: commands.device, format: navigator.gpu.getPreferredCanvasFormat() });
  }

  /** The lines of text that the program put in its panel. */
  get panelLines() {
    return this.#shown.panelLines;
  }

  reset() {
    this.#camera = new Camera(this.window.camera);
    this.#scenePose = this.#ambient = this.#steer = undefined;
    this.#background = this.window.background;
    this.#shown = new Picture(this.sources, this.#background);
    this.#declared = new Picture(this.sources, this.#background);
    this.#isSeen = true;
    this.input.dropEvents();
  }

  /** Sets the inputs. Unless the frame `isSeen`, its shapes are skipped. */
  startFrame(variables, { isSeen }) {
    const { input } = this, { inputs = {}, keys = [] } = this.manifest, [width, height] = this.window.size;
    this.#isSeen = isSeen;
    input.startFrame();
    const event = input.takeEvent(), ray = () => this.#camera.ray(input.cursor, width / height);
    const readers = {
      cursor: ({ axis }) => input.cursor[axis],
      held: ({ key }) => +input.isPressed(key),
      event: () => event?.type ?? 0,
      event_key: () => keys.indexOf(event?.key),
      ray_origin: ({ axis }) => ray().origin[axis],
      ray_direction: ({ axis }) => ray().direction[axis],
    };
    for (const [name, entry] of Object.entries(inputs)) variables.set(name, readers[entry.kind](entry));
  }

  view(name, given) {
    if (name in this.#lastingViews) this.#lastingViews[name](given);
    else if (this.#isSeen) this.#declared.draw(name, given);
  }

  #lastingViews = {
    "camera.position": ({ x, y, z }) => this.#camera.change({ position: [x, y, z] }),
    "camera.lookat": ({ x, y, z }) => this.#camera.change({ lookat: [x, y, z] }),
    "camera.up": ({ x, y, z }) => this.#camera.change({ up: [x, y, z] }),
    "camera.fov": ({ fov }) => this.#camera.change({ fov }),
    "camera.z_near": ({ z_near }) => this.#camera.change({ near: z_near }),
    "camera.z_far": ({ z_far }) => this.#camera.change({ far: z_far }),
    "camera.orbit": (given) => {
      this.input.takesWheel = true;
      (this.#steer = () => this.#camera.orbit(this.input, given))();
    },
    "camera.track_user_inputs": (given) => (this.#steer = () => this.#camera.fly(this.input, given))(),
    "scene.set_camera": () => (this.#scenePose = this.#camera.pose),
    "scene.ambient_light": ({ color }) => (this.#ambient = vector(color)),
    "canvas.set_background_color": ({ color, top = color }) => {
      this.#declared.background = this.#background = [color, top].map((each) => vector(each).slice(0, 3));
    },
    "canvas.scene": () => this.#declared.addScene(this.#scenePose ?? this.#camera.pose, this.#ambient),
    "panel.text": ({ text, color }) => this.#declared.panelLines.push({ text: `${text}`, colour: color && vector(color) }),
    show: () => this.#show(),
  };

  /** Paints the last complete picture. */
  present(pose = null) {
    const { canvas, painter, stage } = this, limit = this.commands.device.limits.maxTextureDimension2D;
    const density = Math.min(devicePixelRatio, limit / Math.max(...this.window.size));
    const [width, height] = this.window.size.map((points) => Math.max(Math.round(points * density), 1));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    painter.start([width, height], density, this.#shown.background);
    stage.start();
    this.#shown.paint(painter, stage, pose);
    painter.finish(new Target(this.context.getCurrentTexture()));
    this.commands.submit();
  }

  /** While no frames run, lets the camera move round the picture on show. Returns whether it moved. */
  idle() {
    const { pose } = this.#camera;
    this.input.forgetTaps();
    this.#steer?.();
    if (this.#camera.pose !== pose) this.present(this.#camera.pose);
    return this.#camera.pose !== pose;
  }

  destroy() {
    this.#listening.abort();
    this.context.unconfigure();
  }

  #show() {
    this.#declared.endBatch();
    this.sources.show();
    this.#shown = this.#declared;
    this.#declared = new Picture(this.sources, this.#background);
  }
}
