import { hasSeveral } from "../collectors.js";
import * as column from "../columns.js";
import { findings, lossesOf, lost, meaning } from "../diagnosis.js";
import { h } from "../dom.js";
import { age, bytes, count, parseTime, rate, sentence, words } from "../format.js";
import { gapList } from "../gaps.js";
import { list } from "../list.js";
import { here } from "../router.js";
import { isCollector, lastHeard, rateOf, store, total } from "../store.js";
import { ago, badge, card, heading, quiet } from "../widgets.js";

/** What each stage takes in, and the few counts that say what became of it. */
const STAGES = {
  reporter: { unit: "reports", input: (own) => own.reports_received, shown: ["reports_filtered", "reports_forwarded"] },
  delivery: { unit: "resent", input: (own) => own.essential_resent, shown: ["essential_kept"] },
  translator: { unit: "DTA reports", input: (own) => own.dta_received, shown: ["key_writes", "appends"] },
  responder: { unit: "RoCEv2 packets", input: (own) => own.packets_received, shown: ["writes", "duplicates"] },
  collector: { unit: "records", input: (own) => own.entries_drained + own.slots_drained, shown: ["records_applied", "records_superseded"] },
  baseline: { unit: "reports", input: (own) => own.reports_received, shown: ["reports_decoded", "flows"] },
  journal: { unit: "events", input: (own) => own.events_written, shown: ["events_queued", "bytes"] },
  stats_store: { unit: "batches", input: (own) => own.batches_written, shown: ["batches_waiting", "bytes"] },
  index: { unit: "events", input: (own) => own.events_indexed, shown: ["events_pending", "bytes"] },
  archive: { unit: "packets", input: (own) => own.packets_received, shown: ["packet_bytes", "incident_bytes"] },
  alerts: { unit: "alerts", input: (own) => own.fired, shown: ["open", "messages_delivered", "messages_pending"], lossNames: ["messages_refused", "messages_missed"] },
  sinks: { unit: "events", input: (own) => own.events_delivered, shown: ["events_pending", "retries"] },
};

const amount = (name, value) => (name.endsWith("bytes") ? bytes : count)(value);
const label = (name) => sentence(words(name)).replace(/^(Dta|Rdma)/, (word) => word.toUpperCase());

/** The stages in order, each with a way to find its account in a ledger. */
function stages(source) {
  // A collector waits for these. A NIC leaves it no responder, and a switch sends no account of its delivery.
  const isAwaited = (kind) => source.status.command === "collector" && ["reporter", "translator"].includes(kind);
  const own = Object.keys(STAGES).filter((kind) => kind !== "sinks" && (source.ledger[kind] || isAwaited(kind)));
  return [
    ...own.map((kind) => ({ kind, title: label(kind), find: (ledger) => ledger[kind] })),
    ...Object.keys(source.ledger.sinks ?? {}).map((name) => ({ kind: "sinks", title: `${sentence(name)} sink`, find: (ledger) => ledger.sinks?.[name] })),
  ];
}

function stageBox(source, { kind, title, find }) {
  const own = find(source.ledger);
  if (!own) return h("li.stage.absent", h("h2", title, badge("warn", "not connected")));
  const { unit, input, shown, lossNames = lossesOf(kind) } = STAGES[kind];
  const pace = (read) => rateOf(source, (ledger) => find(ledger) && read(find(ledger)));
  const losses = lossNames.map((name) => [name, (past) => lost(past, name)]).filter(([, read]) => read(own) > 0);
  const line = (name, text, tone) => h("div", { class: tone, title: store.glossary.counts[kind]?.[name] }, h("dt", label(name)), h("dd", text));
  const isGone = kind === "translator" && source.status.translator_connected === false;
  const state = own.error || own.receivers_failing > 0 || isGone ? ["bad", isGone ? "not connected" : "failing"]
    : losses.some(([, read]) => pace(read) > 0) ? ["warn", "losing"]
    : pace(input) > 0 ? ["good", "flowing"] : ["plain", "idle"];
  return h("li.stage",
    h("h2", title, badge(...state)),
    h("div.value", rate(pace(input)), h("small", ` ${unit}/s`)),
    h("dl",
      line("in all", count(input(own))),
      shown.map((name) => line(name, amount(name, own[name]))),
      losses.length ? losses.map(([name, read]) => line(name, count(read(own)), "alarm")) : line("lost", "0")));
}

