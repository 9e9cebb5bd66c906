import { hasSettled } from "../api.js";
import * as column from "../columns.js";
import { h } from "../dom.js";
import { UNKNOWN, dayAndClock, words } from "../format.js";
import { watchIncidents } from "../incident_list.js";
import { nodeLink, nodeName, queueHref, queueLabel } from "../links.js";
import { list } from "../list.js";
import { watchNetwork } from "../network.js";
import { chartRow, watchChart } from "../place_charts.js";
import { findNode, store } from "../store.js";
import { button, card, empty, heading, incomplete, quiet, refusal } from "../widgets.js";

function ports({ links, isLive, window }) {
  const items = links.flatMap((link) => (link.queues.length ? link.queues.map((queue) => ({ ...link, ...queue })) : link));
  const leadsTo = (it) => ("next_node_id" in it ? nodeName(it.next_node_id) : "flows" in it ? "end of path" : undefined);
  const columns = [
    column.text("Port", queueLabel, { cell: (it) => h("a", { href: queueHref(it) }, queueLabel(it)) }),
    column.text("Leads to", leadsTo, { cell: (it) => ("next_node_id" in it ? nodeLink(it.next_node_id) : h("span.faint", leadsTo(it) ?? UNKNOWN)) }),
    column.number("Flows", (it) => it.flows),
    isLive && column.number("Utilisation", (it) => it.utilization),
    isLive ? column.number("Depth now", (it) => it.depth) : column.number("Drops", (it) => it.drops),
    { ...column.depth(`Peak in ${window}`, (it) => it.peak), sort: "peak" },
  ];
  if (!items.length) return isLive ? empty("No path or queue of this node has been seen lately.") : quiet("No path or queue of this node was seen in this range.");
  return list({ id: "ports", items, columns, sort: "port", size: 16 });
}

export function node(parameters, signal, range) {
  const id = findNode(parameters.node ?? "");
  if (id === undefined) return incomplete("Node", "The address of a node needs its ID or its name, as in node=101.");
  const network = watchNetwork(range, signal, { node: id });
  const charts = ["latency", "depth"].map((name) => watchChart(name, { node_id: id }, range, signal));
  const incidents = watchIncidents({ node: id }, range, signal);
  const labels = () => Object.entries(store.nodeLabels.get(id) ?? {}).map(([key, value]) => ` · ${words(key)} ${value}`);

  const render = () => [
    heading(nodeName(id), [store.nodeNames.has(id) ? `Node ${id}` : "Switch", labels()],
      button("On the map", "", { "map.find": id }),
      button("Statistics", "statistics", { node: id }),
      button("Flows", "flows", { node: id }),
      button("Events", "events", { node: id })),
    refusal(network),
    network.value && [
      chartRow(...charts.map((chart) => chart.card())),
      card("Ports and queues", !range.isLive && `flows at ${dayAndClock(range.to)}`, ports(network.value)),
      incidents.card(),
    ],
  ];
  return { title: nodeName(id), isReady: () => hasSettled(network), render };
}
