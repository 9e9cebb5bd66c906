import { hasSettled, poll } from "../api.js";
import { getJoined, hasSeveral } from "../collectors.js";
import * as column from "../columns.js";
import { culpritTable, evidenceText, victimTable } from "../culprits.js";
import { h } from "../dom.js";
import { episodeChart, loadEpisode } from "../episode.js";
import { count, dayAndClock, duration, moment, parseTime, plural, prose, words } from "../format.js";
import { watchGaps } from "../gaps.js";
import { fileTable, loadFiles } from "../incident_files.js";
import { endOf, goesOn, isOpen, kindName, severityBadge, stateBadge } from "../incident_list.js";
import { placeLink, placeName } from "../links.js";
import { list } from "../list.js";
import { mapCard } from "../map.js";
import { watchNetwork } from "../network.js";
import { chartRow, depthGuides, filterOf, watchChart, watchThresholds } from "../place_charts.js";
import { between, instant, rangeOf } from "../range.js";
import { href } from "../router.js";
import { lastHeard } from "../store.js";
import { button, card, figure, heading, incomplete, quiet, refusal } from "../widgets.js";

const LEAST_MARGIN_MS = 60_000;
const CHARTS = { congestion: ["depth", "latency"], drops: ["drops", "packets"], slow_hop: ["latency", "depth"], reroute: ["packets", "drops"], flapping: ["packets", "drops"] };

/** As long before and after as it lasted. A chosen range within that is a closer look. */
function surroundings(incident, chosen) {
  const [start, end] = [parseTime(incident.time), endOf(incident, lastHeard())];
  const margin = Math.max(LEAST_MARGIN_MS, end - start);
  const [from, to] = [Math.floor((start - margin) / 1000) * 1000, Math.ceil((end + margin) / 1000) * 1000];
  if (!chosen.isLive && chosen.from >= from && chosen.to <= to) return chosen;
  return rangeOf(goesOn(incident) ? { since: instant(from) } : between(from, to));
}

function figures(incident) {
  const { time, flow_count, drops, drop_reason, peak, episodes, delay, usual_delay, path_changes, returned } = incident;
  const own = peak !== undefined ? figure("Peak depth", count(peak), plural(episodes, "episode"))
    : delay !== undefined ? figure("Hop latency", duration(delay), `usually ${duration(usual_delay)}`)
    : figure("Path changes", count(path_changes), path_changes > 0 && `${plural(returned, "flow")} came back`);
  return h("div.figures",
    figure(isOpen(incident) ? "So far" : "Lasted", duration(incident.duration ?? 1e6 * Math.max(0, endOf(incident, lastHeard()) - parseTime(time))), `from ${moment(parseTime(time))}`),
    figure("Flows", count(flow_count), "that it touched"),
    figure("Packets dropped", count(drops), drop_reason && words(drop_reason)),
    own);
}

const isEvidence = (line) => /\brests on\b/.test(line);

function story({ summary, sentences, next_step, far_end, backed_up = [], ...incident }) {
  // The sentences that lead a list, and its items, are drawn as tables instead.
  const lines = sentences.filter((line) => !line.startsWith(" ") && !line.endsWith(":") && line !== summary && line !== next_step && !isEvidence(line));
  const fact = (label, ...value) => [h("dt", label), h("dd", value)];
  return card("What happened", null,
    h("p.prose.lead", summary),
    lines.length > 0 && h("p.prose", prose(lines)),
    h("dl.facts",
      fact("Where", placeLink(incident), far_end && [" and ", placeLink(far_end)], incident.host && `, host ${incident.host}`),
      backed_up.length > 0 && fact("Backed up", backed_up.map((place, at) => [at > 0 && ", ", placeLink(place)])),
      next_step && fact("Next step", next_step.split("`").map((part, at) => (at % 2 ? h("code", part) : part)))));
}

function evidence(incident, files, period) {
  const { unobserved, is_ambiguous, unanswered } = incident;
  const counted = [[incident.path_changes, "path change"], [incident.drops, "drop report"]].filter(([number]) => number > 0).map((it) => plural(...it));
  const gap = ({ start, end, stage, cause }) => h("li", `${dayAndClock(parseTime(start))} to ${dayAndClock(parseTime(end))}: ${stage}, ${words(cause)}`);
  const events = href("events", { type: "all", node: incident.node_id, ...period });
  return card("Evidence", h("a", { href: events }, "The node's events"),
    h("p.prose",
      prose(incident.sentences.filter(isEvidence)) || evidenceText(incident) || (counted.length > 0 && `It rests on ${counted.join(" and ")}.`), " ",
      is_ambiguous && "The same flows shared another link, and nothing tells the two apart. ",
      unanswered ? `It lacks the share of ${unanswered.join(", ")}. ` : !unobserved.length && "No telemetry is known to have been lost while it lasted. ",
      unobserved.length > 0 && "Part of its time was not observed:"),
    unobserved.length > 0 && h("ul.prose.faint", unobserved.map(gap)),
    refusal(files) || (files.value?.length ? fileTable(files.value) : files.value && h("p.prose.faint", "The flight recorder has no file of it.")));
}

