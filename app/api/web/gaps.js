// The periods in which telemetry is incomplete, as bands on a chart and as a list.

import { poll } from "./api.js";
import { askEach, hasSeveral, itemsOf } from "./collectors.js";
import * as column from "./columns.js";
import { h } from "./dom.js";
import { age, count, parseTime, sentence, words } from "./format.js";
import { list } from "./list.js";
import { store } from "./store.js";
import { card, quiet } from "./widgets.js";

const LEAST_WIDTH = 2;
/** What the API gives at most. */
const MAX_GAPS = 10_000;
/** The causes that are not counts of the ledger. */
const MEANINGS = {
  down: "The collector was not running",
  disconnected: "It was not connected to the collector",
  damaged: "What damage took from the journal or the index",
  packets_unsaved: "Watched packets that were in memory when the process was killed",
  clock_step: "The clock was stepped, so times before and after do not fit together",
};

export function watchGaps(period, signal) {
  poll(3000, signal, async () => {
    store.gaps = itemsOf(await askEach("gaps", period, signal)).map((gap) => ({ ...gap, from: parseTime(gap.start), to: parseTime(gap.end) }));
  });
}

export const gapsDuring = (from, to) => store.gaps.filter((gap) => gap.from <= to && gap.to >= from);
export const gapText = (gap) => `${gap.stage}: ${words(gap.cause)}${"count" in gap ? ` (${count(gap.count)})` : ""}`;
export const gapKey = (from, to) => gapsDuring(from, to).length > 0 && h("li", h("i.gap"), "incomplete telemetry");

/** `x` places a time, and the bands reach from `top` to `bottom`. */
export function gapBands(from, to, x, top, bottom) {
  return h("g.gaps", gapsDuring(from, to).map((gap) => {
    const [left, right] = [Math.max(from, gap.from), Math.min(to, gap.to)].map((at) => Number(x(at)));
    return h("rect", { x: left, width: Math.max(LEAST_WIDTH, right - left), y: top, height: bottom - top });
  }));
}

export function gapList() {
  const meaning = ({ stage, cause }) => MEANINGS[cause] ?? (store.glossary.counts[stage] ?? store.glossary.counts.sinks)[cause];
  const columns = [
    column.when("From", (gap) => gap.start),
    column.number("For", (gap) => Math.round(gap.to - gap.from), { unit: "ms" }, (length) => age(Math.max(1000, length + 500))),
    hasSeveral() && column.text("Collector", (gap) => gap.collector),
    column.text("Stage", (gap) => sentence(words(gap.stage))),
    column.text("Cause", (gap) => words(gap.cause)),
    column.number("Lost", (gap) => gap.count),
    column.text("Meaning", meaning, { kind: "grow faint" }),
  ];
  return card("Incomplete telemetry", store.gaps.length >= MAX_GAPS ? `the latest ${count(store.gaps.length)} periods in this range` : "in this range",
    store.gaps.length ? list({ id: "gaps", items: store.gaps, columns, sort: "-from", size: 10 }) : quiet("No period is known in which anything was lost."));
}
