import { sleep, untilVisible } from "../api.js";
import { hasSeveral } from "../collectors.js";
import { h, redraw } from "../dom.js";
import { watchInOrder } from "../event_order.js";
import { EVENT_COLUMNS, TYPE_NAMES } from "../event_table.js";
import { count } from "../format.js";
import { filterForm, typedFilters } from "../forms.js";
import { news, page, presentCursor } from "../journal.js";
import { isPointedAt, remoteList, sortedList } from "../list.js";
import { COUNT_TYPES } from "../roce.js";
import { afresh, navigate, pick } from "../router.js";
import { empty, heading, quiet } from "../widgets.js";

const PAGE = 50;
const TABLE = { id: "events", columns: EVENT_COLUMNS, size: PAGE, attributes: { class: "events stacked" }, rowAttributes: ({ id }) => ({ key: id, "data-event": id }) };
const REASONS = ["new", "change", "refresh", "expired", "start", "end", "dropped"];
const FIELDS = [
  { name: "type", label: "Type", choices: [["", "Notable"], ["all", "All types"], ...Object.entries(TYPE_NAMES)] },
  { name: "reason", label: "Reason", choices: [["", "No refreshes"], ["all", "All reasons"], ...REASONS.map((reason) => [reason, reason])] },
  ...typedFilters("events"),
];

/** Notable events are congestion, drops and path changes. A refresh of counts has new ones, and so is shown. */
function kinds({ type, reason }) {
  const usual = type ? REASONS.filter((name) => name !== "refresh" || type in COUNT_TYPES).join(",") : "start,end,dropped,change";
  return {
    type: type === "all" ? undefined : (type ?? "congestion,drop,flow_path,dead_link"),
    reason: reason === "all" ? undefined : (reason ?? usual),
  };
}

const nothing = (range) => (range.isLive ? empty : quiet)("The journal holds no event that matches.");

function newestFirst(query, isFollowing, range, signal) {
  /** The newest page, and the `cursor` before which it lies. */
  let newest = null;

  async function byTime(cursor, limit) {
    // The live list is cut at a row whose cursor only the journal knows, so its next page is named by its start.
    const start = cursor?.endsWith("-next") ? (await page(query, cursor.slice(0, -5), PAGE, signal)).next : (cursor ?? (await presentCursor(signal)));
    return { ...(await page(query, start, limit, signal)), cursor: start };
  }

  const load = async (_, cursor, limit) => (isFollowing && limit === PAGE ? (newest ??= await byTime(cursor, limit)) : byTime(cursor, limit));
  const list = remoteList({ sort: "-time", size: PAGE, period: isFollowing ? 500 : 30_000, range, signal, load });

  (async () => {
    while (isFollowing && !signal.aborted) {
      const [known, pause] = [newest, sleep(hasSeveral() ? 500 : 20)];
      // Without news, the list is loaded again from the present, which leaves no gap in it.
      const found = known && (await news(query, known.cursor, signal).catch(() => null));
      if (known) {
        const items = found && [...found.items, ...known.items];
        newest = found && { items: items.slice(0, PAGE), cursor: found.cursor, next: items.length > PAGE ? `${found.cursor}-next` : known.next };
      }
      if (found?.items.length && !isPointedAt()) {
        list.value = newest;
        redraw();
      }
      await pause;
      await untilVisible();
    }
  })();

  list.body = ({ items, next }) => (!items.length && !next ? nothing(range) : [
    !items.length && h("p.remark", "Nothing in this stretch of the journal matches. There may be older events."),
    list.draw(TABLE),
  ]);
  return list;
}

function inOrder(query, sort, range, signal) {
  const list = watchInOrder(query, sort, signal);

  async function loadAll() {
    const { items, read, isAll } = await list.finished;
    if (!isAll) throw new Error("not all events had been read");
    return { items, next: read > items.length };
  }

  list.body = ({ items, read, isAll }) => (isAll && !read ? nothing(range) : [
    !isAll && h("p.remark", `Still reading. So far, the latest ${count(read)} events are sorted.`),
    isAll && read > items.length && h("p.remark", `These are the first ${count(items.length)} of ${count(read)} events. Narrow the range or the filters for the rest.`),
    sortedList({ ...TABLE, items, sort }, "sort", loadAll),
  ]);
  return list;
}

export function events(parameters, signal, range) {
  const query = { ...pick(parameters, typedFilters("events")), ...kinds(parameters), ...(range.isChosen && range.query) };
  const isByTime = (parameters.sort ?? "-time") === "-time";
  const isFollowing = range.isLive && isByTime && !parameters.cursor;
  const list = isByTime ? newestFirst(query, isFollowing, range, signal) : inOrder(query, parameters.sort, range, signal);

  // A pause is a place in the journal, and so has a URL like any other view.
  const onclick = () => navigate(afresh({ sort: null, cursor: isFollowing ? list.value?.cursor : null }));
  const subject = parameters.type ? "The latest that match" : "Congestion, drops and path changes";
  const render = () => [
    heading("Events", isFollowing ? `${subject}, as they happen.` : range.isLive ? "Paused: nothing newer is shown." : `${subject}, in this range.`,
      range.isLive && h("button.button", { id: "pause", onclick }, isFollowing ? "Pause" : "Resume")),
    filterForm(FIELDS, list),
    list.value && h("section.card", list.body(list.value)),
  ];
  return { title: "Events", whole: "All that the journal holds", isReady: () => list.value || list.error, render };
}
