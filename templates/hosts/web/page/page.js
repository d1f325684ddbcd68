// The page: it starts the simulation, runs it, and says what goes wrong.
import { Simulation } from "../run/simulation.js";
import { Viewer } from "../view/viewer.js";
import { addControls, element } from "./controls.js";

// A second frame is recorded while the GPU runs the first. More would only delay the pointer.
const FRAMES_IN_FLIGHT = 2;
// Simulations count time in frames, so a fast screen must not speed them up.
const FRAME_MILLISECONDS = 1000 / 60;

const byId = (id) => document.getElementById(id);

export async function startPage(exported) {
  const canvas = document.querySelector("canvas");
  let viewer;
  const makeViewer = async (commands, manifest) => (viewer = await Viewer.create(canvas, commands, manifest));
  try {
    const simulation = await Simulation.create(exported, { makeViewer: canvas ? makeViewer : undefined });
    new Player(simulation, viewer).start(location.hash === "#paused");
    return simulation;
  } catch (error) {
    showMessage(error.message);
    throw error;
  }
}

function showMessage(text) {
  Object.assign(byId("message"), { textContent: text, hidden: !text });
}

class Player {
  #isPaused = true;
  #inFlight = 0;
  #due = 0;
  #shownText = "";

  constructor(simulation, viewer) {
    this.simulation = simulation;
    this.viewer = viewer;
    this.refreshControls = addControls(byId("parameters"), simulation);
    simulation.addEventListener("change", () => this.#refresh());
    simulation.addEventListener("error", ({ error }) => {
      this.#pause(true);
      showMessage(error.message);
    });
    this.#onClick("pause", () => this.#pause(!this.#isPaused));
    this.#onClick("step", () => {
      this.#pause(true);
      this.#track(simulation.step());
    });
    this.#onClick("reset", () => this.#track(simulation.reset()));
    // The keys go back to the program once the mouse has used a widget.
    byId("panel").addEventListener("click", ({ target, detail }) => {
      if (detail && !target.matches("select, option, [type=number]")) this.#focusCanvas();
    });
  }

  start(isPaused) {
    showMessage("");
    byId("panel").hidden = false;
    this.#focusCanvas();
    // A program without a window has nothing to animate, so it runs once.
    this.#pause(isPaused || !this.viewer);
    if (!isPaused && !this.viewer) this.#track(this.simulation.step());
    this.#refresh();
    requestAnimationFrame(this.#tick);
  }

  #tick = (now) => {
    requestAnimationFrame(this.#tick);
    if (this.#isPaused) {
      this.refreshControls();
      if (this.#inFlight === 0 && this.viewer?.idle()) this.#track(this.simulation.device.queue.onSubmittedWorkDone());
    } else if (this.#inFlight < FRAMES_IN_FLIGHT && now >= this.#due - FRAME_MILLISECONDS / 4) {
      this.#due = Math.max(this.#due + FRAME_MILLISECONDS, now);
      this.#track(this.simulation.step());
    }
  };

  /** The simulation's `error` event reports a failure. */
  #track(work) {
    this.#inFlight++;
    work.catch(() => {}).finally(() => this.#inFlight--);
  }

  #onClick(id, act) {
    byId(id).onclick = () => {
      showMessage("");
      act();
    };
  }

  #pause(isPaused) {
    this.#isPaused = isPaused;
    byId("pause").textContent = isPaused ? "Play" : "Pause";
  }

  #focusCanvas() {
    this.viewer?.canvas.focus({ preventScroll: true });
  }

  #refresh() {
    this.refreshControls();
    byId("frame").textContent = `frame ${this.simulation.frame}`;
    const lines = this.viewer?.panelLines ?? [], text = JSON.stringify(lines);
    if (text === this.#shownText) return;
    this.#shownText = text;
    byId("text").replaceChildren(...lines.map(paragraph));
  }
}

function paragraph({ text, colour }) {
  return element("p", colour && { style: `color: rgb(${colour.map((level) => 255 * level).join(" ")})` }, text);
}
