// Users' text reaches the page only as text nodes: nothing here or elsewhere parses markup.

export const byId = (id) => document.getElementById(id);

export function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS(byId("graph").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Text that has not changed is left alone, so that a selection of it survives. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const HUES = [226, 168, 32, 275, 196, 318, 96, 250, 48, 145]; // none is the red of a failure

/** Workflows that arrive together are numbered in a row, so they get different colours. */
export function workflowColours() {
  const tone = themed("tone");
  return (number) => `hsl(${HUES[number % HUES.length]} ${tone})`;
}

/** A cleared context, in CSS pixels and sharp on any screen. */
export function prepareCanvas(canvas, height) {
  const width = canvas.clientWidth;
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  context.textBaseline = "middle";
  return context;
}

/** `linesAt` gives the lines to show for a pointer event over `element`, or nothing. */
export function addTip(element, linesAt) {
  const tip = byId("tip");
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const lines = linesAt(event);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.map((line) => html("p", "", line)));
    const below = event.clientY + 16 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - 344))}px`;
    tip.style.top = `${event.clientY + (below ? 16 : -8 - tip.offsetHeight)}px`;
  });
}
