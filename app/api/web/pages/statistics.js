import { hasSettled } from "../api.js";
import { askBest } from "../collectors.js";
import * as column from "../columns.js";
import { h } from "../dom.js";
import { age, clock, count, dayAndClock, duration, parseTime, plural } from "../format.js";
import { filterForm } from "../forms.js";
import { heatMap } from "../heat_map.js";
import { nodeHref, nodeName, placeName, portName, queueHref } from "../links.js";
import { MAX_ROWS, list } from "../list.js";
import { here, href, pick } from "../router.js";
import { card, empty, heading, notes, quiet } from "../widgets.js";

const FILTERS = ["node", "egress_port", "queue_id"];
const GROUPINGS = [["port", "Ports"], ["queue", "Queues"], ["node", "Nodes"], ["pair", "Pairs of end nodes"], ["uplinks", "Uplinks"]];
const METRICS = {
  latency: { label: "Latency", format: duration },
  depth: { label: "Queue depth", format: count },
  drops: { label: "Drops", format: count },
};
const SHOWN = 40;
const MOST_SHOWN = 250;
const PERCENTILES = { p50: "Latency p50", p99: "p99", p999: "p99.9", max: "Highest" };
const FIELDS = [
  { name: "by", label: "Rows", choices: GROUPINGS, usual: "port" },
  { name: "metric", label: "Heat maps of", choices: Object.entries(METRICS).map(([name, { label }]) => [name, label]), usual: "latency" },
  { name: "slo", label: "Latency objective", placeholder: "e.g. 50us" },
  ...FILTERS,
];

const share = (value) => (value === undefined ? count(value) : `${(Math.floor(value * 1e4 + 1e-9) / 100).toFixed(2)}%`);

function placeText(place, by) {
  if (by === "pair") return `${nodeName(place.src_node_id)} → ${nodeName(place.dst_node_id)}`;
  return by === "node" ? nodeName(place.node_id) : placeName(place);
}

/** The same page for that place alone. A node is split into its ports. */
function placeHref(place, parameters) {
  const { node_id, egress_port, queue_id, src_node_id } = place;
  const by = parameters.by === "node" ? "port" : parameters.by;
  return href("statistics", { ...parameters, by, node: node_id ?? src_node_id, ...(node_id !== undefined && { egress_port, queue_id }) });
}

function coverage({ since, until, resolution, observed, is_partial }) {
  const [from, to] = [since, until].map(parseTime);
  const missed = to - from - observed / 1e6;
  const [first, last] = [from, to].map((at) => dayAndClock(at));
  const today = first !== clock(from) && last === clock(to) ? "today " : "";
  return `${is_partial ? "Reports" : "Every report"} from ${first} to ${today}${last}, in intervals of up to ${age(resolution / 1e6)}.${missed > 0 ? ` ${age(missed)} of it went unobserved.` : ""}`;
}

function heatMaps(map, parameters, by, metric) {
  const { label, format } = METRICS[metric];
  const what = metric === "latency" ? `${by === "pair" ? "Path" : "Hop"} latency` : label;
  const rowHeight = Math.min(24, Math.floor(240 / map.bands.length));
  const bands = map.bands.map(({ low, high }, band) => ({
    title: low === high ? format(low) : `${format(low)} to ${format(high)}`,
    label: band % Math.ceil(24 / rowHeight) === 0 && format(low),
    values: map.counts.map((column) => column[band] || null),
  }));
  const places = map.places.map((place) =>
    ({ title: placeText(place, by), label: placeText(place, by), href: placeHref(place, parameters), values: place.values }));
  const all = places.length + map.more;
  const gutter = Math.min(260, 20 + 6.2 * Math.max(8, ...places.map(({ label }) => label.length)));
  const more = !parameters.limit && map.more > 0 && [" · ", h("a", { href: here({ limit: MOST_SHOWN }) }, "Show more")];
  if (!all) return h("section.card", quiet(`No report in this period gave a ${what.toLowerCase()}.`));
  return [
    bands.length > 0 && card(`${what} of every packet`, all === 1 ? places[0].title : `${plural(all, by)} together · drag or click to zoom in`,
      heatMap({ name: "Distribution", map, rows: bands.toReversed(), rowHeight, gutter, quantity: "Packets", format: count })),
    card(`${what} by ${by}`, [map.more > 0 ? `the worst ${places.length} of ${count(all)}` : "worst first", more],
      heatMap({ name: "Places", map, rows: places, rowHeight: all > 8 ? 15 : 24, gutter, quantity: metric === "drops" ? "Drops" : "99th percentile", format })),
  ];
}