function account(source, { kind, title, find }) {
  const own = find(source.ledger);
  const row = (text, help, name, read) =>
    ({ text, help, name, total: read(own), pace: store.glossary.gauges[kind][name] ? undefined : (rateOf(source, (ledger) => find(ledger) && read(find(ledger))) ?? null) });
  const items = Object.entries(store.glossary.counts[kind] ?? {}).flatMap(([name, help]) =>
    typeof own[name] === "object"
      ? Object.keys(own[name]).map((part) => row(`${label(name)}: ${words(part)}`, meaning(kind, part) ?? help, name, (past) => past[name]?.[part]))
      : row(label(name), help, name, (past) => past[name]));
  const columns = [
    column.text("Count", (it) => it.text, { kind: "grow", cell: (it) => h("span", { title: it.help }, it.text) }),
    column.number("Total", (it) => it.total, { cell: (it) => amount(it.name, it.total) }),
    column.number("A second", (it) => it.pace, {}, (pace) => pace !== undefined && rate(pace)),
  ];
  const rowAttributes = (it) => ({ key: it.text, class: !it.total && "faint" });
  return card(title, null, list({ id: title.toLowerCase().replace(/\W+/g, "-"), items, columns, size: 60, attributes: { class: "account" }, rowAttributes }));
}

function senders({ ledger }) {
  const hasTrouble = (sender) => total(sender.rejected) + sender.reports_lost_upstream > 0;
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const items = (ledger.senders ?? []).toSorted((a, b) => hasTrouble(b) - hasTrouble(a) || order(a.address, b.address));
  const causes = ({ rejected }) => Object.entries(rejected).map(([cause, number]) => `${count(number)} ${cause}`).join(", ") || h("span.faint", "none");
  const columns = [
    column.text("Address", (it) => it.address ?? "all others"),
    column.number("Reports", (it) => it.reports_received),
    column.number("Lost on the way", (it) => it.reports_lost_upstream),
    column.when("Last heard", (it) => it.last_seen, { kind: "number", cell: (it) => ago(it.last_seen) }),
    column.number("Rejected", (it) => total(it.rejected), { cell: causes }),
  ];
  return card("Senders", items.length > 1 && "those with losses first",
    items.length ? list({ id: "senders", items, columns, size: 10, rowAttributes: ({ address }) => ({ key: address }) }) : quiet("No switch has sent anything."));
}

function verdicts(source) {
  const hasInput = stages(source).some(({ kind, find }) => find(source.ledger) && STAGES[kind].input(find(source.ledger)) > 0);
  const fine = hasInput
    ? { tone: "good", title: "The pipeline is healthy", detail: "Each stage accounts for all that it took in, and nothing is being lost." }
    : { tone: "warn", title: "Nothing has arrived", detail: "Check that reporter.translator, on each reporter, names this translator." };
  const all = findings(source);
  const notice = ({ tone, title, detail }) => h("div.notice.finding", { class: tone }, h("strong", title), h("p", detail));
  return h("section.findings", { "aria-label": "Diagnosis" }, (all.length ? all : [fine]).map(notice));
}

function picker(source) {
  const tone = (other) => (other.problem ? "bad" : other.ledger ? (findings(other)[0]?.tone ?? "good") : "plain");
  const choice = (other) => h("a", { id: `collector-${other.name}`, href: here({ collector: other.name }), "aria-current": other === source && "true" }, h("i.dot", { class: tone(other) }), other.name);
  return hasSeveral() && h("nav.segments", { "aria-label": "Collectors" }, store.collectors.map(choice));
}

export function pipeline({ collector }) {
  function render() {
    const source = store.collectors.find(({ name }) => name === collector) ?? store.own;
    if (source.problem || !source.ledger) return [heading("Pipeline", null, picker(source)), source.problem ? h("p.notice.bad", sentence(source.problem)) : quiet("Loading…")];
    const { command, version, started } = source.status;
    return [
      heading("Pipeline", `hopscope ${version}, running “${command}” for ${age(lastHeard() - parseTime(started))}. The counts are those since then.`, picker(source)),
      verdicts(source),
      h("ol.stages", { "aria-label": "Stages" }, stages(source).map((stage) => stageBox(source, stage))),
      isCollector() && gapList(),
      source.ledger.reporter && senders(source),
      h("div.accounts", stages(source).filter(({ find }) => find(source.ledger)).map((stage) => account(source, stage))),
    ];
  }
  return { title: "Pipeline", isReady: () => true, render };
}
