import { hasSettled } from "../api.js";
import { h } from "../dom.js";
import { watchFlows } from "../flow_table.js";
import { dayAndClock, plural } from "../format.js";
import { filterForm, typedFilters } from "../forms.js";
import { href, pick } from "../router.js";
import { empty, heading, quiet } from "../widgets.js";

const FILTERS = [...new Set([...typedFilters("flows"), "egress_port"])];

export function flows(parameters, signal, range) {
  const filter = pick(parameters, FILTERS);
  const isFiltered = Object.keys(filter).length > 0;
  const list = watchFlows(filter, range, signal);

  function body({ items, before }) {
    if (items.length || before) return list.table();
    if (!isFiltered) return range.isLive ? empty("There are no live flows.") : quiet("No flow was live at the end of this range.");
    const past = h("a", { href: href("events", { ...filter, egress_port: null, type: "flow_path" }) }, "Look for one that had ended.");
    return h("p.empty", `No flow that ${range.isLive ? "is live" : "was live then"} matches. `, past);
  }

  function subtitle({ items, before, more }) {
    const all = plural(before + items.length + more, range.isLive ? "live flow" : "flow");
    return `${all} ${isFiltered ? "matching" : "in all"}${range.isLive ? "" : ` at ${dayAndClock(range.to)}, the end of the range`}.`;
  }

  const render = () => [
    heading("Flows", list.value && subtitle(list.value)),
    filterForm(FILTERS, list),
    list.value && h("section.card", body(list.value)),
  ];
  return { title: "Flows", isReady: () => hasSettled(list), render };
}
