import { get, hasSettled } from "../api.js";
import { chart } from "../chart.js";
import { askBest } from "../collectors.js";
import * as column from "../columns.js";
import { h } from "../dom.js";
import { clock, count, parseTime, plural, rate } from "../format.js";
import { flowLink } from "../links.js";
import { list } from "../list.js";
import { here, href } from "../router.js";
import { card, figure, heading, quiet, refusal } from "../widgets.js";

/** More than an epoch has of anything. */
const LIMIT = 1000;

const scaled = (unit) => (value) => {
  const [size, prefix] = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"]].find(([size]) => value >= size) ?? [1, ""];
  return value === undefined ? count(value) : `${Number((value / size).toPrecision(3))} ${prefix}${unit}`;
};
const [bitRate, volume] = [scaled("b/s"), scaled("B")];
/** An estimate with its error, which has a column of its own in a download. */
function within(title, field, format = count, formatError = format) {
  const error = (item) => item[`${field}_error`];
  const cell = (item) => [format(item[field]), error(item) > 0 && h("span.faint", ` ± ${formatError(error(item))}`)];
  return [column.number(title, (item) => item[field], { cell }), column.number(`${title} error`, error, { isCsvOnly: true })];
}
const signed = (change) => `${change < 0 ? "−" : "+"}${count(Math.abs(change))}`;
const seconds = ({ start, end }) => (parseTime(end) - parseTime(start)) / 1000;
const period = ({ start, end }) => `${clock(parseTime(start))} to ${clock(parseTime(end))}`;
const [sourceName, destinationName] = [["Source name", "src_name"], ["Destination name", "dst_name"]]
  .map(([title, field]) => column.text(title, (it) => it[field], { isCsvOnly: true }));
const remark = (text) => text && h("span.faint", ` ${text}`);
const ends = ({ src_name, dst_name }) => [src_name && `from ${src_name}`, dst_name && `to ${dst_name}`].filter(Boolean).join(" ");
const flow = [column.flow("Flow", (it) => it.flow, { cell: (it) => [flowLink(it.flow), remark(ends(it))] }), sourceName, destinationName];
const sourceLink = ({ src_ip }) => h("a.flow", { href: href("flows", { src_ip }) }, src_ip);
const source = [column.text("Source", (it) => it.src_ip, { cell: (it) => [sourceLink(it), remark(it.src_name)] }), sourceName];
const rows = (id, items, columns, otherwise) => (items.length ? list({ id, items, columns: columns.flat(), size: 10 }) : otherwise && quiet(otherwise));

const BASES = {
  reports: "These counts are of reports, which are fewer than packets if the switches sample or filter them.",
  samples: "These counts are estimated from sFlow's samples and their sampling rates.",
  mixed: "Some of these counts are estimated from sFlow's samples, or are of reports, which are fewer than packets if the switches sample or filter them.",
};

function caveats({ partial, interrupted, reporters, reporters_expected, basis, sampled_one_in }) {
  return [
    partial && h("p.notice.warn", h("strong", "Partial. "),
      `Only ${reporters} of ${plural(reporters_expected, "reporter")} sent a whole sketch in time, so counts can be too low.`),
    interrupted && h("p.notice.info", "A reporter started or stopped within this epoch, so its rates can be too low."),
    BASES[basis] && h("p.notice.info", BASES[basis]),
    sampled_one_in > 1 && h("p.notice.info", `Under load, as few as 1 in ${count(sampled_one_in)} counter updates were made. The bounds allow for that.`),
  ];
}

function figures(answer) {
  return h("div.figures",
    figure("Traffic", bitRate((8 * answer.bytes) / seconds(answer)), `${volume(answer.bytes)} in all`),
    figure({ reports: "Reports", samples: "Estimated packets" }[answer.basis] ?? "Packets", `${rate(answer.packets / seconds(answer))}/s`, `${count(answer.packets)} in all`),
    figure("Distinct flows", count(answer.flows), `± ${count(answer.flows_error)}`),
    figure("Entropy", `${answer.entropy.toFixed(2)} bits`, `± ${answer.entropy_error.toFixed(2)}; a flood lowers it, a scan raises it`));
}

function hitters(answer, by) {
  const other = by === "bytes" ? "packets" : "bytes";
  const columns = [
    flow, within("Packets", "packets"), within("Bytes", "bytes", volume),
    column.number("Since the start", (it) => it.total?.bytes, { unit: "bytes" }, volume), column.share(`Share of ${by}`, (it) => it[by] / answer[by], "info"),
  ];
  return card("Heavy hitters", h("a", { href: here({ by: other }) }, `Order by ${other}`), rows("hitters", answer.heavy_hitters, columns, "No flow was counted."));
}

