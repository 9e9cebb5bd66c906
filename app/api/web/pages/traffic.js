import { get, hasSettled, poll } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { clock, count, parseTime, plural, rate } from "../format.js";
import { flowLink, queueLink } from "../links.js";
import { href, pick } from "../router.js";
import { bar, card, figure, heading, number, quiet, refusal, table } from "../widgets.js";

const LISTED = 10;

const scaled = (unit) => (value) => {
  const [size, prefix] = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"]].find(([size]) => value >= size) ?? [1, ""];
  return value === undefined ? count(value) : `${Number((value / size).toPrecision(3))} ${prefix}${unit}`;
};
const [bitRate, volume] = [scaled("b/s"), scaled("B")];
const within = (text, error, format = count) => h("td.number", text, error > 0 && h("span.faint", ` ± ${format(error)}`));
const signed = (change) => `${change < 0 ? "−" : "+"}${count(Math.abs(change))}`;
const seconds = ({ start, end }) => (parseTime(end) - parseTime(start)) / 1000;
const period = ({ start, end }) => `${clock(parseTime(start))} to ${clock(parseTime(end))}`;
const source = ({ src_ip }) => h("a.flow", { href: href("flows", { src_ip }) }, src_ip);
const barCell = (share) => h("td.grow", h("span.gauge", h("span", `${(100 * share).toFixed(1)}%`), bar(share, "info")));
const list = (columns, rows, otherwise) => (rows.length ? table(columns, rows) : quiet(otherwise));

function caveats({ partial, interrupted, reporters, reporters_expected, basis, sampled_one_in }) {
  return [
    partial && h("p.notice.warn", h("strong", "Partial. "),
      `Only ${reporters} of ${plural(reporters_expected, "reporter")} sent a whole sketch in time, so counts can be too low.`),
    interrupted && h("p.notice.info", "A reporter started or stopped within this epoch, so its rates can be too low."),
    basis !== "packets" && h("p.notice.info", `${basis === "mixed" ? "Some of these counts" : "These counts"} are of reports, `,
      "which are fewer than packets if the switches sample or filter them."),
    sampled_one_in > 1 && h("p.notice.info", `Under load, as few as 1 in ${count(sampled_one_in)} counter updates were made. The bounds allow for that.`),
  ];
}

function figures(answer) {
  return h("div.figures",
    figure("Traffic", bitRate((8 * answer.bytes) / seconds(answer)), `${volume(answer.bytes)} in all`),
    figure(answer.basis === "reports" ? "Reports" : "Packets", `${rate(answer.packets / seconds(answer))}/s`, `${count(answer.packets)} in all`),
    figure("Distinct flows", count(answer.flows), `± ${count(answer.flows_error)}`),
    figure("Entropy", `${answer.entropy.toFixed(2)} bits`, `± ${answer.entropy_error.toFixed(2)}; a flood lowers it, a scan raises it`));
}

function hitters(answer, parameters) {
  const by = parameters.by === "bytes" ? "bytes" : "packets";
  const other = by === "bytes" ? "packets" : "bytes";
  const rows = answer.heavy_hitters.map((hitter) =>
    h("tr", h("td", flowLink(hitter.flow)), within(count(hitter.packets), hitter.packets_error),
      within(volume(hitter.bytes), hitter.bytes_error, volume), h("td.number", volume(hitter.total?.bytes)),
      barCell(hitter[by] / answer[by])));
  return card("Heavy hitters", h("a", { href: href("traffic", { ...parameters, by: other }) }, `Order by ${other}`),
    list(["Flow", number("Packets"), number("Bytes"), number("Since the start"), `Share of ${by}`], rows, "No flow was counted."));
}

function changes({ heavy_changes }) {
  const rows = heavy_changes.map((change) =>
    h("tr", h("td", flowLink(change.flow)), within(signed(change.change), change.change_error)));
  return card("Heavy changes", "since the epoch before", list(["Flow", number("Packets")], rows, "No flow changed much, or there is no whole epoch to compare with."));
}

