// Cells of colour, with time from left to right.

import { h, measured } from "./dom.js";
import { clock, dayAndClock, parseTime } from "./format.js";
import { tip } from "./tooltip.js";

const MARGIN = { right: 16, top: 8, bottom: 24 };
const SHADES = 9;
const LETTER_WIDTH = 6.2;
const DAY_MS = 86_400_000;
const TICK_SECONDS = [10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800];

/** On round local times. Midnight is labelled with its date. */
function timeTicks(from, to, width) {
  const least = (to - from) / Math.max(2, width / 90);
  const step = 1000 * TICK_SECONDS.find((seconds) => seconds * 1000 >= least) || Math.ceil(least / DAY_MS) * DAY_MS;
  const zone = new Date(to).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let at = Math.ceil((from - zone) / step) * step + zone; at <= to; at += step) {
    const date = new Date(at + DAY_MS / 8).toLocaleDateString("en", { month: "short", day: "numeric" });
    ticks.push([at, (at - zone) % DAY_MS === 0 ? date : clock(at).slice(0, step < 60_000 ? 8 : 5)]);
  }
  return ticks;
}

/** Logarithmic, since a tail is a thousand times rarer or slower than the rest. Values within a factor of 4 stay pale. */
function shading(rows) {
  const values = rows.flatMap(({ values }) => values.filter((value) => value > 0));
  const least = values.reduce((a, b) => Math.min(a, b), values[0] ?? 1);
  const most = values.reduce((a, b) => Math.max(a, b), 4 * least);
  const shade = (value) => (value > 0 ? 1 + Math.min(SHADES - 2, Math.floor(((SHADES - 1) * Math.log(value / least)) / Math.log(most / least))) : 0);
  return { least, most, shade };
}

/**
 * `map` is the API's answer. Each of the `rows`, from the top, has a `title`, its `values` by column, which are null
 * where there is nothing, and perhaps a `label` and an `href`. `zoom` is given the period of a column that was clicked.
 */
export function heatMap({ name, map, rows, rowHeight, gutter, quantity, format, zoom }) {
  const [from, step, columns] = [parseTime(map.period.since), map.step / 1e6, map.counts.length];
  const to = from + columns * step;
  const unobserved = map.period.unobserved.map(({ since, until }) => [parseTime(since), parseTime(until)]);
  const { least, most, shade } = shading(rows);
  const bottom = MARGIN.top + rows.length * rowHeight;
  const height = bottom + MARGIN.bottom;

  const draw = (width) => {
    const [left, right] = [Math.round(Math.min(gutter, 0.36 * width)), width - MARGIN.right];
    const x = (at) => Math.round(left + ((at - from) / (to - from)) * (right - left));
    const y = (row) => MARGIN.top + row * rowHeight;
    const columnAt = (pixel) => Math.floor(((pixel - left) / (right - left)) * columns);
    const cells = Array.from({ length: SHADES }, () => []);
    rows.forEach(({ values, href }, row) => values.forEach((value, column) => {
      const [begin, end] = [x(from + column * step), x(from + (column + 1) * step)];
      if (value !== null) cells[shade(value)].push(`M${begin} ${y(row)}H${end}v${rowHeight - (href ? 1 : 0)}H${begin}z`);
    }));
    const letters = Math.floor((left - 12) / LETTER_WIDTH);
    const rowLabel = ({ label, href }, row) => {
      const text = h("text.y", { x: left - 8, y: y(row + 0.5) }, label?.length > letters ? `${label.slice(0, letters - 1)}…` : label);
      return label && (href ? h("a", { href, "aria-label": label }, text) : text);
    };
    const ontip = (pixel, down) => {
      const [column, row] = [columnAt(pixel), rows[Math.floor((down - MARGIN.top) / rowHeight)]];
      if (!row || column >= columns) return null;
      if (column < 0) return row.href && tip(row.title, []);
      const [begin, end] = [from + column * step, from + (column + 1) * step];
      const missed = unobserved.reduce((sum, [since, until]) => sum + Math.max(0, Math.min(until, end) - Math.max(since, begin)), 0);
      return tip(row.title, [
        ["From", dayAndClock(begin)],
        ["To", dayAndClock(end)],
        [quantity, format(row.values[column])],
        missed > 0 && ["Not observed", `${Math.ceil((100 * missed) / step)}% of this time`],
      ]);
    };
    const onclick = ({ clientX, currentTarget }) => {
      const column = columnAt(clientX - currentTarget.getBoundingClientRect().left);
      if (column >= 0 && column < columns) zoom(from + column * step, from + (column + 1) * step);
    };
    const band = ([since, until], top, tall) => h("rect", { x: x(since), width: Math.max(1, x(until) - x(since)), y: top, height: tall });
    return h("svg.chart.heat", { width, height, role: "group", "aria-label": name, ontip, onclick },
      h("g.unobserved", unobserved.map((period) => band(period, MARGIN.top, bottom - MARGIN.top))),
      h("g", cells.map((path, level) => h("path", { class: `shade-${level}`, d: path.join("") }))),
      h("rect.frame", { x: left, y: MARGIN.top, width: right - left, height: bottom - MARGIN.top }),
      h("g.unobserved.strip", unobserved.map((period) => band(period, bottom + 1, 3))),
      h("g", rows.map(rowLabel)),
      h("g", timeTicks(from, to, right - left).filter(([at]) => x(at) < width - 26).map(([at, label]) => [
        h("line.grid", { x1: x(at), x2: x(at), y1: bottom, y2: bottom + 6 }),
        h("text.x", { x: x(at), y: height - 5 }, label),
      ])));
  };
  const swatches = Array.from({ length: SHADES - 1 }, (_, level) => h("i.swatch", { class: `shade-${level + 1}` }));
  return h("div.plot", measured(name, height, draw), h("ul.legend",
    h("li", `${quantity}: ${format(least)}`, h("span.swatches", swatches), format(most)),
    rows.some(({ values }) => values.includes(0)) && h("li", h("i.swatch.shade-0"), "0"),
    unobserved.length > 0 && h("li", h("i.swatch.unobserved"), "not observed")));
}
