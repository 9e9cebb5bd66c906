// RoCEv2's counts: ECN marks, retransmissions, NAKs, congestion notifications and PFC pauses.

import * as column from "./columns.js";
import { h } from "./dom.js";
import { count, duration, plural, sentence } from "./format.js";
import { placeName, queueLink } from "./links.js";
import { list } from "./list.js";
import { card, quiet } from "./widgets.js";

export const COUNT_TYPES = { roce: "RoCEv2", ecn_marks: "ECN marks", pfc_pause: "PFC pauses" };
const NOUNS = { retransmissions: "retransmission", naks: "NAK", cnps: "CNP", unmatched_naks: "unmatched NAK", unmatched_cnps: "unmatched CNP" };

function share(marked, packets) {
  const percent = (100 * marked) / Math.max(packets, marked);
  return percent < 1 ? "under 1%" : `${Math.round(percent)}%`;
}

export const markingQueues = ({ marks = [] }) => marks.map((queue, at) => [at > 0 && ", ", queueLink(queue)]);

export function countsDetail(event) {
  const parts = Object.entries(NOUNS).map(([field, noun]) => event[field] && plural(event[field], noun));
  if (event.ecn_marked) parts.unshift(`${event.flow ? share(event.ecn_marked, event.packets) : count(event.ecn_marked)} marked`);
  if (event.pauses) parts.push(`${plural(event.pauses, "pause")} ${event.direction}${"priority" in event ? ` for priority ${event.priority}` : ""}`);
  const [text, period] = [parts.filter(Boolean).join(", "), ` in ${duration(event.duration)}`];
  return h("span", { title: text + period }, text, h("span.faint", period));
}

/** Of one flow's `roce` events. */
export function roceCard({ items: events, more }) {
  const title = "RoCEv2 marks, NAKs and notifications";
  if (!events.length) return card(title, null, quiet("No mark, retransmission, NAK or congestion notification was reported."));
  const fields = Object.keys(NOUNS).filter((field) => !field.startsWith("unmatched") || events.some((event) => field in event));
  const columns = [
    column.when("Until", (it) => it.time),
    column.span("Period", (it) => it.duration),
    column.number("Packets", (it) => it.packets),
    column.number("Marked", (it) => it.ecn_marked, { cell: (it) => (it.ecn_marked ? share(it.ecn_marked, it.packets) : count()) }),
    column.text("Marked by", (it) => it.marks?.map(placeName).join(", "), { kind: "grow", cell: (it) => (it.marks ? markingQueues(it) : it.ecn_marked && h("span.faint", "not known")) }),
    ...fields.map((field) => column.number(sentence(`${NOUNS[field]}s`), (it) => it[field])),
  ];
  const aside = more > 0 ? `the latest ${count(events.length)} of ${count(events.length + more)}; narrow the range for others` : "of reported packets";
  return card(title, aside, list({ id: "roce", items: events, columns, size: 10 }));
}
