// Pages of the journals of all collectors, and their new events. A cursor is each collector's, with `_` between them.

import { askEach, hasSeveral } from "./collectors.js";
import { store } from "./store.js";

export const MAX_PAGE = 1000;
/** A search of the journal may come back short. It is continued this many times. */
const MAX_REQUESTS = 6;

const join = (answers, read) => store.collectors.map((_, at) => answers.filter(({ place }) => place === at).map(read)[0] ?? "").join("_");
const each = (cursor, parameters) => (at) => cursor.split("_")[at] && { ...parameters(at), cursor: cursor.split("_")[at] };

/** Takes the newest, and counts in `taken` what each answer gave. Each collector's order is kept. */
function merge(answers, limit) {
  const items = [];
  for (const answer of answers) answer.taken = 0;
  while (items.length < limit) {
    const open = answers.filter((answer) => answer.taken < answer.items.length);
    if (!open.length) break;
    const newest = open.reduce((most, other) => (other.items[other.taken].time > most.items[most.taken].time ? other : most));
    items.push(newest.items[newest.taken++]);
  }
  return items;
}

export const presentCursor = async (signal) => join(await askEach("events/live", {}, signal), ({ next }) => next);

async function onePage(query, cursor, limit, signal) {
  const answers = await askEach("events", each(cursor, () => ({ ...query, limit })), signal);
  const items = merge(answers, limit);
  // Only a journal knows the cursor within one of its pages.
  const cut = answers.filter(({ taken, items: own }) => taken > 0 && taken < own.length);
  const limitAt = (at) => cut.find(({ place }) => place === at)?.taken;
  const again = await askEach("events", (at) => limitAt(at) && each(cursor, () => ({ ...query, limit: limitAt(at) }))(at), signal);
  const next = join(answers, ({ place, taken, items: own, next: after }) =>
    (taken === own.length ? after : taken === 0 ? cursor.split("_")[place] : again.find((other) => other.place === place)?.next));
  return { items, next: /[^_]/.test(next) && next };
}

/** What came before the cursor, newest first. */
export async function page(query, cursor, limit, signal) {
  const found = { items: [], next: cursor };
  for (let asked = 0; found.next && found.items.length < limit && asked < MAX_REQUESTS; asked++) {
    const { items, next } = await onePage(query, found.next, limit - found.items.length, signal);
    Object.assign(found, { items: [...found.items, ...items], next });
  }
  return found;
}

/** What came after it, or nothing if that is too much. Several long polls would use up the browser's connections. */
export async function news(query, cursor, signal) {
  const answers = await askEach("events/live", each(cursor, () => ({ ...query, limit: MAX_PAGE, wait: hasSeveral() ? "0s" : "5s" })), signal);
  if (answers.some(({ skipped, items }) => skipped || items.length === MAX_PAGE)) return null;
  return { items: merge(answers, MAX_PAGE), cursor: join(answers, ({ next }) => next) };
}
