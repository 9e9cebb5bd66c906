import { sleep, untilVisible } from "../api.js";
import { hasSeveral } from "../collectors.js";
import { h, redraw } from "../dom.js";
import { EVENT_COLUMNS, TYPE_NAMES } from "../event_table.js";
import { count } from "../format.js";
import { filterForm, typedFilters } from "../forms.js";
import { news, page, presentCursor } from "../journal.js";
import { isPointedAt, loadPages, remoteList, sorted } from "../list.js";
import { COUNT_TYPES } from "../roce.js";
import { here, navigate, pick } from "../router.js";
import { empty, heading, quiet } from "../widgets.js";

const PAGE = 50;
/** The journal has one order. For any other, the browser sorts up to this many. */
const MAX_SORTED = 20_000;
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

export function events(parameters, signal, range) {
  const query = { ...pick(parameters, typedFilters("events")), ...kinds(parameters), ...(range.isChosen && range.query) };
  const isByTime = (parameters.sort ?? "-time") === "-time";
  const isFollowing = range.isLive && isByTime && !parameters.cursor;
  /** The newest page, and the `cursor` before which it lies. */
  let newest = null;
  let all = null;

  async function byTime(cursor, limit) {
    // The live list is cut at a row whose cursor only the journal knows, so its next page is named by its start.
    const start = cursor?.endsWith("-next") ? (await page(query, cursor.slice(0, -5), PAGE, signal)).next : (cursor ?? (await presentCursor(signal)));
    return { ...(await page(query, start, limit, signal)), cursor: start };
  }

  async function load(sort, cursor, limit) {
    if (isByTime) return isFollowing && limit === PAGE ? (newest ??= await byTime(cursor, limit)) : byTime(cursor, limit);
    all ??= await loadPages((place) => byTime(place, 1000), undefined, MAX_SORTED).then((found) => ({ ...found, items: sorted(found.items, EVENT_COLUMNS, sort) }));
    const before = Math.min(Math.max(0, Number.parseInt(cursor) || 0), all.items.length);
    const more = Math.max(0, all.items.length - before - limit);
    return { items: all.items.slice(before, before + limit), before, more, next: more > 0 && String(before + limit) };
  }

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

  function body({ items, next }) {
    const rowAttributes = ({ id }) => ({ key: id, "data-event": id });
    if (!items.length && !next) return (range.isLive ? empty : quiet)("The journal holds no event that matches.");
    return [
      all?.next && h("p.remark", `Only the latest ${count(all.items.length)} events are sorted. Narrow the range or the filters to sort them all.`),
      !items.length && h("p.remark", "Nothing in this stretch of the journal matches. There may be older events."),
      list.draw({ id: "events", columns: EVENT_COLUMNS, attributes: { class: "events stacked" }, rowAttributes }),
    ];
  }

  // A pause is a place in the journal, and so has a URL like any other view.
  const onclick = () => navigate(here({ sort: null, cursor: isFollowing ? list.value?.cursor : null }));
  const subject = parameters.type ? "The latest that match" : "Congestion, drops and path changes";
  const render = () => [
    heading("Events", isFollowing ? `${subject}, as they happen.` : range.isLive ? "Paused: nothing newer is shown." : `${subject}, in this range.`,
      range.isLive && h("button.button", { id: "pause", onclick }, isFollowing ? "Pause" : "Resume")),
    filterForm(FIELDS, list),
    list.value && h("section.card", body(list.value)),
  ];
  return { title: "Events", whole: "All that the journal holds", isReady: () => list.value || list.error, render };
}
