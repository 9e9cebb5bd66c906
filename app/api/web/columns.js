// The kinds of column that lists share. Each is given its title, and a function that reads its value from an item.

import { h } from "./dom.js";
import { count, duration, flowText, percent } from "./format.js";
import { flowLink, nodeLink, nodeName, pathLinks, pathText, placeLink, placeName } from "./links.js";
import { bar, depthBar, time } from "./widgets.js";

export const text = (title, value, more) => ({ title, value, ...more });
export const number = (title, value, more, format = count) => ({ title, value, cell: (item) => format(value(item)), kind: "number", isGreatestFirst: true, ...more });
export const span = (title, value, more) => number(title, value, { unit: "ns", ...more }, duration);
export const when = (title, value, more) => ({ title, value, cell: (item) => time(value(item)), isGreatestFirst: true, ...more });
export const depth = (title, value, queueOf = (item) => item) => number(title, value, { kind: "grow", cell: (item) => depthBar(value(item), queueOf(item)) });
export const action = (cell) => ({ title: "Actions", cell, kind: "number" });

/** `whole` is the share at which the bar is full. */
export function share(title, value, tone, whole = 1) {
  return number(title, value, { kind: "grow", cell: (item) => h("span.gauge", h("span", percent(value(item))), bar(value(item) / whole, tone)) });
}

const linked = (write, link) => (title, read, more) =>
  ({ title, value: (item) => write(read(item)), cell: (item) => link(read(item)), ...more });

export const flow = linked(flowText, flowLink);
export const path = linked(pathText, pathLinks);
export const node = linked(nodeName, nodeLink);
export const place = linked(placeName, placeLink);
export const itself = (item) => item;
