// The periods in which telemetry is incomplete, as bands on a chart and as a list.

import { h } from "./dom.js";
import { age, count, moment, sentence, words } from "./format.js";
import { store } from "./store.js";
import { card, number, quiet, table } from "./widgets.js";

const LEAST_WIDTH = 2;
const SHOWN = 20;
/** The causes that are not counts of the ledger. */
const MEANINGS = {
  down: "The collector was not running",
  disconnected: "It was not connected to the collector",
  damaged: "What damage took from the journal or the index",
  packets_unsaved: "Watched packets that were in memory when the process was killed",
  clock_step: "The clock was stepped, so times before and after do not fit together",
};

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
  const row = (gap) =>
    h("tr", { key: `${gap.start} ${gap.stage} ${gap.cause}` },
      h("td", moment(gap.from)),
      h("td.number", age(Math.max(1000, gap.to - gap.from + 500))),
      h("td", sentence(words(gap.stage))),
      h("td", words(gap.cause)),
      h("td.number", count(gap.count)),
      h("td.grow.faint", meaning(gap)));
  const columns = ["From", number("For"), "Stage", "Cause", number("Lost"), "Meaning"];
  return card("Incomplete telemetry", store.gaps.length > SHOWN && `the latest ${SHOWN} periods`,
    store.gaps.length ? table(columns, store.gaps.slice(0, SHOWN).map(row)) : quiet("No period is known in which anything was lost."));
}
