import { get, hasSettled, poll } from "../api.js";
import { h } from "../dom.js";
import { filterForm, select } from "../filters.js";
import { age, clock, count, dayAndClock, duration, parseTime, plural } from "../format.js";
import { heatMap } from "../heat_map.js";
import { nodeHref, nodeLink, nodeName, placeName, portName, queueHref } from "../links.js";
import { href, navigate, pick } from "../router.js";
import { bar, card, empty, heading, number, quiet, refusal, table } from "../widgets.js";

const FILTERS = ["node", "egress_port", "queue_id", "since", "until"];
const GROUPINGS = [["port", "Ports"], ["queue", "Queues"], ["node", "Nodes"], ["pair", "Pairs of end nodes"], ["uplinks", "Uplinks"]];
const METRICS = {
  latency: { label: "Latency", format: duration },
  depth: { label: "Queue depth", format: count },
  drops: { label: "Drops", format: count },
};
const RANGES = ["15m", "1h", "6h", "24h", "7d", "30d", "1y"];
const SHOWN = 40;
const MOST_SHOWN = 250;
const PERCENTILES = ["p50", "p99", "p999", "max"];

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

function coverage({ since, until, resolution, observed }) {
  const [from, to] = [since, until].map(parseTime);
  const missed = to - from - observed / 1e6;
  const [first, last] = [from, to].map((at) => dayAndClock(at));
  const today = first !== clock(from) && last === clock(to) ? "today " : "";
  return `Every report from ${first} to ${today}${last}, in intervals of up to ${age(resolution / 1e6)}.${missed > 0 ? ` ${age(missed)} of it went unobserved.` : ""}`;
}

function heatMaps(map, parameters, by, metric) {
  const { label, format } = METRICS[metric];
  const what = metric === "latency" ? `${by === "pair" ? "Path" : "Hop"} latency` : label;
  const zoom = (begin, end) => {
    const margin = Math.max(5 * (end - begin), 120_000);
    const [since, until] = [begin - margin, end + margin].map((at) => new Date(at).toISOString().replace(".000", ""));
    navigate(href("statistics", { ...parameters, since, until }));
  };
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
  const more = !parameters.limit && map.more > 0 && [" · ", h("a", { href: href("statistics", { ...parameters, limit: MOST_SHOWN }) }, "Show more")];
  if (!all) return h("section.card", quiet(`No report in this period gave a ${what.toLowerCase()}.`));
  return [
    bands.length > 0 && card(`${what} of every packet`, all === 1 ? places[0].title : `${plural(all, by)} together · click to zoom in`,
      heatMap({ name: "Distribution", map, rows: bands.toReversed(), rowHeight, gutter, quantity: "Packets", format: count, zoom })),
    card(`${what} by ${by}`, [map.more > 0 ? `the worst ${places.length} of ${count(all)}` : "worst first", more],
      heatMap({ name: "Places", map, rows: places, rowHeight: all > 8 ? 15 : 24, gutter, quantity: metric === "drops" ? "Drops" : "99th percentile", format, zoom })),
  ];
}

function percentiles({ items, more }, parameters, by) {
  const [latency, hasDepth, hasSlo] = [by === "pair" ? "path_latency" : "hop_latency", by !== "pair", "slo" in parameters];
  const live = (place) => by !== "pair" && h("a", { href: by === "node" ? nodeHref(place.node_id) : queueHref(place) }, "Live");
  const row = (item) => h("tr",
    h("td", h("a", { href: placeHref(item, parameters) }, placeText(item, by))),
    [
      count(item.packets),
      ...PERCENTILES.map((name) => duration(item[latency]?.[name])),
      ...(hasDepth ? [count(item.depth?.p99), count(item.depth?.max), count(item.drops)] : []),
      ...(hasSlo ? [share(item.slo?.packet_share), share(item.slo?.minute_share)] : []),
      live(item),
    ].map((cell) => h("td.number", cell)));
  const columns = [
    "Packets", "Latency p50", "p99", "p99.9", "Highest",
    ...(hasDepth ? ["Depth p99", "Deepest", "Drops"] : []),
    ...(hasSlo ? ["Packets within", "Minutes within"] : []),
    h("span.unseen", "Links"),
  ];
  return card("Percentiles", more > 0 ? `the slowest ${items.length} of ${count(items.length + more)}` : "slowest first",
    table(["Place", ...columns.map(number)], items.map(row)));
}

function uplinks({ items, more }) {
  const rows = items.flatMap(({ node_id, imbalance, uplinks }) => uplinks.map((uplink, at) =>
    h("tr",
      h("td", at === 0 && nodeLink(node_id)),
      h("td.number", at === 0 && imbalance.toFixed(2)),
      h("td", portName({ node_id, ...uplink })),
      h("td", nodeLink(uplink.next_node_id)),
      h("td.number", count(uplink.packets)),
      h("td.grow", h("span.gauge", h("span", share(uplink.share)), bar(uplink.share, "info"))))));
  return card("Uplinks", `imbalance is the busiest uplink over the mean${more > 0 ? ` · the worst ${items.length} nodes` : ""}`,
    table(["Node", number("Imbalance"), "Uplink", "Leads to", number("Packets"), "Share"], rows));
}

export function statistics(given, signal) {
  const parameters = pick(given, ["by", "metric", "slo", "limit", ...FILTERS]);
  const { by = "port", metric = "latency", limit = SHOWN, slo } = parameters;
  const question = { by, limit, ...pick(parameters, FILTERS) };
  const load = async () => {
    const [rows, map] = await Promise.all([
      get("stats", { ...question, slo }, signal),
      by !== "uplinks" && get("stats/heatmap", { ...question, metric }, signal),
    ]);
    return { rows, map };
  };
  const page = poll(5000, signal, load);

  const range = (since) => h("a", {
    id: `range-${since}`,
    href: href("statistics", { ...parameters, since, until: null }),
    "aria-current": since === parameters.since && !parameters.until && "true",
  }, since);
  const objective = h("label", h("span", "Latency objective"), h("input", { id: "filter-slo", name: "slo", value: slo, placeholder: "e.g. 50us", autocomplete: "off" }));

  function body({ rows, map }) {
    if (!rows.items.length) {
      const text = rows.period.observed > 0 ? `No ${by === "uplinks" ? "uplink" : by} that matches had traffic in this period.` : "No statistics are kept for this period.";
      return h("section.card", empty(text));
    }
    return [
      rows.period.damaged > 0 && h("p.notice.warn", `${plural(rows.period.damaged, "stored interval")} could not be read.`),
      by === "uplinks" ? uplinks(rows) : [heatMaps(map, parameters, by, metric), percentiles(rows, parameters, by)],
    ];
  }

  const render = () => [
    heading("Statistics", page.value?.rows.period.observed > 0 && coverage(page.value.rows.period), h("nav.segments", { "aria-label": "Time range" }, RANGES.map(range))),
    filterForm("statistics", FILTERS, parameters,
      select("by", "Rows", GROUPINGS, by),
      select("metric", "Heat maps of", Object.entries(METRICS).map(([name, { label }]) => [name, label]), metric),
      objective),
    refusal(page) || (page.value && body(page.value)),
  ];
  return { title: "Statistics", isReady: () => hasSettled(page), render };
}
