// Who filled a queue, with their shares and what those rest on, and who suffered.

import * as column from "./columns.js";
import { h } from "./dom.js";
import { count, flowText, plural } from "./format.js";
import { flowLink } from "./links.js";
import { list } from "./list.js";
import { href } from "./router.js";

function group({ by, prefix }) {
  const [word, filter] = by.startsWith("source") ? ["from", "src_ip"] : ["to", "dst_ip"];
  const address = by.endsWith("prefix") ? prefix : prefix.split("/")[0];
  return { text: `all flows ${word} ${address}`, filter: { [filter]: address } };
}

/** Such as all flows from one rack. */
const labelled = ({ end, label, value }) => group({ by: `${end}_prefix`, prefix: `${label}=${value}` });
const groupOf = (culprit) => (culprit.label ? labelled(culprit) : group(culprit));

export const culpritLink = (culprit) => (culprit.flow ? flowLink(culprit.flow) : h("a.flow", { href: href("flows", groupOf(culprit).filter) }, groupOf(culprit).text));

/** Of an event or an answer: the flows, and then the groups. */
export const blamed = ({ culprits = [], culprit_groups = [], culprit_labels = [] }) => [...culprits, ...culprit_groups, ...culprit_labels];

export function culpritTable(blame, id = "culprits") {
  const columns = [
    column.text("Culprit", (it) => (it.flow ? flowText(it.flow) : groupOf(it).text), { cell: culpritLink }),
    column.share("Share of the bytes", (it) => it.share, "congested"),
  ];
  return blamed(blame).length > 0 && list({ id, items: blamed(blame), columns, size: 10 });
}

export function victimTable(victims, id = "victims") {
  const columns = [
    column.flow("Victim", (it) => it.flow, { kind: "grow" }),
    column.span("Waited", (it) => it.delay),
    column.number("Packets lost", (it) => it.drops),
  ];
  return victims.length > 0 && list({ id, items: victims, columns, size: 10 });
}

export function evidenceText({ culprits, evidence }) {
  if (!evidence) return false;
  const taken = evidence.sampling ? `${plural(evidence.reports, "sample")}, taken at one packet in ${count(evidence.sampling)},` : plural(evidence.reports, "report");
  const reports = `${taken} from while the queue ${evidence.basis === "standing" ? "stood" : "grew"}`;
  return culprits?.length ? `The shares rest on ${reports}.` : `No single flow stands out in ${reports}.`;
}
