// Views describe elements, and `patch` changes only what differs, so focus, selection and hover survive updates.
// Strings only ever become text nodes or attribute values.

const SVG = "http://www.w3.org/2000/svg";
const descriptions = new WeakMap();
const isAbsent = (value) => value === undefined || value === null || value === false;

/** `selector` is a tag with classes, as in "td.number". The attributes may be left out. */
export function h(selector, ...children) {
  const [first] = children;
  const hasAttributes = first?.constructor === Object && !first.tag;
  const { key, ...attributes } = hasAttributes ? children.shift() : {};
  const [tag, ...classes] = selector.split(".");
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return { tag, key, attributes, children };
}

/** What a description would read as. */
export const textOf = (children) => [children].flat(Infinity).map((child) => (isAbsent(child) ? "" : child.tag ? textOf(child.children) : child)).join("");

function setAttributes(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) element[name] = value ?? null;
    // The content security policy forbids the style attribute, but not this.
    else if (name === "style") Object.assign(element.style, value);
    else if (isAbsent(value)) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
    // Going back must also change a field that was typed in.
    if (name === "value" && element.localName === "input" && element.value !== String(value ?? "")) element.value = value ?? "";
  }
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, description) {
  const before = descriptions.get(node)?.description;
  if (before === description) return;
  if (description.tag) {
    setAttributes(node, before?.attributes ?? {}, description.attributes);
    patch(node, description.children);
    if (!before && "data-measured" in description.attributes) sizes.observe(node);
  } else if (node.data !== description.text) {
    node.data = description.text;
  }
}

export function patch(parent, children) {
  const wanted = new Map();
  [children].flat(Infinity).forEach((child, index) => {
    if (isAbsent(child)) return;
    const description = child.tag ? child : { text: String(child) };
    const identity = `${child.tag} ${child.key === undefined ? index : `=${child.key}`}`;
    wanted.set(wanted.has(identity) ? `${identity} ${index}` : identity, description);
  });
  const existing = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = descriptions.get(node)?.identity;
    if (wanted.has(identity)) existing.set(identity, node);
    else node.remove();
  }
  let position = parent.firstChild;
  for (const [identity, description] of wanted) {
    const node = existing.get(identity) ?? create(parent, description);
    update(node, description);
    descriptions.set(node, { identity, description });
    if (node === position) position = position.nextSibling;
    else parent.insertBefore(node, position);
  }
}

let draw = () => {};
let isDrawDue = false;

export function onRedraw(callback) {
  draw = callback;
}

export function redraw() {
  if (isDrawDue) return;
  isDrawDue = true;
  requestAnimationFrame(() => {
    isDrawDue = false;
    draw();
  });
}

const widths = new Map();
const sizes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (target.isConnected) widths.set(target.dataset.measured, Math.floor(contentRect.width));
    else sizes.unobserve(target);
  }
  redraw();
});

/** For graphics, which are drawn at their real size so that their text is not scaled. */
export function measured(name, height, render) {
  const attributes = { key: name, "data-measured": name, style: { minHeight: `${height}px` } };
  return h("div.measured", attributes, widths.get(name) > 0 && render(widths.get(name)));
}
