// A series of packets against time, and its histogram. Each column is drawn from its least to its most.

import { h, measured } from "./dom.js";
import { dragging } from "./drag.js";
import { count, duration, plural } from "./format.js";
import { gapBands, gapKey } from "./gaps.js";
import { nanoClock, parseNanos } from "./nanotime.js";
import { roundStep as anyStep } from "./time_axis.js";

const HEIGHT = 210;
const [LEFT, RIGHT, TOP, BOTTOM] = [78, 14, 10, 24];
const CLICK_MARGIN = 0.05;

export const signed = (nanoseconds) => (nanoseconds < 0 ? `−${duration(-nanoseconds)}` : duration(nanoseconds));
export const exact = (nanoseconds) => (nanoseconds === undefined ? count() : `${count(nanoseconds)} ns`);

const roundStep = (rough) => anyStep(Math.max(1, rough));

/** Round values, written in full where three digits would not tell them apart. */
function valueTicks(least, most, wanted) {
  const step = roundStep(Math.max(1, most - least) / wanted);
  const first = Math.ceil(least / step);
  const format = Math.max(-least, most) / step > 200 ? exact : signed;
  return Array.from({ length: Math.floor(most / step) - first + 1 }, (_, at) => (first + at) * step).map((value) => [value, format(value)]);
}

function timeTicks(since, until, wanted) {
  const rough = Number(until - since + 1n) / wanted;
  const step = BigInt(rough > 20e9 ? 60e9 * roundStep(rough / 60e9) : roundStep(rough));
  const digits = 3 * Math.ceil(Math.max(0, 10 - String(step).length) / 3);
  const ticks = [];
  for (let time = ((since + step - 1n) / step) * step; time <= until; time += step) ticks.push([Number(time - since), nanoClock(time, digits)]);
  return ticks;
}

function axes(width, horizontal, vertical) {
  const fits = ([x, label]) => x + 3.2 * label.length < width;
  return [
    vertical.map(([y, label]) => [h("line.grid", { x1: LEFT, x2: width - RIGHT, y1: y, y2: y }), h("text.y", { x: LEFT - 6, y }, label)]),
    horizontal.filter(fits).map(([x, label]) => [
      h("line.grid", { x1: x, x2: x, y1: TOP, y2: HEIGHT - BOTTOM }),
      h("text.x", { x, y: HEIGHT - 7 }, label),
    ]),
  ];
}

/** Dragging picks a period, and a click a tenth around it. `zoom` gets its ends as shares of the width. */
export function timeChart(name, plot, field, zoom) {
  const { ranges, histogram } = plot[field];
  const [since, until] = [plot.since, plot.until].map(parseNanos);
  const [from, to] = [since, until].map((nanos) => Number(nanos) / 1e6);
  const room = Math.max(1, (histogram.most - histogram.least) / 20);
  const [least, most] = [histogram.least - room, histogram.most + room];
  const y = (value) => TOP + ((most - value) / (most - least)) * (HEIGHT - TOP - BOTTOM);
  return h("div.plot", measured(name, HEIGHT, (width) => {
    const x = (offset) => LEFT + (offset / Math.max(1, Number(until - since))) * (width - LEFT - RIGHT);
    const column = (range, at) => (range ? `M${x(at * plot.step).toFixed(1)} ${y(range[0]).toFixed(1)}V${y(range[1]).toFixed(1)}` : "");
    const dot = (packet) =>
      h("circle.packet", { cx: x(Number(parseNanos(packet.time) - since)), cy: y(packet[field]), r: 2.5 },
        h("title", `${exact(packet[field])} at ${nanoClock(parseNanos(packet.time))}`));
    const area = { left: LEFT, right: width - RIGHT, top: TOP, bottom: HEIGHT - BOTTOM };
    const [handlers, selection] = dragging(name, area, zoom, (share) => zoom(share - CLICK_MARGIN, share + CLICK_MARGIN));
    return h("svg.chart.packets.series-0", { width, height: HEIGHT, role: "img", "aria-label": name, ...handlers },
      gapBands(from, to, (at) => x((at - from) * 1e6), TOP, HEIGHT - BOTTOM),
      h("g", axes(width,
        timeTicks(since, until, width / 170).map(([offset, label]) => [x(offset), label]),
        valueTicks(least, most, 5).map(([value, label]) => [y(value), label]))),
      h("g", plot.packets ? plot.packets.filter((packet) => field in packet).map(dot) : h("path.line", { d: ranges.map(column).join("") })),
      selection);
  }), gapKey(from, to) && h("ul.legend", gapKey(from, to)));
}

/** The counts are on a logarithmic scale, on which one packet still shows beside a million. */
export function histogramChart(name, { least, step, counts }) {
  const decades = Math.max(1, Math.ceil(Math.log10(Math.max(...counts))));
  const y = (packets) => TOP + ((decades - Math.log10(packets)) / (decades + 0.4)) * (HEIGHT - TOP - BOTTOM);
  const end = least + step * counts.length;
  return h("div.plot", measured(name, HEIGHT, (width) => {
    const x = (value) => LEFT + ((value - least) / (end - least)) * (width - LEFT - RIGHT);
    const bar = (packets, at) => {
      const from = least + at * step;
      const shape = { x: x(from), width: Math.max(1, x(from + step) - x(from) - 1), y: y(packets), height: HEIGHT - BOTTOM - y(packets) };
      return packets > 0 && h("rect.count", shape, h("title", `${plural(packets, "packet")} from ${exact(from)} to ${exact(from + step - 1)}`));
    };
    return h("svg.chart.histogram.series-0", { width, height: HEIGHT, role: "img", "aria-label": name },
      h("g", axes(width,
        valueTicks(least, end, width / 110).map(([value, label]) => [x(value), label]),
        Array.from({ length: decades + 1 }, (_, power) => [y(10 ** power), count(10 ** power)]))),
      h("g", counts.map(bar)));
  }));
}
