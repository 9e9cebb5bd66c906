// A node's or a queue's statistics against time, and a queue's reported depths.

import { get, poll } from "./api.js";
import { chart } from "./chart.js";
import { askBest, askEach, itemsOf } from "./collectors.js";
import { h } from "./dom.js";
import { age, count, duration, parseTime, rate } from "./format.js";
import { portKey } from "./links.js";
import { between } from "./range.js";
import { store } from "./store.js";
import { card, quiet, refusal } from "./widgets.js";

const MAX_DEPTHS = 1000;

const percentiles = (map, names) => Object.entries(names).map(([name, label]) => [label, map.percentiles.map((column) => column?.[name])]);
const sum = (values) => values.reduce((all, value) => all + value, 0);

/** Each has the API's `metric`, and reads labelled values by column from its answer. */
const CHARTS = {
  latency: { title: "Hop latency", metric: "latency", format: duration, read: (map) => percentiles(map, { p50: "Median", max: "Highest" }) },
  depth: { title: "Queue depth", metric: "depth", format: count, read: (map) => percentiles(map, { p50: "Median", max: "Deepest" }) },
  drops: { title: "Drops", metric: "drops", format: count, read: (map) => [["Drops", map.places[0]?.values ?? []]] },
  packets: { title: "Reported packets a second", metric: "latency", format: rate, read: (map) => [["Packets", map.counts.map((column) => sum(column) / (map.step / 1e9))]] },
};

export const filterOf = ({ node_id, egress_port, queue_id }) => ({ node: node_id, egress_port, queue_id });

export const watchThresholds = (place, signal) => poll(30_000, signal, () => get("thresholds", filterOf(place), signal));

export function depthGuides({ congestion_high: high, congestion_low: low } = store.thresholds) {
  return [
    { value: high, tone: "congested", label: `congestion starts at ${count(high)}` },
    { value: low, tone: "building", label: `and ends at ${count(low)}` },
  ];
}

/** Its `card` draws it, with the options of `chart` and an end to its title. */
export function watchChart(name, place, range, signal) {
  const { title, metric, format, read } = CHARTS[name];
  const result = range.poll(5000, signal, async () => {
    const map = await askBest("stats/heatmap", { ...filterOf(place), ...range.query, by: "node", metric }, signal, ({ period }) => period.observed);
    const [from, step] = [parseTime(map.period.since), map.step / 1e6];
    const unobserved = map.period.unobserved.map(({ since, until }) => [since, until].map(parseTime));
    const isKnown = ({ at, value }) => (value ?? null) !== null && !unobserved.some(([since, until]) => since <= at && at + step <= until);
    const series = read(map).map(([label, values]) => ({ label, longest: step, points: values.map((value, column) => ({ at: from + column * step, value })).filter(isKnown) }));
    return { step, series: map.places.length ? series.filter(({ points }) => points.length) : [] };
  });
  result.card = (options, suffix = "") => {
    const { series, step } = result.value ?? {};
    const body = series?.length ? chart({ name: title, series, range, format, height: 170, ...options }) : quiet(series ? "The statistics have nothing of it in this time." : "Loading…");
    return card(title + suffix, series?.length > 0 && `every report, in steps of ${age(step)}`, refusal(result) || body);
  };
  return result;
}

/** The journal's depths by queue, from the one that held at the period's start on, or nothing if they are too many. */
export async function loadDepths(place, period, from, signal) {
  const ask = (within, limit) => askEach("events", { ...filterOf(place), ...within, type: "queue_occupancy", limit }, signal);
  const [inside, before] = await Promise.all([ask(period, MAX_DEPTHS), ask(between(from - store.thresholds.expiry / 1e6, from), 1)]);
  if (inside.some(({ next }) => next)) return [];
  // With no port in the URL, this is the queue of a switch that reports none.
  const events = itemsOf([...inside, ...before]).filter((event) => portKey(event) === portKey(place)).reverse();
  return [...Map.groupBy(events, ({ queue_id }) => queue_id)].sort(([a], [b]) => a - b)
    .map(([id, own]) => ({ label: `Queue ${id}`, points: own.map(({ time, value }) => ({ at: parseTime(time), value })) }));
}

export const chartRow = (...cards) => h("div.columns.even", cards);