function changes({ heavy_changes }) {
  const columns = [flow, within("Packets", "change", signed, count)];
  return card("Heavy changes", "since the epoch before", rows("changes", heavy_changes, columns, "No flow changed much, or there is no whole epoch to compare with."));
}

function superspreaders(answer, epochs) {
  const largest = epochs.filter((epoch) => epoch.largest_spreader).map(({ start, end, largest_spreader }) => ({ start, end, ...largest_spreader }));
  const epoch = column.when("Epoch", (it) => it.start, { cell: (it) => h("a", { href: href("traffic", { since: it.start, until: it.end }) }, period(it)) });
  return card("Superspreaders", "sources with many destinations",
    rows("spreaders", answer.superspreaders, [source, within("Destinations", "destinations")], "There is none in this epoch."),
    largest.length > 0 && [h("h3", "The largest of each recent epoch"), rows("largest", largest, [source, epoch, within("Destinations", "destinations")])]);
}

function sizes({ flow_sizes }) {
  const all = flow_sizes.reduce((sum, { flows }) => sum + flows, 0);
  const size = ({ min_packets: least, max_packets: most }) => (least === most ? count(least) : `${count(least)} to ${count(most)}`);
  const columns = [column.text("Packets in a flow", size, { order: (it) => it.min_packets }), within("Flows", "flows"), column.share("Share", (it) => it.flows / all, "info")];
  return card("Flow sizes", null, rows("sizes", flow_sizes.filter(({ flows }) => flows > 0), columns, "No flow was counted."));
}

function ports(answer) {
  const queues = Map.groupBy(answer.ports.filter((one) => "queue_id" in one), (one) => `${one.node_id} ${one.egress_port}`);
  // A port's only queue would repeat it.
  const items = answer.ports.filter((one) => !("queue_id" in one) || queues.get(`${one.node_id} ${one.egress_port}`).length > 1);
  const columns = [
    column.place("Port", column.itself),
    column.number("Rate", (it) => it.bits_per_second, { unit: "b/s" }, bitRate),
    column.number("Packets/s", (it) => it.packets_per_second, {}, rate),
  ];
  return card("Busiest ports", answer.ports.length >= LIMIT && "the busiest only", rows("ports", items, columns, "No report named a port."));
}

function history(name, epochs, read, format) {
  const points = epochs.map((epoch) => ({ at: parseTime(epoch.start), value: read(epoch) }));
  const range = { from: points.at(-1).at, to: parseTime(epochs[0].end), isChosen: true };
  const series = [{ label: name, points, until: range.to, longest: 1000 * seconds(epochs[0]) }];
  return card(name, "of the epochs that are kept", chart({ name, series, range, format, height: 140 }));
}

export function traffic(parameters, signal, range) {
  const by = parameters.by === "bytes" ? "bytes" : "packets";
  const page = range.poll(1000, signal, async () => {
    const { items: epochs, collector } = await askBest("traffic/epochs", {}, signal, ({ items }) => items.reduce((sum, { packets }) => sum + packets, 0));
    // The last that began in the range. A link of one time means the epoch that holds it.
    const chosen = epochs.find(({ start }) => range.isLive || parseTime(start) < range.to || (!parameters.since && parseTime(start) === range.to));
    if (!chosen || parseTime(chosen.end) < range.from) return { epochs };
    return { epochs, ...(await get("traffic", { by, at: chosen.start, limit: LIMIT, collector }, signal)) };
  });

  const body = ({ answer, epochs }) => [
    caveats(answer),
    figures(answer),
    h("div.columns.even",
      history("Packets a second", epochs, (epoch) => epoch.packets / seconds(epoch), rate),
      history("Distinct flows", epochs, (epoch) => epoch.flows, count)),
    hitters(answer, by),
    h("div.columns.even", changes(answer), superspreaders(answer, epochs)),
    h("div.columns.even", sizes(answer), ports(answer)),
  ];
  const nothing = ({ epochs }) => h("section.card", epochs.length
    ? quiet(`No epoch of this range is kept. The collector holds the latest ${count(epochs.length)}, from ${clock(parseTime(epochs.at(-1).start))} on.`)
    : h("p.empty", "No epoch has ended yet. Reporters count traffic only with ", h("code", "--set traffic.enabled=true"), "."));

  function render() {
    const answer = page.value?.answer;
    const about = answer && `The whole network from ${period(answer)}. The truth is within each ± with 99% confidence.`;
    return [heading("Traffic", about), refusal(page), page.value && (answer ? body : nothing)(page.value)];
  }
  return { title: "Traffic", isReady: () => hasSettled(page), render };
}
