import { hasSettled, poll } from "../api.js";
import { h } from "../dom.js";
import { parseTime } from "../format.js";
import { filterForm } from "../forms.js";
import { fileTable, loadFiles } from "../incident_files.js";
import { KINDS, kindName, timeline, watchIncidents, watchWorst } from "../incident_list.js";
import { pick } from "../router.js";
import { card, heading, quiet, refusal } from "../widgets.js";

const TYPED = ["node", "egress_port", "src_ip", "dst_ip"];
const FIELDS = [
  { name: "kind", label: "Kind", choices: [["", "All kinds"], ...KINDS.map((kind) => [kind, kindName(kind)])] },
  { name: "severity", label: "Severity", choices: [["", "All severities"], ["warning,critical", "Warning or worse"], ["critical", "Critical"], ["warning", "Warning"], ["info", "Info"]] },
  ...TYPED,
];
/** A flow's page links here with them, and they then get fields too. */
const OTHERS = ["queue_id", "src_port", "dst_port", "protocol", "qp"];

export function incidents(parameters, signal, range) {
  const filter = pick(parameters, ["kind", "severity", ...TYPED, ...OTHERS]);
  const list = watchIncidents(filter, range, signal, { prefix: "", size: 25 });
  const worst = watchWorst(filter, range, signal);
  const files = poll(5000, signal, async () => (await loadFiles(signal)).filter((file) => parseTime(file.last) >= range.from && (range.isLive || parseTime(file.first) <= range.to)));
  const render = () => [
    heading("Incidents", "One item for each cause."),
    filterForm([...FIELDS, ...OTHERS.filter((name) => name in filter)], list),
    list.value && [timeline(worst, range), h("section.card", { "aria-label": "Incidents" }, list.body())],
    card("Incident files", ["open one with ", h("code", "hopscope open FILE")],
      refusal(files) || (files.value?.length ? fileTable(files.value) : quiet(files.value ? "The flight recorder has no file of this range." : "Loading…"))),
  ];
  return { title: "Incidents", isReady: () => hasSettled(list), render };
}
