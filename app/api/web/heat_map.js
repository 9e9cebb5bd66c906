// Cells of colour, with time from left to right.

import { h, measured } from "./dom.js";
import { dragging } from "./drag.js";
import { dayAndClock, parseTime } from "./format.js";
import { showPeriod } from "./range.js";
import { timeAxis } from "./time_axis.js";
import { tip } from "./tooltip.js";

const MARGIN = { right: 16, top: 8, bottom: 24 };
const SHADES = 9;
const LETTER_WIDTH = 6.2;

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
 * where there is nothing, and perhaps a `label` and an `href`. Dragging chooses a period, and a click the minutes around a column.
 */
export function heatMap({ name, map, rows, rowHeight, gutter, quantity, format }) {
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
    const around = (share) => {
      const [begin, margin] = [from + Math.min(columns - 1, Math.floor(share * columns)) * step, Math.max(5 * step, 120_000)];
      showPeriod(begin - margin, begin + step + margin);
    };
    const plot = { left, right, top: MARGIN.top, bottom };
    const [handlers, selection] = dragging(name, plot, (...ends) => showPeriod(...ends.map((end) => from + end * (to - from))), around);
    const band = ([since, until], top, tall) => h("rect", { x: x(since), width: Math.max(1, x(until) - x(since)), y: top, height: tall });
    return h("svg.chart.heat", { width, height, role: "group", "aria-label": name, ontip, ...handlers },
      h("g.unobserved", unobserved.map((period) => band(period, MARGIN.top, bottom - MARGIN.top))),
      h("g", cells.map((path, level) => h("path", { class: `shade-${level}`, d: path.join("") }))),
      h("rect.frame", { x: left, y: MARGIN.top, width: right - left, height: bottom - MARGIN.top }),
      h("g.unobserved.strip", unobserved.map((period) => band(period, bottom + 1, 3))),
      h("g", rows.map(rowLabel)),
      timeAxis(from, to, x, plot),
      selection);
  };
  const swatches = Array.from({ length: SHADES - 1 }, (_, level) => h("i.swatch", { class: `shade-${level + 1}` }));
  return h("div.plot", measured(name, height, draw), h("ul.legend",
    h("li", `${quantity}: ${format(least)}`, h("span.swatches", swatches), format(most)),
    rows.some(({ values }) => values.includes(0)) && h("li", h("i.swatch.shade-0"), "0"),
    unobserved.length > 0 && h("li", h("i.swatch.unobserved"), "not observed")));
}
