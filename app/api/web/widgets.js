// The pieces that pages are made of.

import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { age, count, moment, parseTime } from "./format.js";
import { href } from "./router.js";
import { lastHeard, store } from "./store.js";

export function heading(title, subtitle, ...actions) {
  return h("div.heading", h("div", h("h1", title), subtitle && h("p", subtitle)), h("div.actions", actions));
}

export function card(title, aside, ...body) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.aside", aside)), body);
}

export function figure(label, value, note, graphic = null) {
  return h("div.figure", h("div.label", label), h("div.value", value), h("div.note", note), graphic);
}

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const quiet = (text) => h("p.empty", text);
export const time = (event) => h("time", { datetime: event.time, title: event.time }, moment(event.at));
export const ago = (text) => h("time", { datetime: text, title: text }, `${age(lastHeard() - parseTime(text))} ago`);

/** For a list that may be empty because nothing arrives. */
export function empty(text) {
  return h("p.empty", text, " ", h("a", { href: href("pipeline") }, "See whether reports are arriving."));
}

/** Failures without an answer, and a stopping appliance, are left to the banner about the connection. */
export function refusal({ error }) {
  return error instanceof Refusal && error.status !== 503 && h("p.notice.bad", { role: "alert" }, error.message);
}

/** A column is its title, or its title and its class. */
export function table(columns, rows, attributes = {}) {
  const head = columns.map((column) => [column].flat()).map(([title, kind]) => h("th", { scope: "col", class: kind }, title));
  return h("div.scroll", { tabindex: 0 }, h("table", attributes, h("thead", h("tr", head)), h("tbody", rows)));
}

export const number = (title) => [title, "number"];

export function bar(share, tone, offset = 0) {
  const style = { width: `${Math.min(100, 100 * share)}%`, marginLeft: `${100 * offset}%` };
  return h("span.bar", h("span", { class: tone, style }));
}

export function depthLevel(depth) {
  if (depth === undefined) return "unknown";
  if (depth >= store.thresholds.congestion_high) return "congested";
  if (depth > store.thresholds.congestion_low) return "building";
  return depth > 0 ? "shallow" : "clear";
}

/** The bar is full at the congestion threshold. */
export function depthBar(depth) {
  return h("span.gauge", h("span", count(depth)), bar((depth ?? 0) / store.thresholds.congestion_high, depthLevel(depth)));
}

const RANGES = { "1m": 60e3, "5m": 300e3, "15m": 900e3, "1h": 3600e3, "24h": 86400e3 };

/** How far back a page's charts reach, and the links that change it. */
export function timeRange(view, parameters) {
  const since = Object.hasOwn(RANGES, parameters.range) ? parameters.range : "5m";
  const choice = (range) =>
    h("a", { id: `range-${range}`, href: href(view, { ...parameters, range }), "aria-current": range === since && "true" }, range);
  return { since, span: RANGES[since], picker: h("nav.segments", { "aria-label": "Time range" }, Object.keys(RANGES).map(choice)) };
}

export function pager(view, parameters, next) {
  return (
    (next || parameters.cursor) &&
    h("nav.pager", { "aria-label": "Pages" },
      parameters.cursor && h("a.button", { href: href(view, { ...parameters, cursor: null }) }, "Newest"),
      next && h("a.button", { href: href(view, { ...parameters, cursor: next }) }, "Older"))
  );
}

/** A page whose address does not say what to show. */
export function incomplete(title, text) {
  return { title, isReady: () => true, render: () => [heading(title), h("p.notice.bad", { role: "alert" }, text)] };
}
