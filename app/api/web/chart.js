// Values against time. A value holds until the next, as events are sent only on change.

import { h, measured } from "./dom.js";
import { dragging } from "./drag.js";
import { dayAndClock } from "./format.js";
import { gapBands, gapKey, gapText, gapsDuring } from "./gaps.js";
import { showPeriod } from "./range.js";
import { store } from "./store.js";
import { multiples, roundStep, timeAxis } from "./time_axis.js";
import { tip } from "./tooltip.js";

const MARGIN = { left: 58, right: 16, top: 12, bottom: 24 };
const COLOURS = 8;
const LEAST_SPAN_MS = 30_000;
/** The tooltip gives the highest value within this many pixels, or a spike could never be hit. */
const REACH = 4;

export const seriesClass = (index) => `series-${index % COLOURS}`;

/** Each value with the time for which it held. One that was not refreshed in time is unknown after that. */
function stretches({ points: given, until = Infinity, longest = store.thresholds.expiry / 1e6 }, from, to) {
  const points = given.toSorted((a, b) => a.at - b.at);
  return points
    .map(({ at, value }, index) => {
      const end = Math.min(points[index + 1]?.at ?? Math.max(until, at), at + longest, to);
      return { begin: Math.max(at, from), end, value };
    })
    .filter(({ begin, end, value }) => begin <= end && value !== null);
}

function line(held, x, y) {
  const step = ({ begin, end, value }, at) =>
    `${held[at - 1]?.end === begin ? "V" : `M${x(begin)} `}${y(value)}H${x(end)}`;
  return held.map(step).join("");
}

/** The range, or less while none is chosen and the values do not reach back that far. */
function windowOf({ from, to, isChosen }, series) {
  const first = series.reduce((least, { points }) => points.reduce((earliest, { at }) => Math.min(earliest, at), least), to);
  return [isChosen ? from : Math.max(from, Math.min(first, to - LEAST_SPAN_MS)), to];
}

/**
 * A series has a `label` and `points`, and ends at `until`. A point without a value breaks its line. A guide is a level
 * with a label, and `band` a period with one. With `origin`, times are labelled by their distance from it.
 */
export function chart({ name, series, range, format, guides = [], band, origin, height = 200 }) {
  const [from, to] = windowOf(range, series);
  const held = series.map((one) => stretches(one, from, to));
  const highest = [...held.flat(), ...guides].reduce((most, { value }) => Math.max(most, value), 4);
  const step = roundStep(highest / 4);
  const top = Math.ceil((highest * 1.02) / step) * step;
  const bottom = height - MARGIN.bottom;
  const y = (value) => (bottom - (value / top) * (bottom - MARGIN.top)).toFixed(1);

  const draw = (width) => {
    const plot = { ...MARGIN, right: width - MARGIN.right, bottom };
    const perPixel = (to - from || 1) / (plot.right - plot.left);
    const x = (at) => (plot.left + (Math.max(from, Math.min(to, at)) - from) / perPixel).toFixed(1);
    const level = (kind, value) => h(`line.${kind}`, { x1: plot.left, x2: plot.right, y1: y(value), y2: y(value) });
    const ontip = (pixel) => {
      if (pixel < plot.left || pixel > plot.right) return null;
      const at = from + (pixel - plot.left) * perPixel;
      const isNear = ({ begin, end }) => begin <= at + REACH * perPixel && end >= at - REACH * perPixel;
      const peak = (index) => held[index].filter(isNear).reduce((most, { value }) => Math.max(most ?? 0, value), undefined);
      const gaps = gapsDuring(at - REACH * perPixel, at + REACH * perPixel).slice(0, 3).map((gap) => ["Incomplete", gapText(gap)]);
      return tip(dayAndClock(at, to - from < 10_000), [...series.map(({ label }, index) => [label, format(peak(index))]), ...gaps]);
    };
    const [handlers, selection] = dragging(name, plot, (...ends) => showPeriod(...ends.map((end) => from + end * (to - from))));
    return h("svg.chart", { width, height, role: "img", "aria-label": name, ontip, ...handlers },
      gapBands(from, to, x, plot.top, bottom),
      band && h("rect.band", { x: x(band.from), width: Math.max(2, x(band.to) - x(band.from)), y: plot.top, height: bottom - plot.top }),
      h("g", multiples(step, 0, top).map((value) => [
        level("grid", value),
        h("text.y", { x: plot.left - 8, y: y(value) }, value ? format(value) : "0"),
      ])),
      timeAxis(from, to, x, plot, origin),
      guides.map(({ value, tone }) => level(`guide.${tone}`, value)),
      held.map((one, index) => h("path.line", { class: seriesClass(index), d: line(one, x, y) })),
      selection);
  };
  const keys = [
    series.length > 1 && series.map(({ label }, index) => h("li", h("i", { class: seriesClass(index) }), label)),
    guides.map(({ label, tone }) => h("li", h("i.dashed", { class: tone }), label)),
    band && h("li", h("i.band"), band.label),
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
