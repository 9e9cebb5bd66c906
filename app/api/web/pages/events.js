import { get } from "../api.js";
import { h } from "../dom.js";
import { TYPE_NAMES, eventTable } from "../event_table.js";
import { EventList, follow, hasLoaded } from "../feed.js";
import { EVENT_FILTERS, filterForm, select } from "../filters.js";
import { COUNT_TYPES } from "../roce.js";
import { href, navigate, pick } from "../router.js";
import { empty, heading, pager, quiet, refusal } from "../widgets.js";

const PAGE = 50;
const REASONS = ["new", "change", "refresh", "expired", "start", "end", "dropped"];
const TYPE_CHOICES = [["", "Notable"], ["all", "All types"], ...Object.entries(TYPE_NAMES)];
const REASON_CHOICES = [["", "No refreshes"], ["all", "All reasons"], ...REASONS.map((reason) => [reason, reason])];

/** Notable events are congestion, drops and path changes. A refresh of counts has new ones, and so is shown. */
function kinds({ type, reason }) {
  const usual = type ? REASONS.filter((name) => name !== "refresh" || type in COUNT_TYPES).join(",") : "start,end,dropped,change";
  return {
    type: type === "all" ? undefined : (type ?? "congestion,drop,flow_path,dead_link"),
    reason: reason === "all" ? undefined : (reason ?? usual),
  };
}

export function events(parameters, signal) {
  const list = new EventList(kinds(parameters), PAGE);
  const filter = pick(parameters, EVENT_FILTERS);
  const feed = follow(filter, [list], signal, parameters.cursor);
  const draw = eventTable();
  const form = filterForm("events", EVENT_FILTERS, parameters,
    select("type", "Type", TYPE_CHOICES, parameters.type),
    select("reason", "Reason", REASON_CHOICES, parameters.reason));
  const isPaused = "cursor" in parameters;
  // A pause is a place in the journal, and so has a URL like any other view.
  const onclick = () => navigate(href("events", { ...parameters, cursor: isPaused ? null : feed.cursor }));
  const subject = parameters.type ? "The latest that match" : "Congestion, drops and path changes";

  // The live list is cut at a row whose cursor only the journal knows.
  async function showOlder() {
    const page = await get("events", { ...filter, ...list.query, cursor: feed.cursor, limit: PAGE }, signal).catch(() => null);
    if (page) navigate(href("events", { ...parameters, cursor: page.next ?? feed.cursor }));
  }

  function livePager() {
    const hasOlder = list.older || list.items.length > PAGE;
    return hasOlder && h("div.pager", h("button.button", { onclick: showOlder }, "Older"));
  }

  function body() {
    if (list.items.length) return draw(list.items.slice(0, PAGE));
    return list.older ? quiet("Nothing in this stretch of the journal matches. There may be older events.") : empty("No event matches.");
  }

  const render = () => [
    heading("Events", isPaused ? "Paused: nothing newer is shown." : `${subject}, as they happen.`,
      h("button.button", { id: "pause", onclick }, isPaused ? "Resume" : "Pause")),
    form,
    refusal(feed),
    feed.isLoaded && h("section.card", body()),
    isPaused ? pager("events", parameters, list.older) : livePager(),
  ];
  return { title: "Events", isReady: () => hasLoaded(feed), render };
}
