import { get, hasSettled, poll } from "../api.js";
import * as column from "../columns.js";
import { h } from "../dom.js";
import { watchFlows } from "../flow_table.js";
import { count, words } from "../format.js";
import { fault } from "../forms.js";
import { nodeHref, nodeName, placeName, queueHref } from "../links.js";
import { list } from "../list.js";
import { href, navigate } from "../router.js";
import { findNode } from "../store.js";
import { card, heading, quiet, refusal } from "../widgets.js";

const MAX_NAMES = 1000;
const END = String.raw`(?:\[([\da-f:.]+)\]|([\d.]+)):(\d+)`;
/** As the commands and the console print it. */
const FLOW = new RegExp(String.raw`^(?:(?:proto)?(\w+)\s+)?${END}\s*(?:>|→|->)\s*${END}(.*)$`, "i");
const ADDRESS = /^(\d+(\.\d+){3}|[\da-f]*:[\da-f]*:[\da-f:.]*)(\/\d+)?$/i;
const HELP = "Type an address such as 10.1.2.3, a prefix such as 10.1.0.0/16, a flow such as tcp 10.1.2.3:4000 > 10.2.1.1:443, or a name.";

/** The page of the one thing that the text names, if it does. */
function destination(text) {
  const [, protocol, src6, src4, src_port, dst6, dst4, dst_port, rest] = FLOW.exec(text) ?? [];
  if (src_port) {
    const tenant = Object.fromEntries([...rest.matchAll(/\b(vlan|vni|qp) (\w+)/g)].map(([, field, value]) => [field, value]));
    const ends = { src_ip: src6 ?? src4, src_port, dst_ip: dst6 ?? dst4, dst_port };
    return protocol ? href("flow", { protocol: protocol.toLowerCase(), ...ends, ...tenant }) : href("flows", ends);
  }
  if (/^[\da-f]{16}$/i.test(text)) return href("incident", { id: text });
  const node = findNode(text.replace(/^node (?=\d+$)/, ""));
  return node !== undefined && nodeHref(node);
}

async function loadNames(search, signal) {
  const { nodes, ports, prefixes } = await get("names", { search, limit: MAX_NAMES, unnamed: true }, signal);
  const labels = (entry) => Object.entries(entry.labels ?? {}).map(([key, value]) => `${words(key)} ${value}`).join(", ");
  const items = [
    ...nodes.map((it) => ({ kind: "Node", name: nodeName(it.node_id), labels: labels(it), link: nodeHref(it.node_id) })),
    ...ports.map((it) => ({ kind: "Port", name: placeName(it), labels: labels(it), link: queueHref(it) })),
    ...prefixes.map((it) => ({ kind: "Addresses", name: `${it.name} ${it.prefix}`.trim(), labels: labels(it), link: href("search", { q: it.prefix }) })),
  ];
  const isNamed = prefixes.some(({ name }) => name.toLowerCase() === search.toLowerCase());
  return { items, isNamed, isCut: [nodes, ports, prefixes].some(({ length }) => length === MAX_NAMES) };
}

function nameCard({ items, isCut }) {
  const columns = [
    column.text("Kind", (it) => it.kind),
    column.text("Name", (it) => it.name, { cell: (it) => h("a", { href: it.link }, it.name) }),
    column.text("Labels", (it) => it.labels, { kind: "grow faint" }),
  ];
  return card("Names", isCut && `only the first ${count(MAX_NAMES)} of a kind; type more of the name`, list({ id: "names", items, columns }));
}

export function search({ q = "" }, signal, range) {
  const text = q.trim();
  const target = destination(text);
  if (target) queueMicrotask(() => navigate(target, { replace: true }));
  if (target || !text) return { title: "Search", isReady: () => !target, render: () => [heading("Search"), h("section.card", quiet(HELP))] };

  const [, address6, address4, port] = new RegExp(`^${END}$`, "i").exec(text) ?? [];
  const address = address6 ?? address4 ?? text;
  let sides = null;
  const watchSides = () => (sides ??= [["src", "from"], ["dst", "to"]].map(([side, word]) => {
    const filter = { [`${side}_ip`]: address, [`${side}_port`]: port };
    return { word, filter, flows: watchFlows(filter, range, signal, { prefix: `${word}_`, size: 10, period: 5000 }) };
  }));
  if (ADDRESS.test(address) || /^\w+=./.test(text)) watchSides();
  const names = poll(60_000, signal, async () => {
    const found = await loadNames(address, signal);
    if (found.isNamed) watchSides();
    return found;
  });

  const side = ({ word, filter, flows }) =>
    card(`Flows ${word} ${text}`, [h("a", { href: href("incidents", filter) }, "Their incidents"), " · ", h("a", { href: href("why", filter) }, "Why were they slow?")],
      refusal(flows) || (flows.value?.items.length ? flows.table() : quiet(flows.value ? `None ${range.isLive ? "is live" : "was live at the end of the range"}.` : "Loading…")));

  function render() {
    const wrong = fault(sides?.[0].flows.error, ["src_ip", "src_port"]);
    return [
      heading("Search", text),
      refusal(names),
      names.value?.items.length > 0 && nameCard(names.value),
      wrong ? h("p.notice.bad", { role: "alert" }, `${wrong.text}. ${HELP}`) : sides?.map(side),
      !sides && names.value?.items.length === 0 && h("section.card", quiet(`No name or label has “${text}”. ${HELP}`)),
    ];
  }
  return { title: `Search for ${text}`, isReady: () => hasSettled(names), render };
}
