// The flows of one moment as rows, from all collectors.

import { askEach } from "./collectors.js";
import * as column from "./columns.js";
import { h } from "./dom.js";
import { endpoint, flowText, protocol, tenantText } from "./format.js";
import { remoteList } from "./list.js";
import { href } from "./router.js";

const end = (title, side, more) => {
  const text = ({ flow }) => endpoint(flow[`${side}_ip`], flow[`${side}_port`]);
  const link = (item) => h("a", { href: href("flow", item.flow), "aria-label": flowText(item.flow), ...more }, text(item));
  const cell = (item) => [link(item), item[`${side}_name`] && h("span.faint", ` ${item[`${side}_name`]}`)];
  return column.text(title, text, { sort: title.toLowerCase(), cell });
};

const COLUMNS = [
  column.text("Protocol", ({ flow }) => protocol(flow.protocol) + tenantText(flow)),
  end("Source", "src"),
  end("Destination", "dst", { tabindex: -1, "aria-label": null }),
  column.path("Path", column.itself, { sort: "path", kind: "grow" }),
  column.span("Latency", (it) => it.latency, { sort: "latency" }),
  column.when("First seen", (it) => it.first_seen, { sort: "first_seen", kind: "number" }),
  column.text("Source name", (it) => it.src_name, { isCsvOnly: true }),
  column.text("Destination name", (it) => it.dst_name, { isCsvOnly: true }),
];

/** Its `table` draws it. Each flow comes with its rank, by which the collectors' pages merge and the next begins. */
export function watchFlows(filter, range, signal, options) {
  const load = async (sort, cursor, limit) => {
    const answers = await askEach("console/flows", { ...filter, at: range.query.until, sort, cursor, limit }, signal);
    const all = answers.flatMap(({ items }) => items).sort(([a], [b]) => (a < b ? -1 : 1));
    const page = all.slice(0, limit);
    const [before, more] = ["before", "more"].map((field) => answers.reduce((sum, answer) => sum + answer[field], 0));
    const left = more + all.length - page.length;
    return { items: page.map(([, flow]) => flow), before, more: left, next: left > 0 && page.at(-1)[0], is_partial: answers.some((it) => it.is_partial) };
  };
  const result = remoteList({ sort: "-first_seen", largestPage: 25_000, range, signal, load, ...options });
  result.table = () => [
    result.value.is_partial && h("p.remark", "Some may be missing: the history lacks part of that time, or has yet to read it."),
    result.draw({ id: `${options?.prefix ?? ""}flows`, columns: COLUMNS, attributes: { class: "flows stacked" }, rowAttributes: ({ flow }) => ({ key: flowText(flow) }) }),
  ];
  return result;
}
