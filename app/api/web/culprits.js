// Who filled a queue, with their shares and what those rest on.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { flowLink } from "./links.js";
import { href } from "./router.js";
import { bar, table } from "./widgets.js";

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

function groupLink({ by, prefix }) {
  const [word, filter] = by.startsWith("source") ? ["from", "src_ip"] : ["to", "dst_ip"];
  const address = by.endsWith("prefix") ? prefix : prefix.split("/")[0];
  return h("a.flow", { href: href("flows", { [filter]: address }) }, `all flows ${word} ${address}`);
}

export const culpritLink = (culprit) => (culprit.flow ? flowLink(culprit.flow) : groupLink(culprit));

/** Of an event or an answer: the flows, and then the groups. */
export const blamed = ({ culprits = [], culprit_groups = [] }) => [...culprits, ...culprit_groups];

export function culpritTable(blame) {
  const row = (culprit) => h("tr", h("td", culpritLink(culprit)), h("td.grow", h("span.gauge", h("span", percent(culprit.share)), bar(culprit.share, "congested"))));
  return blamed(blame).length > 0 && table(["Culprit", "Share of the bytes"], blamed(blame).map(row));
}

export function evidenceNote({ culprits, evidence }) {
  if (!evidence) return false;
  const reports = `${plural(evidence.reports, "report")} from while the queue ${evidence.basis === "standing" ? "stood" : "grew"}`;
  return h("p.prose.faint", culprits?.length ? `The shares rest on ${reports}.` : `No single flow stands out in ${reports}.`);
}