function percentiles({ items, more }, parameters, by) {
  const [latency, hasDepth, hasSlo] = [by === "pair" ? "path_latency" : "hop_latency", by !== "pair", "slo" in parameters];
  const columns = [
    column.text("Place", (it) => placeText(it, by), { cell: (it) => h("a", { href: placeHref(it, parameters) }, placeText(it, by)) }),
    column.number("Packets", (it) => it.packets),
    ...Object.entries(PERCENTILES).map(([name, title]) => column.span(title, (it) => it[latency]?.[name])),
    hasDepth && column.number("Depth p99", (it) => it.depth?.p99),
    hasDepth && column.number("Deepest", (it) => it.depth?.max),
    hasDepth && column.number("Drops", (it) => it.drops),
    hasSlo && column.number("Packets within", (it) => it.slo?.packet_share, {}, share),
    hasSlo && column.number("Minutes within", (it) => it.slo?.minute_share, {}, share),
    hasDepth && column.action((it) => h("a", { href: by === "node" ? nodeHref(it.node_id) : queueHref(it) }, "Open")),
  ];
  return card("Percentiles", more > 0 && `the slowest ${count(items.length)} of ${count(items.length + more)}`, list({ id: "percentiles", items, columns, sort: "-p99", size: 25 }));
}

function uplinks({ items, more }) {
  const columns = [
    column.node("Node", (it) => it.node_id),
    column.number("Imbalance", (it) => it.imbalance, {}, (value) => value.toFixed(2)),
    column.text("Uplink", portName),
    column.node("Leads to", (it) => it.next_node_id),
    column.number("Packets", (it) => it.packets),
    column.share("Share", (it) => it.share, "info"),
  ];
  const rows = items.flatMap(({ node_id, imbalance, uplinks: own }) => own.map((uplink) => ({ node_id, imbalance, ...uplink })));
  return card("Uplinks", `imbalance is the busiest uplink over the mean${more > 0 ? ` · the worst ${items.length} nodes` : ""}`,
    list({ id: "uplinks", items: rows, columns, sort: "-imbalance", size: 32 }));
}

export function statistics(given, signal, range) {
  const parameters = pick(given, ["by", "metric", "slo", "limit", ...FILTERS]);
  const { by = "port", metric = "latency", limit = SHOWN, slo } = parameters;
  const question = { by, ...pick(parameters, FILTERS), ...(range.isChosen && range.query) };
  const ask = (route, more) => askBest(route, { ...question, ...more }, signal, ({ period }) => period.observed);
  const page = range.poll(5000, signal, async () => {
    const [rows, map] = await Promise.all([ask("stats", { slo, limit: MAX_ROWS }), by !== "uplinks" && ask("stats/heatmap", { metric, limit })]);
    return { rows, map };
  });

  function body({ rows, map }) {
    if (!rows.items.length) {
      const text = rows.period.observed > 0 ? `No ${by === "uplinks" ? "uplink" : by} that matches had traffic in this period.` : "No statistics are kept for this period.";
      return h("section.card", (range.isLive ? empty : quiet)(text));
    }
    return [
      rows.period.damaged > 0 && h("p.notice.warn", `${plural(rows.period.damaged, "stored interval")} could not be read.`),
      by === "uplinks" ? uplinks(rows) : [heatMaps(map, parameters, by, metric), percentiles(rows, parameters, by)],
    ];
  }

  const render = () => [
    heading("Statistics", page.value?.rows.period.observed > 0 && coverage(page.value.rows.period)),
    filterForm(FIELDS, page),
    page.value?.rows.is_partial && h("section.card", notes(page.value.rows.period)),
    page.value && body(page.value),
  ];
  return { title: "Statistics", whole: "The last day with statistics", isReady: () => hasSettled(page), render };
}
