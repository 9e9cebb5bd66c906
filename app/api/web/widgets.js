// The pieces that pages are made of.

import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { age, count, moment, parseTime, prose, sentence } from "./format.js";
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
export const time = (text) => h("time", { datetime: text, title: text }, moment(parseTime(text)));
export const ago = (text) => h("time", { datetime: text, title: text }, `${age(lastHeard() - parseTime(text))} ago`);

/** For a list that may be empty because nothing arrives. */
export function empty(text) {
  return h("p.empty", text, " ", h("a", { href: href("pipeline") }, "See whether reports are arriving."));
}

/** A lost connection has its banner, and is mentioned here only if there is nothing to show. */
export function refusal({ value, error }) {
  if (!error) return false;
  if (store.connection === "lost" || !(error instanceof Refusal)) return value === undefined && h("p.empty", "This could not be loaded. Trying again…");
  return h("p.notice.bad", { role: "alert" }, sentence(error.message));
}

/** What an answer says of the time that was not observed. */
export function notes({ notes: sentences = [], is_partial }) {
  return is_partial && h("p.remark", prose(sentences) || "Something may be missing from this answer.");
}

export function bar(share, tone, offset = 0) {
  const style = { width: `${Math.min(100, 100 * share)}%`, marginLeft: `${100 * offset}%` };
  return h("span.bar", h("span", { class: tone, style }));
}

export const levelsOf = (thresholds = store.thresholds) => [thresholds.congestion_low, thresholds.congestion_high];

/** A queue may have `levels` of its own. */
export function depthLevel(depth, { levels: [low, high] = levelsOf() } = {}) {
  if (depth === undefined) return "unknown";
  if (depth >= high) return "congested";
  if (depth > low) return "building";
  return depth > 0 ? "shallow" : "clear";
}

/** The bar is full at the congestion threshold. */
export function depthBar(depth, queue) {
  return h("span.gauge", h("span", count(depth)), bar((depth ?? 0) / (queue.levels ?? levelsOf())[1], depthLevel(depth, queue)));
}

export const button = (label, view, parameters) => h("a.button", { href: href(view, parameters) }, label);

/** A page whose address does not say what to show. */
export function incomplete(title, text) {
  return { title, isReady: () => true, render: () => [heading(title), h("p.notice.bad", { role: "alert" }, text)] };
}
