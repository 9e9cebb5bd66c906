// The labels under a chart of time.

import { h } from "./dom.js";
import { clock, duration } from "./format.js";

const DAY_MS = 86_400_000;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800];

/** 1, 2 or 5 times a power of ten. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

export function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.max(0, Math.floor(to / step) - first + 1) }, (_, at) => (first + at) * step);
}

/** On round local times, where midnight is labelled with its date, or else by the distance from `origin`. */
function ticks(from, to, width, origin) {
  const least = Math.max(1e-6, (to - from) / Math.max(2, width / 95));
  if (origin !== undefined) {
    const label = (offset) => (offset === 0 ? "start" : `${offset < 0 ? "−" : "+"}${duration(Math.abs(offset) * 1e6)}`);
    return multiples(roundStep(least), from - origin, to - origin).map((offset) => [origin + offset, label(offset)]);
  }
  if (least <= 500) return multiples(roundStep(Math.max(1, least)), from, to).map((at) => [at, clock(at, true)]);
  const step = 1000 * TICK_SECONDS.find((seconds) => seconds * 1000 >= least) || Math.ceil(least / DAY_MS) * DAY_MS;
  const zone = new Date(to).getTimezoneOffset() * 60_000;
  const date = (at) => new Date(at + DAY_MS / 8).toLocaleDateString("en", { month: "short", day: "numeric" });
  return multiples(step, from - zone, to - zone).map((local) =>
    [local + zone, local % DAY_MS === 0 ? date(local + zone) : clock(local + zone).slice(0, step < 60_000 ? 8 : 5)]);
}

/** `x` places a time in a plot that ends at `right`. */
export function timeAxis(from, to, x, { left, right, bottom }, origin = undefined) {
  return h("g", ticks(from, to, right - left, origin).filter(([at]) => x(at) > 24 && x(at) < right - 12).map(([at, label]) => [
    h("line.grid", { x1: x(at), x2: x(at), y1: bottom, y2: bottom + 5 }),
    h("text.x", { x: x(at), y: bottom + 18 }, label),
  ]));
}
