// RoCEv2's counts: ECN marks, retransmissions, NAKs, congestion notifications and PFC pauses.

import { h } from "./dom.js";
import { count, duration, plural, sentence } from "./format.js";
import { queueLink } from "./links.js";
import { card, number, quiet, table, time } from "./widgets.js";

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
  if (event.pauses) parts.push(`${plural(event.pauses, "pause")} ${event.direction} for priority ${event.priority}`);
  const [text, period] = [parts.filter(Boolean).join(", "), ` in ${duration(event.duration)}`];
  return h("span", { title: text + period }, text, h("span.faint", period));
}

/** Of one flow's `roce` events. */
export function roceCard(events) {
  const title = "RoCEv2 marks, NAKs and notifications";
  if (!events.length) return card(title, null, quiet("No mark, retransmission, NAK or congestion notification was reported."));
  const fields = Object.keys(NOUNS).filter((field) => !field.startsWith("unmatched") || events.some((event) => field in event));
  const row = (event) =>
    h("tr", { key: event.id },
      h("td", time(event)),
      h("td.number", duration(event.duration)),
      h("td.number", count(event.packets)),
      h("td.number", event.ecn_marked ? share(event.ecn_marked, event.packets) : count()),
      h("td.grow", event.marks ? markingQueues(event) : event.ecn_marked && h("span.faint", "not known")),
      fields.map((field) => h("td.number", count(event[field]))));
  const columns = ["Until", ...["Period", "Packets", "Marked"].map(number), "Marked by", ...fields.map((field) => number(sentence(`${NOUNS[field]}s`)))];
  return card(title, "of reported packets", table(columns, events.map(row)));
}
