// One tooltip for all graphics. An element has one through `ontip`, which is given the pointer's position.

import { h, patch } from "./dom.js";

const GAP = 14;
const box = document.getElementById("tooltip");
let pointer = null;

/** `rows` are pairs of a label and a value. */
export function tip(title, rows) {
  return [h("strong", title), h("dl", rows.filter(Boolean).map(([label, value]) => [h("dt", label), h("dd", value)]))];
}

export function refreshTooltip() {
  let owner = pointer?.target.isConnected ? pointer.target : null;
  while (owner && !owner.ontip) owner = owner.parentElement;
  const corner = owner?.getBoundingClientRect();
  const content = owner?.ontip(pointer.x - corner.left, pointer.y - corner.top);
  box.hidden = !content;
  if (!content) return;
  patch(box, content);
  const beside = (at, size, room) => Math.max(4, at + GAP + size > room ? at - GAP - size : at + GAP);
  box.style.left = `${beside(pointer.x, box.offsetWidth, document.documentElement.clientWidth)}px`;
  box.style.top = `${beside(pointer.y, box.offsetHeight, innerHeight)}px`;
}

function point(at) {
  pointer = at;
  refreshTooltip();
}

addEventListener("pointermove", ({ target, clientX, clientY }) => point({ target, x: clientX, y: clientY }));
addEventListener("focusin", ({ target }) => {
  const { right, bottom } = target.getBoundingClientRect?.() ?? {};
  point({ target, x: right, y: bottom });
});
addEventListener("keydown", ({ key }) => key === "Escape" && point(null));
addEventListener("scroll", () => point(null));
document.documentElement.addEventListener("pointerleave", () => point(null));