function spreaders(epochs, parameters) {
  const rows = epochs.filter((epoch) => epoch.largest_spreader).slice(0, LISTED).map((epoch) =>
    h("tr", h("td", source(epoch.largest_spreader)),
      h("td", h("a", { href: href("traffic", { ...parameters, at: epoch.start }) }, period(epoch))),
      within(count(epoch.largest_spreader.destinations), epoch.largest_spreader.destinations_error)));
  return rows.length > 0 && [h("h3", "The largest of each recent epoch"), table(["Source", "Epoch", number("Destinations")], rows)];
}

function superspreaders(answer, epochs, parameters) {
  const rows = answer.superspreaders.map((one) => h("tr", h("td", source(one)), within(count(one.destinations), one.destinations_error)));
  return card("Superspreaders", "sources with many destinations",
    list(["Source", number("Destinations")], rows, "There is none in this epoch."), spreaders(epochs, parameters));
}

function sizes({ flow_sizes }) {
  const all = flow_sizes.reduce((sum, { flows }) => sum + flows, 0);
  const rows = flow_sizes.filter(({ flows }) => flows > 0).map(({ min_packets, max_packets, flows, flows_error }) =>
    h("tr", h("td", min_packets === max_packets ? count(min_packets) : `${count(min_packets)} to ${count(max_packets)}`),
      within(count(flows), flows_error), barCell(flows / all)));
  return card("Flow sizes", null, list(["Packets in a flow", number("Flows"), "Share"], rows, "No flow was counted."));
}

function ports(answer) {
  const queuesOf = (port) => answer.ports.filter((one) => "queue_id" in one && one.node_id === port.node_id && one.egress_port === port.egress_port);
  // A port's only queue would repeat it.
  const rows = answer.ports.filter((one) => !("queue_id" in one) || queuesOf(one).length > 1).map((port) =>
    h("tr", h("td", queueLink(port)), h("td.number", bitRate(port.bits_per_second)), h("td.number", rate(port.packets_per_second))));
  return card("Busiest ports", null, list(["Port", number("Rate"), number("Packets/s")], rows, "No report named a port."));
}

function history(name, epochs, read, format) {
  const events = epochs.map((epoch) => ({ at: parseTime(epoch.start), value: read(epoch) }));
  const [from, to] = [events.at(-1).at, parseTime(epochs[0].end)];
  const series = [{ label: name, events, until: to, longest: 1000 * seconds(epochs[0]) }];
  return card(name, null, chart({ name, series, from, to, format, height: 140 }));
}

export function traffic(given, signal) {
  const parameters = pick(given, ["by", "at"]);
  const load = async () => {
    const [{ answer }, { items }] = await Promise.all([
      get("traffic", { ...parameters, limit: LISTED }, signal),
      get("traffic/epochs", {}, signal),
    ]);
    return { answer, epochs: items };
  };
  const page = poll(1000, signal, load);

  const body = ({ answer, epochs }) => [
    caveats(answer),
    figures(answer),
    h("div.columns.even",
      history("Packets a second", epochs, (epoch) => epoch.packets / seconds(epoch), rate),
      history("Distinct flows", epochs, (epoch) => epoch.flows, count)),
    hitters(answer, parameters),
    h("div.columns.even", changes(answer), superspreaders(answer, epochs, parameters)),
    h("div.columns.even", sizes(answer), ports(answer)),
  ];
  const waiting = h("section.card", h("p.empty", "No epoch has ended yet. Reporters count traffic only with ", h("code", "--set traffic.enabled=true"), "."));

  function render() {
    const answer = page.value?.epochs.length > 0 && page.value.answer;
    const latest = parameters.at && [" ", h("a", { href: href("traffic", { by: parameters.by }) }, "Follow the latest epoch.")];
    const about = answer && `The whole network from ${period(answer)}. The truth is within each ± with 99% confidence.`;
    return [heading("Traffic", [about, latest]), refusal(page), answer ? body(page.value) : page.value && waiting];
  }
  return { title: "Traffic", isReady: () => hasSettled(page), render };
}
