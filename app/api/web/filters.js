// The form that turns filters into the view's URL.

import { h } from "./dom.js";
import { href, navigate } from "./router.js";
import { store } from "./store.js";

const FIELDS = {
  src_ip: ["Source", "address or prefix", "wide"],
  src_port: ["Source port", "any"],
  dst_ip: ["Destination", "address or prefix", "wide"],
  dst_port: ["Dest. port", "any"],
  protocol: ["Protocol", "any"],
  node: ["Node", "name or ID", "wide"],
  egress_port: ["Egress port", "any"],
  queue_id: ["Queue", "any"],
  since: ["Since", "e.g. 5m"],
};

export const EVENT_FILTERS = Object.keys(FIELDS);
export const FLOW_FILTERS = EVENT_FILTERS.filter((name) => !["egress_port", "queue_id"].includes(name));

function input(name, value) {
  const [label, placeholder, size] = FIELDS[name];
  const list = name === "node" && "node-names";
  const attributes = { id: `filter-${name}`, name, value, placeholder, list, autocomplete: "off", spellcheck: "false" };
  return h("label", { class: size }, h("span", label), h("input", attributes));
}

/** `choices` are pairs of a value and its label. A value from the URL that is not among them is added. */
export function select(name, label, choices, chosen = "") {
  const all = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, chosen]];
  const options = all.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  const attributes = { id: `filter-${name}`, name, onchange: ({ target }) => target.form.requestSubmit() };
  return h("label.wide", h("span", label), h("select", attributes, options));
}

function submit(view, submission) {
  submission.preventDefault();
  const values = Object.fromEntries([...new FormData(submission.target)].map(([name, value]) => [name, value.trim()]));
  // URLs hold IDs, which outlast names.
  const named = [...store.nodeNames].find(([, name]) => name.toLowerCase() === values.node.toLowerCase());
  navigate(href(view, { ...values, node: /^\d+$/.test(values.node) ? values.node : (named?.[0] ?? values.node) }));
}

export function filterForm(view, names, parameters, ...selects) {
  return h("form.filters", { role: "search", onsubmit: (submission) => submit(view, submission) },
    selects,
    names.map((name) => input(name, parameters[name])),
    h("datalist", { id: "node-names" }, [...store.nodeNames.values()].map((value) => h("option", { value }))),
    h("div.actions",
      h("button.button.primary", { id: "search" }, "Search"),
      Object.keys(parameters).length > 0 && h("a.button", { href: href(view) }, "Clear")));
}
