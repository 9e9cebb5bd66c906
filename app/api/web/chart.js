// Values against time. A value holds until the next, as events are sent only on change.

import { h, measured } from "./dom.js";
import { clock, duration } from "./format.js";
import { gapBands, gapKey, gapText, gapsDuring } from "./gaps.js";
import { lastHeard, store } from "./store.js";
import { tip } from "./tooltip.js";

const MARGIN = { left: 58, right: 16, top: 12, bottom: 24 };
const COLOURS = 8;
const LEAST_SPAN_MS = 30_000;
/** The tooltip gives the highest value within this many pixels, or a spike could never be hit. */
const REACH = 4;
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800];

export const seriesClass = (index) => `series-${index % COLOURS}`;

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.max(0, Math.floor(to / step) - first + 1) }, (_, at) => (first + at) * step);
}

/** Each value with the time for which it held. One that was not refreshed in time is unknown after that. */
function stretches({ events, until = Infinity, longest = store.thresholds.expiry / 1e6 }, from, to) {
  const points = events.toReversed().sort((a, b) => a.at - b.at);
  return points
    .map(({ at, value }, index) => {
      const end = Math.min(points[index + 1]?.at ?? Math.max(until, at), at + longest, to);
      return { begin: Math.max(at, from), end, value };
    })
    .filter(({ begin, end }) => begin <= end);
}

function line(held, x, y) {
  const step = ({ begin, end, value }, at) =>
    `${held[at - 1]?.end === begin ? "V" : `M${x(begin)} `}${y(value)}H${x(end)}`;
  return held.map(step).join("");
}

function timeTicks(from, to, width, origin) {
  const least = (to - from) / Math.max(2, width / 100);
  if (origin !== undefined) {
    const label = (offset) => (offset === 0 ? "start" : `${offset < 0 ? "−" : "+"}${duration(Math.abs(offset) * 1e6)}`);
    return multiples(roundStep(least), from - origin, to - origin).map((offset) => [origin + offset, label(offset)]);
  }
  const step = 1000 * (CLOCK_STEPS.find((seconds) => seconds * 1000 >= least) ?? 86400);
  return multiples(step, from, to).map((at) => [at, clock(at)]);
}

/** The last `span` milliseconds, or less while the events do not reach back that far. */
export function recentWindow(span, events) {
  const to = Math.max(lastHeard(), events[0]?.at ?? 0);
  return { from: Math.max(to - span, Math.min(events.at(-1)?.at ?? to, to - LEAST_SPAN_MS)), to };
}

/**
 * A series has a `label` and `events`, newest first, and ends at `until`. A guide is a level with a label.
 * With `origin`, times are labelled by their distance from it.
 */
export function chart({ name, series, from, to, format, guides = [], origin, height = 220 }) {
  const held = series.map((one) => stretches(one, from, to));
  const highest = [...held.flat(), ...guides].reduce((most, { value }) => Math.max(most, value), 4);
  const step = roundStep(highest / 4);
  const top = Math.ceil((highest * 1.02) / step) * step;
  const bottom = height - MARGIN.bottom;
  const y = (value) => (bottom - (value / top) * (bottom - MARGIN.top)).toFixed(1);

  const draw = (width) => {
    const right = width - MARGIN.right;
    const perPixel = (to - from) / (right - MARGIN.left);
    const x = (at) => (MARGIN.left + (at - from) / perPixel).toFixed(1);
    const level = (kind, value) => h(`line.${kind}`, { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) });
    const ontip = (pixel) => {
      if (pixel < MARGIN.left || pixel > right) return null;
      const at = from + (pixel - MARGIN.left) * perPixel;
      const isNear = ({ begin, end }) => begin <= at + REACH * perPixel && end >= at - REACH * perPixel;
      const peak = (index) => held[index].filter(isNear).reduce((most, { value }) => Math.max(most ?? 0, value), undefined);
      const gaps = gapsDuring(at - REACH * perPixel, at + REACH * perPixel).map((gap) => ["Incomplete", gapText(gap)]);
      return tip(clock(at, origin !== undefined), [...series.map(({ label }, index) => [label, format(peak(index))]), ...gaps]);
    };
    return h("svg.chart", { width, height, role: "img", "aria-label": name, ontip },
      gapBands(from, to, x, MARGIN.top, bottom),
      h("g", multiples(step, 0, top).map((value) => [
        level("grid", value),
        h("text.y", { x: MARGIN.left - 8, y: y(value) }, value ? format(value) : "0"),
      ])),
      h("g", timeTicks(from, to, width, origin).filter(([at]) => x(at) < width - 26).map(([at, label]) => [
        h("line.grid", { x1: x(at), x2: x(at), y1: bottom, y2: bottom + 4 }),
        h("text.x", { x: x(at), y: height - 6 }, label),
      ])),
      guides.map(({ value, tone }) => level(`guide.${tone}`, value)),
      held.map((one, index) => h("path.line", { class: seriesClass(index), d: line(one, x, y) })));
  };
  const keys = [
    series.length > 1 && series.map(({ label }, index) => h("li", h("i", { class: seriesClass(index) }), label)),
    guides.map(({ label, tone }) => h("li", h("i.dashed", { class: tone }), label)),
    gapKey(from, to),
  ];
  return h("div.plot", measured(name, height, draw), h("ul.legend", keys));
}

export function sparkline(values) {
  const top = Math.max(1, ...values);
  const points = values.map((value, at) => `${(at * 100) / (values.length - 1)},${(29 - (value / top) * 27).toFixed(1)}`);
  const attributes = { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" };
  return values.length > 2 && h("svg.sparkline", attributes, h("polyline", { points: points.join(" ") }));
}
