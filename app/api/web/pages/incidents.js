import { download, get, hasSettled, poll } from "../api.js";
import { h, redraw } from "../dom.js";
import { age, bytes, count, duration, parseTime, plural, sentence, words } from "../format.js";
import { flowLink, queueHref } from "../links.js";
import { href } from "../router.js";
import { badge, card, heading, number, quiet, refusal, table, time, timeRange } from "../widgets.js";

const SHOWN = 50;
const SHOWN_FLOWS = 100;
const BADGES = { congestion: ["bad", "Congestion"], drops: ["warn", "Drops"], reroute: ["info", "Reroute"], flapping: ["warn", "Flapping"], imbalance: ["warn", "Imbalance"], straggler: ["warn", "Straggler"], slow_hop: ["warn", "Slow hop"] };
const when = (item) => time({ time: item.time, at: parseTime(item.time) });

function lasted(nanoseconds) {
  if (nanoseconds === undefined) return badge("info", "Open");
  return nanoseconds < 120e9 ? duration(nanoseconds) : age(nanoseconds / 1e6);
}

function incidentRow(incident) {
  const { id, kind, summary, flows, flow_count, event } = incident;
  const rest = flow_count > SHOWN_FLOWS && h("li.faint", `and ${count(flow_count - SHOWN_FLOWS)} more`);
  return h("tr.incident", { key: id },
    h("td", when(incident)),
    h("td", badge(...BADGES[kind])),
    h("td.number", lasted(incident.duration)),
    h("td.grow", h("details",
      h("summary", summary, h("span.faint", ` ${plural(flow_count, "flow")}, incident ${id}`)),
      h("ul.flow-list", flows.slice(0, SHOWN_FLOWS).map((flow) => h("li", flowLink(flow))), rest))),
    h("td", event ? h("a", { href: href("why", { event }) }, "Why") : h("a", { href: queueHref(incident) }, "Port")));
}

export function incidents(parameters, signal) {
  const { since, picker } = timeRange("incidents", { range: "1h", ...parameters });
  const found = poll(3000, signal, () => get("incidents", { since, limit: SHOWN }, signal));
  const files = poll(3000, signal, async () => (await get("incident-files", {}, signal)).items.slice(0, SHOWN));
  const saving = { error: null };
  const save = (name) => download(`incident-files/${encodeURIComponent(name)}`, name).then(() => null, (error) => error).then((error) => {
    saving.error = error;
    redraw();
  });
  const fileRow = (file) =>
    h("tr", { key: file.name },
      h("td", when(file)),
      h("td.grow", sentence(words(file.cause))),
      h("td.number", count(file.reports)),
      h("td.number", bytes(file.bytes)),
      h("td", h("button.button", { onclick: () => save(file.name) }, "Download")));
  const render = () => [
    heading("Incidents", "One item for each cause, with its flows under it.", picker),
    refusal(found) || refusal(saving),
    found.value?.is_partial && h("p.notice.warn", "Some incidents may be missing, because the history lacks part of this time."),
    found.value && card("Causes", found.value.more > 0 && `the latest ${SHOWN}`,
      found.value.items.length ? table(["Began", "Kind", number("Lasted"), "What happened", ""], found.value.items.map(incidentRow)) : quiet("No congestion, drop or path change in this time.")),
    files.value && card("Incident files", ["open one with ", h("code", "hopscope open FILE")],
      files.value.length ? table(["Time", "Cause", number("Reports"), number("Size"), ""], files.value.map(fileRow)) : quiet("The flight recorder has written no file.")),
  ];
  return { title: "Incidents", isReady: () => hasSettled(found) && hasSettled(files), render };
}
