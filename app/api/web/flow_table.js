// Live flows as rows.

import { h } from "./dom.js";
import { duration, flowText } from "./format.js";
import { flowLink, pathLinks } from "./links.js";
import { ago, number, table } from "./widgets.js";

export function flowTable(summaries) {
  const row = ({ flow, latency, first_seen, updated, ...way }) =>
    h("tr", { key: flowText(flow) },
      h("td", flowLink(flow)),
      h("td", pathLinks(way)),
      [duration(latency), ago(first_seen), ago(updated)].map((cell) => h("td.number", cell)));
  return table(["Flow", "Path", number("Latency"), number("First seen"), number("Updated")], summaries.map(row), { class: "flows" });
}
