// Says in words what the ledger means.

import { age, count, parseTime, plural, sentence, words } from "./format.js";
import { lastHeard, rateOf, store, total } from "./store.js";

const SILENCE_MS = 5000;
const TITLES = [
  [/^alerts do not reach |^\S+ has refused or missed \d+ alerts /, "Alerts are not being delivered"],
  [/^(the journal|the index|packets|statistics|an incident file|a file) /, "Stored data needs attention"],
];

/** The names of a stage's counts that stand for something lost. */
export const lossesOf = (stage) => Object.keys(store.glossary.losses[stage]);

/** One of those counts, in a stage's account. A report that came late is not lost. */
export function lost(account, name) {
  const found = name === "reports_lost_upstream" ? account?.reports_late : 0;
  return typeof account?.[name] === "object" ? total(account[name]) : (account?.[name] ?? 0) - (found ?? 0);
}

const finding = (tone, title, detail) => ({ tone, title, detail });
export const meaning = (stage, cause) => store.glossary.rejected[stage]?.[cause];

function causes(stage, tally) {
  const explain = ([cause, number]) => `${count(number)} as ${cause}${meaning(stage, cause) ? ` (${meaning(stage, cause)})` : ""}`;
  return Object.entries(tally).sort((a, b) => b[1] - a[1]).slice(0, 3).map(explain).join("; ");
}

function peers({ status, ledger }) {
  const hasReporterLeft = ledger.reports_received > 0 && !ledger.senders;
  return [
    status.translator_connected === false &&
      finding("bad", "No translator is connected",
        "Nothing can reach this collector without one. Start “hopscope translator” with control.collector set to this collector’s control address, and the same control.token."),
    status.command === "collector" && (!ledger.reporter || hasReporterLeft) &&
      finding("warn", hasReporterLeft ? "No reporter is connected any more" : "No reporter is connected",
        "Start “hopscope reporter” with control.collector set to this collector’s control address. Switches that send DTA themselves need none."),
  ];
}

function intake(source) {
  const { status, ledger } = source;
  if (!ledger.reporter) return null;
  const port = status.report_address ? `UDP ${status.report_address}` : "the report port";
  if (ledger.reports_received === 0) {
    return finding("warn", "No reports have arrived",
      `Nothing has come to ${port} since the start, ${age(lastHeard() - parseTime(status.started))} ago. Check that the switches send their telemetry reports to this host and port, and that no firewall is in between. “hopscope doctor --interface NAME” shows what does arrive.`);
  }
  const latest = (ledger.senders ?? []).reduce((most, sender) => Math.max(most, parseTime(sender.last_seen)), 0);
  const silence = latest && lastHeard() - latest;
  const rejections = `Rejected: ${causes("reporter", ledger.reporter.rejected)}.`;
  if (ledger.reports_decoded === 0) {
    const senders = (ledger.senders ?? []).slice(0, 3).map(({ address }) => address ?? "others").join(", ");
    return finding("bad", "Every report is being rejected",
      `${plural(ledger.reports_received, "datagram")} came to ${port}${senders && ` from ${senders}`}, and none is a telemetry report that can be read. ${rejections} “hopscope doctor” says which settings would read them.`);
  }
  if (silence > SILENCE_MS) {
    return finding("warn", `Reports stopped ${age(silence)} ago`,
      `${plural(ledger.reports_received, "report")} came to ${port} before that. Either the watched traffic has ended, or the switches no longer reach this host.`);
  }
  if (rateOf(source, (past) => past.reports_rejected) > 0) {
    const isAll = rateOf(source, (past) => past.reports_decoded) === 0;
    return finding(isAll ? "bad" : "warn", `${isAll ? "Every report is now" : "Some reports are"} being rejected`, rejections);
  }
  // Samples describe no path either, but they do show flows.
  return ledger.reporter.reports_without_path === ledger.reports_decoded && !ledger.reporter.formats?.sflow &&
    finding("warn", "No report describes a path", "They are drop or queue reports, or their hops have no node IDs, so there are no flows or links to show. “hopscope doctor” says which.");
}

/** A stage that has been sent something for a while, and has never received any of it. */
function breaks({ ledger, ledgers }) {
  const earlier = ledgers.findLast(({ time }) => lastHeard() - time > SILENCE_MS / 2);
  return [
    earlier?.reporter?.reports_forwarded > 0 && ledger.translator?.dta_received === 0 &&
      finding("bad", "The translator receives nothing", "Reporters are sending DTA. Check reporter.translator against translator.listen, and any firewall in between."),
    earlier?.translator?.rdma_sent > 0 && ledger.responder?.packets_received === 0 &&
      finding("bad", "The collector receives nothing", "The translator is sending RoCEv2. Check collector.roce_address, and that UDP port 4791 is open."),
  ];
}

function losses(source) {
  const [{ ledger }, { glossary }] = [source, store];
  return Object.keys(glossary.losses).filter((stage) => stage !== "sinks" && ledger[stage]).flatMap((stage) => [
    ...lossesOf(stage).filter((name) => name !== "rejected" && rateOf(source, (past) => lost(past[stage], name)) > 0).map((name) =>
      finding("warn", `Telemetry is being lost: ${words(name)}`, `${glossary.counts[stage][name]}: ${count(lost(ledger[stage], name))} so far.`)),
    stage !== "reporter" && rateOf(source, (past) => total(past[stage]?.rejected)) > 0 &&
      finding("warn", `The ${stage} is rejecting input`, `Rejected: ${causes(stage, ledger[stage].rejected)}.`),
  ]);
}

function sinks(source) {
  const [{ ledger }, { glossary }] = [source, store];
  return Object.entries(ledger.sinks ?? {}).flatMap(([name, sink]) => [
    sink.error && finding("bad", `The ${name} sink is failing`,
      `${sentence(sink.error)}. The journal holds ${plural(sink.events_pending, "event")} for it, to be delivered when it recovers.`),
    // By the total, as the health check does: a sink loses whole batches, with calm between them.
    ...lossesOf("sinks").filter((loss) => sink[loss] > 0).map((loss) =>
      finding("warn", `The ${name} sink ${rateOf(source, (past) => past.sinks?.[name]?.[loss]) > 0 ? "is losing" : "has lost"} events`,
        `${glossary.counts.sinks[loss]}: ${count(sink[loss])} so far.`)),
  ]);
}

/** The appliance's own warnings, except those that the findings above put into better words. */
function warnings({ status }) {
  const isTold = /^(no translator is connected|telemetry was lost in the last |\S+ is failing: |\S+ has refused or missed \d+ events )/;
  const title = (warning) => TITLES.find(([pattern]) => pattern.test(warning))?.[1] ?? "Something needs attention";
  return status.warnings.filter((warning) => !isTold.test(warning)).map((warning) => finding("warn", title(warning), `${sentence(warning)}.`));
}

/** What is wrong, the cause furthest upstream first. */
export function findings(source) {
  return [
    source.status.faults.map((fault) => finding("bad", `The ${source.status.command === "run" ? "appliance" : source.status.command} cannot do its job`, `${sentence(fault)}.`)),
    peers(source),
    intake(source),
    breaks(source),
    losses(source),
    sinks(source),
    warnings(source),
    !source.ledger.balanced && finding("bad", "The ledger does not balance", "A stage cannot account for all that it took in. This is a fault in hopscope."),
  ].flat().filter(Boolean);
}
