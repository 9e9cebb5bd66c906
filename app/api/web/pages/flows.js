import { get, hasSettled, poll } from "../api.js";
import { h } from "../dom.js";
import { EVENT_FILTERS, FLOW_FILTERS, filterForm } from "../filters.js";
import { flowTable } from "../flow_table.js";
import { plural } from "../format.js";
import { href, pick } from "../router.js";
import { detector, store } from "../store.js";
import { empty, heading, pager, refusal } from "../widgets.js";

const PAGE = 50;

export function flows(parameters, signal) {
  const filter = pick(parameters, FLOW_FILTERS);
  const load = () => get("flows", { ...filter, cursor: parameters.cursor, limit: PAGE }, signal);
  // New flows would push the rows from under the pointer, so the list stays while it is in use.
  const isInUse = () => document.querySelector("table.flows:hover, table.flows:focus-within");
  let latest;
  const page = poll(3000, signal, async () => (latest = latest && isInUse() ? latest : await load()));
  const form = filterForm("flows", FLOW_FILTERS, parameters);

  function body({ items }) {
    if (items.length) return flowTable(items);
    if (!detector().flows && !filter.at) return empty("There are no live flows.");
    const past = h("a", { href: href("events", { ...pick(filter, EVENT_FILTERS), type: "flow_path" }) }, "Look for one that has ended.");
    return h("p.empty", "No live flow matches. ", past);
  }

  const render = () => [
    heading("Flows", filter.at ? "Those that were live then, the newest first." : `${plural(detector().flows, "live flow")} in all, the newest first.`),
    form,
    refusal(page),
    page.value?.is_partial && h("p.empty", "Some may be missing: the index lacks part of that time, or has yet to read it."),
    page.value && h("section.card", body(page.value)),
    pager("flows", parameters, page.value?.next),
  ];
  return { title: "Flows", isReady: () => hasSettled(page), render };
}
