// Folds the many events of one happening into one item.

import { plural } from "./format.js";
import { queueKey } from "./links.js";

const BURST_GAP_MS = 1000;
/** A congestion event lists only the first flows that were seen in it. */
export const LISTED_FLOWS = 32;

export const mayOmitFlows = ({ flows }) => flows.length >= LISTED_FLOWS;
export const flowCount = (event) => (mayOmitFlows(event) ? `${event.flows.length} or more` : `${event.flows.length}`);
export const flowsSeen = (event) => `${mayOmitFlows(event) ? `${flowCount(event)} flows` : plural(event.flows.length, "flow")} seen`;

/** Groups the events of a list that share a key and follow each other closely. All is newest first. */
export function bursts(list, keyOf) {
  const all = [];
  const open = new Map();
  for (const event of list.items) {
    const key = keyOf(event);
    if (!(open.get(key)?.first.at - event.at <= BURST_GAP_MS)) {
      open.set(key, { events: [] });
      all.push(open.get(key));
    }
    open.get(key).first = event;
    open.get(key).events.push(event);
  }
  // Those at the far end of a list may go on beyond it.
  for (const burst of all) burst.isPartial = Boolean(list.older) && burst.first.at - list.items.at(-1).at <= BURST_GAP_MS;
  return all;
}

export const dropBursts = (list) => bursts(list, (event) => `${queueKey(event)} ${event.drop_code}`);

/** Pairs each start of congestion with its end. Either may be missing; `latest` is the later one. */
export function episodes(events) {
  const all = [];
  const unmatched = new Map();
  for (const event of events) {
    const key = queueKey(event);
    const ended = event.reason === "start" && unmatched.get(key);
    unmatched.delete(key);
    if (ended) Object.assign(ended, { start: event, first: event });
    else all.push({ [event.reason]: event, first: event, latest: event });
    if (event.reason === "end") unmatched.set(key, all.at(-1));
  }
  return all;
}
