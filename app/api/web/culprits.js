// The flows that filled a queue, with their shares.

import { h } from "./dom.js";
import { flowLink } from "./links.js";
import { bar, table } from "./widgets.js";

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export function culpritTable(culprits) {
  const row = ({ flow, share }) => h("tr", h("td", flowLink(flow)), h("td.grow", h("span.gauge", h("span", percent(share)), bar(share, "congested"))));
  return table(["Culprit", "Share of the bytes"], culprits.map(row));
}
