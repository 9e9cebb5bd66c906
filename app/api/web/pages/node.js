import { hasSettled } from "../api.js";
import { h } from "../dom.js";
import { eventTable } from "../event_table.js";
import { EventList, follow, hasLoaded } from "../feed.js";
import { UNKNOWN, count } from "../format.js";
import { nodeLink, nodeName, portKey, queueHref, queueLabel } from "../links.js";
import { linksWithQueues } from "../map.js";
import { href } from "../router.js";
import { watchTopology } from "../store.js";
import { card, depthBar, empty, heading, incomplete, number, quiet, refusal, table } from "../widgets.js";

const SHOWN_EVENTS = 20;

function ports(topology, id) {
  const isOurs = ({ node_id }) => node_id === id;
  const queues = Map.groupBy(topology.queues.filter(isOurs), portKey);
  const rowsOf = (link) => (queues.get(portKey(link)) ?? [link]).map((queue) =>
    h("tr",
      h("td", h("a", { href: queueHref(queue) }, queueLabel(queue))),
      h("td", "next_node_id" in link ? nodeLink(link.next_node_id) : h("span.faint", "flows" in link ? "end of path" : UNKNOWN)),
      [link.flows, link.utilization, queue.depth].map((value) => h("td.number", count(value))),
      h("td.grow", depthBar(queue.peak))));
  const rows = linksWithQueues(topology).filter(isOurs).flatMap(rowsOf);
  const columns = ["Port", "Leads to", number("Flows"), number("Utilisation"), number("Depth now"), `Peak in ${topology.peak_window / 1e9} s`];
  return rows.length ? table(columns, rows) : empty("No path or queue of this node has been seen lately.");
}

export function node(parameters, signal) {
  if (!/^\d+$/.test(parameters.node)) return incomplete("Node", "The address of a node needs its ID, as in node=101.");
  const id = Number(parameters.node);
  const topology = watchTopology(signal);
  const notable = new EventList({ type: "congestion,drop,flow_path,dead_link", reason: "start,end,dropped,change" }, SHOWN_EVENTS);
  const feed = follow({ node: id }, [notable], signal);
  const draw = eventTable();

  const render = () => [
    heading(nodeName(id), `Node ${id}`,
      h("a.button", { href: href("statistics", { node: id }) }, "Statistics"),
      h("a.button", { href: href("flows", { node: id }) }, "Flows"),
      h("a.button", { href: href("events", { type: "hop_latency", node: id }) }, "Hop latencies")),
    refusal(feed) || refusal(topology),
    topology.value && card("Ports and queues", null, ports(topology.value, id)),
    card("Notable events", h("a", { href: href("events", { node: id }) }, "All events"),
      notable.items.length ? draw(notable.items.slice(0, SHOWN_EVENTS)) : quiet("The journal holds no congestion, drop or path change here.")),
  ];
  return { title: nodeName(id), isReady: () => hasLoaded(feed) && hasSettled(topology), render };
}
