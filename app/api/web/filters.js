// The form that turns filters into the view's URL.

import { h } from "./dom.js";
import { FILTERS, LISTINGS } from "./filter_table.js";
import { href, navigate } from "./router.js";
import { store } from "./store.js";

const PLACEHOLDERS = { prefix: "address or prefix", time: "e.g. 5m" };

/** Those that are typed. A view offers the lists of names with `select`. */
const typed = (listing) => LISTINGS[listing].filter((name) => FILTERS[name].kind !== "names");
export const EVENT_FILTERS = typed("events");
export const FLOW_FILTERS = typed("flows");

function input(name, value) {
  const { label, kind } = FILTERS[name];
  const list = name === "node" && "node-names";
  const placeholder = list ? "name or ID" : (PLACEHOLDERS[kind] ?? "any");
  const size = (list || kind === "prefix") && "wide";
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
