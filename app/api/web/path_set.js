// The paths over which a flow is spread, with their shares.

import { seriesClass } from "./chart.js";
import { percent } from "./culprits.js";
import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { pathLinks, queueHref } from "./links.js";
import { bar, number, table } from "./widgets.js";

export function shareRange(members) {
  const shares = members.map(({ share }) => share);
  return `shares from ${percent(Math.min(...shares))} to ${percent(Math.max(...shares))}`;
}

export function memberTable({ members, unlisted_reports }) {
  const largest = Math.max(...members.map(({ share }) => share)) || 1;
  const port = (node_id, egress_port) => (egress_port === null ? "?" : h("a", { href: queueHref({ node_id, egress_port }) }, `${egress_port}`));
  const ports = ({ path, egress_ports = [] }) => egress_ports.slice(0, -1).map((it, hop) => [hop > 0 && h("span.faint", " › "), port(path[hop], it)]);
  const row = (member) =>
    h("tr",
      h("td", pathLinks(member)),
      h("td", ports(member)),
      h("td.grow", h("span.gauge", h("span", percent(member.share)), bar(member.share / largest, seriesClass(0)))),
      [count(member.reports), duration(member.latency)].map((cell) => h("td.number", cell)));
  return [
    table(["Path", "Ports", "Share", number("Reports"), number("Mean latency")], members.map(row), { class: "members" }),
    unlisted_reports && h("div.plot", h("p.footnote", `${plural(unlisted_reports, "report")} took paths for which the set has no room.`)),
  ];
}
