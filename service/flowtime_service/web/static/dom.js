// Users' text reaches the page only as text nodes: nothing here or elsewhere parses markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : new Text(child)));

/** `attributes` may be just the class. Children that are falsy are left out. */
function fill(element, attributes, children) {
  const named = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Change an element's content in place, so that focus, hover and selections outlive a poll.
 *
 * A control names what it acts on in `data-subject`, and is never reused for another subject.
 * The focus follows the subject, and goes to the card if the subject has left it.
 */
export function show(id, ...children) {
  const [parent, focused] = [byId(id), document.activeElement];
  const place = focused.closest("[data-key]")?.dataset.key;
  patchChildren(parent, nodes(children));
  if (focused === document.activeElement) return;
  const { subject } = focused.dataset;
  const alike = [...parent.querySelectorAll("[data-subject]")].filter(
    (one) => one.dataset.subject === subject,
  );
  const same = alike.find((one) => one.closest("[data-key]")?.dataset.key === place) ?? alike[0];
  const card = parent.closest(".card");
  if (card) card.tabIndex = -1;
  (focused.isConnected ? focused : (same ?? card))?.focus({ preventScroll: true });
}

const keyOf = (node) => node.dataset?.key;

const isAlike = (old, node) =>
  old?.nodeName === node.nodeName && !keyOf(old) && old.dataset?.subject === node.dataset?.subject;

function patchChildren(parent, wanted) {
  const keyed = new Map([...parent.children].filter(keyOf).map((node) => [keyOf(node), node]));
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : isAlike(next, node) ? next : null;
    keyed.delete(keyOf(node));
    if (old) patch(old, node);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
    if (!old && !keyOf(node) && next && !keyOf(next) && next.nodeName === node.nodeName) {
      next = next.nextSibling; // It is another subject's control, in this one's place.
      node.nextSibling.remove();
    }
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}

function patch(old, node) {
  if (old.isEqualNode(node)) return;
  if (old instanceof Text) return void (old.data = node.data);
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...node.childNodes]);
}
