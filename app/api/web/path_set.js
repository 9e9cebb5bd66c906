// The paths over which a flow is spread, with their shares.

import { seriesClass } from "./chart.js";
import * as column from "./columns.js";
import { h } from "./dom.js";
import { percent, plural } from "./format.js";
import { queueHref } from "./links.js";
import { list } from "./list.js";

export function shareRange(members) {
  const shares = members.map(({ share }) => share);
  return `shares from ${percent(Math.min(...shares))} to ${percent(Math.max(...shares))}`;
}

export function memberTable({ members, unlisted_reports }) {
  const port = (node_id, egress_port) => (egress_port === null ? "?" : h("a", { href: queueHref({ node_id, egress_port }) }, `${egress_port}`));
  const ports = ({ path, egress_ports = [] }) => egress_ports.slice(0, -1).map((it, hop) => [hop > 0 && h("span.faint", " › "), port(path[hop], it)]);
  const columns = [
    column.path("Path", column.itself),
    column.text("Ports", (it) => it.egress_ports?.slice(0, -1).join(" > "), { cell: ports }),
    column.share("Share", (it) => it.share, seriesClass(0), Math.max(...members.map(({ share }) => share)) || 1),
    column.number("Reports", (it) => it.reports),
    column.span("Mean latency", (it) => it.latency),
  ];
  return [
    unlisted_reports > 0 && h("p.remark", `${plural(unlisted_reports, "report")} took paths for which the set has no room.`),
    list({ id: "members", items: members, columns, size: 16 }),
  ];
}