/** What is loaded once the incident's place and time are known. */
function watchSurroundings(incident, chosen, signal, latest) {
  const range = surroundings(incident, chosen);
  const [start, end] = [parseTime(incident.time), endOf(incident, lastHeard())];
  const period = between(start - 1000, end + 1000);
  // An answer names only the files of the collector that gave it.
  const isOurs = (file) => latest().files.includes(file.name) || (hasSeveral() && file.event?.node_id === incident.node_id && parseTime(file.last) >= start && parseTime(file.time) <= end + 1000);
  watchGaps(range.query, signal);
  return {
    range,
    period,
    charts: (CHARTS[incident.kind] ?? ["latency", "packets"]).map((name) => [name, watchChart(name, incident, range, signal)]),
    map: mapCard("Where", watchNetwork(goesOn(incident) ? range : rangeOf(period), signal, { period: 5000 })),
    thresholds: watchThresholds(incident, signal),
    episode: range.poll(5000, signal, async () => (latest().event ? loadEpisode(latest().event, signal) : null)),
    files: range.poll(5000, signal, async () => (await loadFiles(signal)).filter(isOurs)),
  };
}

export function incident({ id }, signal, chosen) {
  if (!/^[\da-f]{1,32}$/i.test(id ?? "")) return incomplete("Incident", "The address of an incident needs its id, such as id=5f0c9a1b2d3e4f60.");
  let near = null;
  const found = poll(() => (found.value && !isOpen(found.value) ? 30_000 : 2000), signal, async () => {
    const answer = await getJoined(`incidents/${id}`, {}, signal);
    found.value = answer;
    near ??= watchSurroundings(answer, chosen, signal, () => found.value);
    return answer;
  });

  function render() {
    const it = found.value;
    if (!it) return [heading("Incident", id, button("All incidents", "incidents")), refusal(found)];
    const { range, period, charts, map, episode, files, thresholds } = near;
    const band = { from: parseTime(it.time), to: endOf(it, lastHeard()), label: "this incident" };
    const chart = ([name, result]) => result.card({ band, guides: name === "depth" && it.peak !== undefined ? depthGuides(thresholds.value) : [] }, " before and after");
    const place = it.egress_port === undefined ? ["The node then", "node"] : ["The port then", "queue"];
    const around = { ...range.query, until: range.query.until ?? null };
    const [culprits, victims] = [culpritTable(it), victimTable(it.victims)];
    const flows = list({ id: "touched", items: it.flows, columns: [column.flow("Flow", column.itself, { kind: "grow" })], size: 10 });
    return [
      heading(`${kindName(it.kind)} at ${placeName(it)}`, [severityBadge(it), " ", stateBadge(it), ` Incident ${it.id}`],
        button(place[0], place[1], { ...filterOf(it), ...around }), button("The network then", "", around), it.event && button("Why", "why", { event: it.event })),
      refusal(found),
      figures(it),
      story(it),
      chartRow(...charts.map(chart)),
      episode.value?.series.length > 0 && card("Its deepest episode", `at ${moment(episode.value.origin)}`, episodeChart(episode.value, thresholds.value)),
      h("div.columns.even",
        h("div.stack", culprits && card("Culprits", null, culprits), evidence(it, files, period)),
        card("Victims", victims && "the worst off first", victims || quiet("No flow is known to have waited or lost packets."))),
      map({ incidents: [it], around: [it.node_id, it.far_end?.node_id] }),
      it.flow_count > it.victims.length + it.culprits.length && card("Flows that it touched", it.flow_count > it.flows.length && `${count(it.flows.length)} of ${count(it.flow_count)} are listed`,
        it.flows.length ? flows : quiet("None is listed.")),
    ];
  }
  return {
    get title() { return found.value ? `${kindName(found.value.kind)} at ${placeName(found.value)}` : "Incident"; },
    whole: "Around this incident",
    isPast: true,
    isReady: () => hasSettled(found),
    render,
  };
}
