// What runtime.js offers to index.html and to simulation.js.
import { startPage } from "./page/page.js";
import { Simulation } from "./run/simulation.js";
import { Viewer } from "./view/viewer.js";

export function offerRuntime(exported) {
  exported.startPage = () => startPage(exported);
  exported.createSimulation = ({ canvas, device } = {}) => {
    const makeViewer = canvas ? (commands, manifest) => Viewer.create(canvas, commands, manifest) : undefined;
    return Simulation.create(exported, { device, makeViewer });
  };
}
