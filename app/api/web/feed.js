// Lists of events that are filled from the journal and then kept current by one long poll.

import { get, sleep, untilVisible } from "./api.js";
import { redraw } from "./dom.js";
import { parseTime } from "./format.js";

const MAX_PAGE = 1000;
/** A search of the journal may come back short. It is continued this many times. */
const MAX_REQUESTS = 6;
const LEAST_POLL_MS = 20;

const dated = (events) => events.map((event) => Object.assign(event, { at: parseTime(event.time) }));
const allows = (names, name) => !names || names.split(",").some((allowed) => allowed.trim() === name);

export class EventList {
  /** Newest first. */
  items = [];
  /** The cursor of what came before the items, if anything may have. */
  older = null;
  #batches = [];

  /** `query` may hold `type`, `reason` and `since`. `accept` applies what the API has no filter for. */
  constructor(query, keep, accept = () => true) {
    Object.assign(this, { query, keep, accept });
  }

  async load(filter, cursor, signal) {
    const batches = [];
    let wanted = this.keep;
    while (cursor && wanted > 0 && batches.length < MAX_REQUESTS) {
      const limit = Math.min(wanted, MAX_PAGE);
      const page = await get("events", { ...filter, ...this.query, limit, cursor }, signal);
      batches.push({ items: dated(page.items).filter(this.accept), older: page.next });
      wanted -= batches.at(-1).items.length;
      cursor = page.next;
    }
    this.#hold(batches);
  }

  add(events, older) {
    const { type, reason } = this.query;
    const items = events.filter((event) => allows(type, event.type) && allows(reason, event.reason) && this.accept(event));
    if (items.length) this.#hold([{ items, older }, ...this.#batches]);
  }

  // Whole batches go, as only their ends have a cursor.
  #hold(batches) {
    let held = 0;
    this.#batches = batches.filter(({ items }) => (held += items.length) - items.length < this.keep);
    this.items = this.#batches.flatMap(({ items }) => items);
    this.older = this.#batches.at(-1).older;
  }
}

function union(lists, field) {
  const names = lists.map(({ query }) => query[field]);
  return names.every(Boolean) ? [...new Set(names.join(",").split(","))].join(",") : undefined;
}

/** Given `frozenAt`, the lists end at that cursor and stay as they are. */
export function follow(filter, lists, signal, frozenAt = undefined) {
  const feed = { isLoaded: false, error: null, cursor: null };
  const query = { ...filter, type: union(lists, "type"), reason: union(lists, "reason"), limit: MAX_PAGE, wait: "5s" };

  async function load() {
    const cursor = frozenAt ?? (await get("events/live", query, signal)).next;
    await Promise.all(lists.map((list) => list.load(filter, cursor, signal)));
    Object.assign(feed, { cursor, isLoaded: true });
  }

  async function advance() {
    const news = await get("events/live", { ...query, cursor: feed.cursor }, signal);
    // Too far behind to catch up: starting again at the present leaves no gap in the lists.
    if (news.skipped || news.items.length === MAX_PAGE) return load();
    dated(news.items);
    for (const list of lists) list.add(news.items, feed.cursor);
    feed.cursor = news.next;
  }

  (async () => {
    while (!signal.aborted) {
      const pause = sleep(LEAST_POLL_MS);
      const isFollowing = feed.isLoaded && !feed.error;
      try {
        await (isFollowing ? advance() : load());
        feed.error = null;
      } catch (error) {
        // While following, a bad request means a cursor from before a restart.
        feed.error = isFollowing && error.status === 400 ? new Error("restarted") : error;
      }
      redraw();
      if (feed.error ? feed.error.status === 400 : frozenAt) return;
      await (feed.error ? sleep(1000) : pause);
      await untilVisible();
    }
  })();
  return feed;
}

export const hasLoaded = (feed) => feed.isLoaded || feed.error !== null;
