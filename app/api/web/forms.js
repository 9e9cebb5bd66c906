// Fields with their messages, and the form that turns filters into the view's URL.

import { h } from "./dom.js";
import { FILTERS, LISTINGS } from "./filter_table.js";
import { sentence } from "./format.js";
import { afresh, currentRoute, href, navigate } from "./router.js";
import { findNode, store } from "./store.js";
import { refusal } from "./widgets.js";

/** The field that an error is about, and its words. The appliance puts the field's name before them. */
export function fault(error, names) {
  const found = error?.message && new RegExp(`(?:^|: )(${names.join("|")}): (.*)`, "s").exec(error.message);
  return found ? { name: found[1], text: found[2] } : null;
}

/** `control` is an input's attributes, or else what `draw` makes of them. `names` are all the fields of the form. */
export function field(name, label, control, error, names, draw = (attributes) => h("input", { autocomplete: "off", spellcheck: "false", ...attributes })) {
  const { name: faulty, text } = fault(error, names) ?? {};
  const { wide, ...own } = control;
  const message = faulty === name && `${own.id}-message`;
  return h("div.field", { class: [wide && "wide", message && "faulty"].filter(Boolean).join(" ") },
    h("label", { for: own.id }, label),
    draw({ ...own, name, "aria-invalid": message && "true", "aria-describedby": message }),
    message && h("p.message", { id: message, role: "alert" }, sentence(text)));
}

/** Those that are typed. Time has its own control, and a view offers the lists of names as choices. */
export const typedFilters = (listing) => LISTINGS[listing].filter((name) => !["names", "time", "zone", "eventid"].includes(FILTERS[name].kind));

function submit(submission) {
  submission.preventDefault();
  const values = Object.fromEntries([...new FormData(submission.target)].map(([name, value]) => [name, value.trim()]));
  // URLs hold IDs, which outlast names. But only its name finds a switch as an sFlow agent too.
  const id = findNode(values.node ?? "");
  navigate(afresh({ ...values, node: id === undefined || store.nodeLabels.get(id)?.management_address ? values.node : id }));
}

/** `choices` are pairs of a value and its label. A value from the URL that is not among them is added. */
export function select(choices, { value: chosen = "", ...attributes }) {
  const all = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, chosen]];
  return h("select", attributes, all.map(([value, text]) => h("option", { key: `${value} ${chosen}`, value, selected: value === chosen }, text)));
}

/**
 * Each of the `fields` is a filter's name, or has a `name`, a `label`, and `choices` or a `placeholder`.
 * The refusal in `result` goes beside its field, and otherwise under the form.
 */
export function filterForm(fields, result) {
  const { view, parameters } = currentRoute();
  const all = fields.map((one) => (typeof one === "string" ? { name: one, ...FILTERS[one] } : one));
  const names = all.map(({ name }) => name);
  const draw = ({ name, label, kind, choices, usual, placeholder = "any" }) => {
    const control = { id: `filter-${name}`, value: parameters[name] ?? usual, wide: true };
    if (choices) return field(name, label, { ...control, onchange: ({ target }) => target.form.requestSubmit() }, result.error, names, (it) => select(choices, it));
    const own = name === "node" ? { placeholder: "name or ID", list: "node-names" } : kind === "prefix" ? { placeholder: "prefix or name" } : { placeholder, wide: false };
    return field(name, label, { ...control, ...own }, result.error, names);
  };
  return [
    h("form.filters", { role: "search", "aria-label": "Filters", onsubmit: submit },
      all.map(draw),
      h("div.actions",
        h("button.button.primary", { id: "filter" }, "Filter"),
        names.some((name) => name in parameters) && h("a.button", { href: href(view) }, "Clear"))),
    !fault(result.error, names) && refusal(result),
  ];
}
