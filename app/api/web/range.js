// The chosen time: a period that ends now and moves, or one in the past. Pages show the moment at its end.

import { get, poll } from "./api.js";
import { parseTime } from "./format.js";
import { afresh, currentRoute, navigate } from "./router.js";
import { lastHeard, store } from "./store.js";

const UNITS = { s: 1e3, m: 60e3, h: 3600e3, d: 86400e3 };
const INSTANT = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/;
const USUAL = "1h";
/** Statistics and the ends of incidents arrive within this time, and after that the past is seldom asked again. */
const SETTLED_MS = 60_000;

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const instant = (time) => new Date(time).toISOString().replace(".000", "");

/** The browser's, as in +05:30. */
const offset = () => new Date().toString().match(/GMT([+-]\d\d)(\d\d)/).slice(1).join(":");

function spanOf(text) {
  const [, number, unit] = /^(\d{1,5})([smhd])$/.exec(text) ?? [];
  return number * UNITS[unit] || undefined;
}

const isInstant = (text) => INSTANT.test(text) && !Number.isNaN(parseTime(text));

/** Whether a link with these means the same period tomorrow, or is live. */
export const isResolved = ({ since, until }) =>
  until ? isInstant(until) && (!since || (isInstant(since) && parseTime(since) <= parseTime(until))) : !since || isInstant(since) || spanOf(since) > 0;

/** Has the appliance read typed times, in the browser's zone. */
export async function resolve(typed) {
  if (isResolved(typed)) return typed;
  const read = (tz) => get("period", { ...typed, tz });
  // Browsers use old names such as Asia/Calcutta, which the appliance's system may lack.
  const { since, until } = await read(zone).catch((error) => (/\btz: /.test(error.message) ? read(offset()) : Promise.reject(error)));
  const brief = (text) => text?.replace(/\.0+Z$/, "Z");
  return { since: brief(since), until: brief(until) };
}

export function rangeOf({ since: chosen, until }) {
  const since = chosen ?? (until ? instant(parseTime(until) - spanOf(USUAL)) : (store.fileStart ?? USUAL));
  const range = {
    isChosen: Boolean(chosen || until),
    isLive: !until,
    query: { since, until },
    get to() { return until ? parseTime(until) : lastHeard(); },
    get from() { return spanOf(since) ? range.to - spanOf(since) : parseTime(since); },
    /** As `poll`, but seldom once the range is over. */
    poll: (period, signal, load, value) => poll(() => (lastHeard() - range.to > SETTLED_MS ? SETTLED_MS : (period.call?.() ?? period)), signal, load, value),
  };
  return range;
}

export const between = (from, to) => ({ since: instant(Math.floor(Math.max(0, from))), until: instant(Math.ceil(to)) });

export function showPeriod(from, to) {
  const step = to - from > 20_000 ? 1000 : 1;
  navigate(afresh(between(Math.floor(from / step) * step, Math.ceil(Math.min(to, lastHeard()) / step) * step)));
}

export const currentRange = () => rangeOf(isResolved(currentRoute().parameters) ? currentRoute().parameters : {});
