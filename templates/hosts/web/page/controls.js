// A widget for each parameter. Labels are only ever set as text.
import { formatNumber } from "../run/format.js";

/** Fills `container`, and returns a function that shows the parameters' present values. */
export function addControls(container, simulation) {
  const refreshers = Object.entries(simulation.controls).map(([name, control]) => {
    const access = { get: () => simulation.get(name), set: (value) => simulation.set(name, value) };
    // As in Dear ImGui, what follows ## only tells widgets apart.
    const label = (control.label ?? name).split("##")[0];
    const { row, refresh } = (WIDGETS[control.kind] ?? numberWidget)(label, access, control);
    row.dataset.parameter = name;
    container.append(row);
    return refresh;
  });
  return () => refreshers.forEach((refresh) => refresh?.());
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const WIDGETS = {
  button: (label, { set }) => ({ row: element("button", { type: "button", onclick: () => set(true) }, label) }),
  bool(label, { get, set }) {
    const box = element("input", { type: "checkbox", onchange: () => set(box.checked) });
    return { row: element("label", { className: "tick" }, box, label), refresh: () => (box.checked = get()) };
  },
  choice(label, { get, set }, { options }) {
    const entries = options.map((option) => element("option", {}, option));
    const list = element("select", { onchange: () => set(list.selectedIndex) }, ...entries);
    const refresh = () => list.selectedIndex !== get() && (list.selectedIndex = get());
    return { row: element("label", { className: "value" }, element("span", {}, label), list), refresh };
  },
};

/** A box to type in, and a slider if there are limits. */
function numberWidget(label, { get, set }, { kind, minimum, maximum, step = kind === "int" ? 1 : "any" }) {
  const box = element("input", { type: "number", step: kind === "int" ? 1 : "any", ariaLabel: label });
  const hasLimits = Number.isFinite(minimum) && Number.isFinite(maximum);
  const range = hasLimits && { min: Math.min(minimum, maximum), max: Math.max(minimum, maximum) };
  const slider = range && element("input", { type: "range", ...range, step, ariaLabel: label });
  let shown;
  const refresh = () => {
    if (get() === shown) return;
    shown = get();
    if (document.activeElement !== box) box.value = formatNumber(shown, kind === "int" ? "d" : ".4g");
    if (slider) slider.value = shown;
  };
  const take = ({ target: { valueAsNumber } }) => {
    const value = kind === "int" ? Math.round(valueAsNumber) : valueAsNumber;
    if (kind === "int" ? Number.isSafeInteger(value) : Number.isFinite(value)) set(value);
    refresh();
  };
  box.onchange = take;
  box.onblur = () => {
    shown = undefined;
    refresh();
  };
  if (slider) slider.oninput = take;
  return { row: element("div", { className: "value" }, element("span", {}, label), box, slider || ""), refresh };
}
