import { findings, lossesOf, lost, meaning } from "../diagnosis.js";
import { h } from "../dom.js";
import { age, bytes, count, parseTime, rate, sentence, words } from "../format.js";
import { gapList } from "../gaps.js";
import { isCollector, lastHeard, rateOf, store, total } from "../store.js";
import { ago, badge, card, heading, number, quiet, table } from "../widgets.js";

const SHOWN_SENDERS = 200;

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
  sinks: { unit: "events", input: (own) => own.events_delivered, shown: ["events_pending", "retries"] },
};

const amount = (name, value) => (name.endsWith("bytes") ? bytes : count)(value);
const label = (name) => sentence(words(name)).replace(/^(Dta|Rdma)/, (word) => word.toUpperCase());

/** The stages in order, each with a way to find its account in a ledger. */
function stages() {
  // A collector waits for these. A NIC leaves it no responder, and a switch sends no account of its delivery.
  const isAwaited = (kind) => store.status.command === "collector" && ["reporter", "translator"].includes(kind);
  const own = Object.keys(STAGES).filter((kind) => kind !== "sinks" && (store.ledger[kind] || isAwaited(kind)));
  return [
    ...own.map((kind) => ({ kind, title: label(kind), find: (ledger) => ledger[kind] })),
    ...Object.keys(store.ledger.sinks ?? {}).map((name) => ({ kind: "sinks", title: `${sentence(name)} sink`, find: (ledger) => ledger.sinks?.[name] })),
  ];
}

function stageBox({ kind, title, find }) {
  const own = find(store.ledger);
  if (!own) return h("li.stage.absent", h("h2", title, badge("warn", "not connected")));
  const { unit, input, shown } = STAGES[kind];
  const pace = (read) => rateOf((ledger) => find(ledger) && read(find(ledger)));
  const losses = lossesOf(kind).map((name) => [name, (past) => lost(past, name)]).filter(([, read]) => read(own) > 0);
  const line = (name, text, tone) => h("div", { class: tone, title: store.glossary.counts[kind]?.[name] }, h("dt", label(name)), h("dd", text));
  const isGone = kind === "translator" && store.status.translator_connected === false;
  const state = own.error || isGone ? ["bad", isGone ? "not connected" : "failing"]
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

function account({ kind, title, find }) {
  const own = find(store.ledger);
  const row = (text, help, name, read) =>
    h("tr", { key: text, class: !read(own) && "faint" },
      h("td.grow", { title: help }, text),
      h("td.number", amount(name, read(own))),
      h("td.number", !store.glossary.gauges[kind][name] && rate(rateOf((ledger) => find(ledger) && read(find(ledger))))));
  const rows = Object.entries(store.glossary.counts[kind] ?? {}).map(([name, help]) =>
    typeof own[name] === "object"
      ? Object.keys(own[name]).map((part) => row(`${label(name)}: ${words(part)}`, meaning(kind, part) ?? help, name, (past) => past[name][part]))
      : row(label(name), help, name, (past) => past[name]));
  return card(title, null, table(["Count", number("Total"), number("A second")], rows, { class: "account" }));
}

function senders() {
  const all = store.ledger.senders ?? [];
  const trouble = (sender) => total(sender.rejected) + sender.reports_lost_upstream;
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const sorted = all.toSorted((a, b) => (trouble(b) > 0) - (trouble(a) > 0) || order(a.address, b.address));
  const row = (sender) =>
    h("tr", { key: sender.address },
      h("td", sender.address ?? "all others"),
      [count(sender.reports_received), count(sender.reports_lost_upstream), ago(sender.last_seen)].map((cell) => h("td.number", cell)),
      h("td.number", Object.entries(sender.rejected).map(([cause, number]) => `${count(number)} ${cause}`).join(", ") || h("span.faint", "none")));
  const columns = ["Address", number("Reports"), number("Lost on the way"), number("Last heard"), number("Rejected")];
  return card("Senders", all.length > SHOWN_SENDERS && `${SHOWN_SENDERS} of ${count(all.length)}, those with losses first`,
    all.length ? table(columns, sorted.slice(0, SHOWN_SENDERS).map(row)) : quiet("No switch has sent anything."));
}

function verdicts() {
  const hasInput = stages().some(({ kind, find }) => find(store.ledger) && STAGES[kind].input(find(store.ledger)) > 0);
  const fine = hasInput
    ? { tone: "good", title: "The pipeline is healthy", detail: "Each stage accounts for all that it took in, and nothing is being lost." }
    : { tone: "warn", title: "Nothing has arrived", detail: "Check that reporter.translator, on each reporter, names this translator." };
  const all = findings();
  const notice = ({ tone, title, detail }) => h("div.notice.finding", { class: tone }, h("strong", title), h("p", detail));
  return h("section.findings", { "aria-label": "Diagnosis" }, (all.length ? all : [fine]).map(notice));
}

export function pipeline() {
  function render() {
    const { command, version, started } = store.status;
    return [
      heading("Pipeline", `hopscope ${version}, running “${command}” for ${age(lastHeard() - parseTime(started))}`),
      verdicts(),
      h("ol.stages", { "aria-label": "Stages" }, stages().map(stageBox)),
      isCollector() && gapList(),
      store.ledger.reporter && senders(),
      h("div.accounts", stages().filter(({ find }) => find(store.ledger)).map(account)),
    ];
  }
  return { title: "Pipeline", isReady: () => true, render };
}
