// The pointer and the keys, under the names that Glisk's windows give them.

// The bits of a pointer event's `buttons`.
const BUTTON_BITS = { LMB: 1, RMB: 2, MMB: 4 };
const KEY_NAMES = {
  Enter: "Return", Backspace: "BackSpace", ArrowUp: "Up", ArrowDown: "Down", ArrowLeft: "Left", ArrowRight: "Right",
};
const PRESS = 1, RELEASE = 2;
const WAITING_EVENTS = 32;
// How far one notch turns the wheel, in each `deltaMode`: pixels, lines and pages.
const NOTCH = [100, 3, 1];

export class Input {
  cursor = [0, 0];
  wheel = 0;
  // Whether the wheel belongs to the program. Otherwise it scrolls the page.
  takesWheel = false;
  #held = new Set();
  // What went down since the last frame, and before the present one: a slow program still sees a quick tap.
  #tapped = new Set();
  #tappedEarlier = new Set();
  #events = [];
  // The name that each key on the keyboard had as it went down, since Shift may change meanwhile.
  #namesByCode = new Map();

  /** Listens to the canvas until `signal` is aborted. The browser's own use of `usedKeys` is suppressed. */
  constructor(canvas, usedKeys, signal) {
    const listen = (type, listener) => canvas.addEventListener(type, listener, { signal, passive: false });
    if (!canvas.hasAttribute("tabindex")) canvas.tabIndex = 0;
    canvas.style.touchAction = "none";
    listen("pointerdown", (event) => {
      canvas.focus({ preventScroll: true });
      if (event.isTrusted) canvas.setPointerCapture(event.pointerId);
      this.#onPointer(canvas, event);
    });
    for (const type of ["pointermove", "pointerup"]) listen(type, (event) => this.#onPointer(canvas, event));
    listen("contextmenu", (event) => event.preventDefault());
    listen("wheel", (event) => {
      if (!this.takesWheel) return;
      event.preventDefault();
      this.wheel -= event.deltaY / NOTCH[event.deltaMode];
    });
    listen("keydown", (event) => {
      const name = this.#namesByCode.get(event.code) ?? keyName(event);
      if (usedKeys.includes(name) && name !== "Tab" && !event.ctrlKey && !event.metaKey) event.preventDefault();
      this.#namesByCode.set(event.code, name);
      this.#change(name, true);
    });
    listen("keyup", (event) => {
      this.#change(this.#namesByCode.get(event.code), false);
      this.#namesByCode.delete(event.code);
    });
    for (const type of ["blur", "pointercancel"]) listen(type, () => this.#releaseAll());
  }

  isPressed(key) {
    return this.#held.has(key) || this.#tappedEarlier.has(key);
  }

  startFrame() {
    this.#tappedEarlier = this.#tapped;
    this.#tapped = new Set();
  }

  /** The last frame's taps are over. Newer ones still wait for the next frame. */
  forgetTaps() {
    this.#tappedEarlier.clear();
  }

  takeEvent() {
    return this.#events.shift();
  }

  dropEvents() {
    this.#events = [];
  }

  #onPointer(canvas, event) {
    if (!event.isPrimary && event.isTrusted) return;
    const { left, bottom, width, height } = canvas.getBoundingClientRect();
    this.cursor = [(event.clientX - left) / width, (bottom - event.clientY) / height];
    // A drag that began elsewhere, on a slider say, is not the program's.
    if (event.type === "pointermove" && !Object.keys(BUTTON_BITS).some((name) => this.#held.has(name))) return;
    for (const [name, bit] of Object.entries(BUTTON_BITS)) this.#change(name, (event.buttons & bit) !== 0);
  }

  #change(key, isDown) {
    if (isDown === this.#held.has(key)) return;
    if (isDown) {
      this.#held.add(key);
      this.#tapped.add(key);
    } else {
      this.#held.delete(key);
    }
    this.#events.push({ type: isDown ? PRESS : RELEASE, key });
    if (this.#events.length > WAITING_EVENTS) this.#events.shift();
  }

  #releaseAll() {
    for (const key of [...this.#held]) this.#change(key, false);
    this.#namesByCode.clear();
  }
}

function keyName({ key, code, shiftKey }) {
  if (shiftKey && /^Digit\d$/.test(code)) return code.at(-1);
  return KEY_NAMES[key] ?? (key.length === 1 ? key.toLowerCase() : key);
}
