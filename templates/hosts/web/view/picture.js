// What the program has drawn since it last showed a frame: a list that can be painted any number of times.
import { FLAT_VIEWS } from "./flat_views.js";
import { SCENE_VIEWS } from "./scene_views.js";

const DRAWING_VIEWS = { ...FLAT_VIEWS, ...SCENE_VIEWS };
const emptyScene = () => ({ lights: [], particles: [], liquids: [], lines: [], floors: [], meshes: [] });

export class Picture {
  scene = emptyScene();
  panelLines = [];
  #strokes = [];
  // Single shapes wait here, to be drawn many at a time: the view that does that, and a list for each argument.
  #batch = null;

  constructor(sources, background) {
    this.sources = sources;
    this.background = background;
  }

  draw(view, given) {
    if (!(view in DRAWING_VIEWS)) throw new Error(`the manifest has an unknown view, ${view}`);
    DRAWING_VIEWS[view](this, given);
  }

  /** `stroke` is given the painter, the stage, and a camera's pose to use instead of the scene's own, or null. */
  add(stroke) {
    this.endBatch();
    this.#strokes.push(stroke);
  }

  addSingle(view, given) {
    if (this.#batch?.view !== view) this.endBatch();
    this.#batch ??= { view, lists: {} };
    for (const [name, value] of Object.entries(given)) (this.#batch.lists[name] ??= []).push(value);
  }

  addScene(pose, ambient) {
    const scene = { ...this.scene, ambient };
    this.scene = emptyScene();
    this.add((painter, stage, newPose) => stage.draw(scene, newPose ?? pose, painter));
  }

  endBatch() {
    const batch = this.#batch;
    this.#batch = null;
    if (batch) this.draw(batch.view, batch.lists);
  }

  paint(painter, stage, pose) {
    for (const stroke of this.#strokes) stroke(painter, stage, pose);
  }
}
