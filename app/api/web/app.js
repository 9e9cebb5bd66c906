// Opens the view that the URL names, and draws it whenever something has changed.
// A view is a function of its parameters, a signal that ends it, and the time range. It gives `title`, `isReady` and
// `render`, and perhaps `whole` and `isPast` for the time control.

import { setToken, takeTokenFromFragment } from "./api.js";
import { h, onRedraw, patch, redraw } from "./dom.js";
import { watchGaps } from "./gaps.js";
import { events } from "./pages/events.js";
import { flow } from "./pages/flow.js";
import { flows } from "./pages/flows.js";
import { incident } from "./pages/incident.js";
import { incidents } from "./pages/incidents.js";
import { node } from "./pages/node.js";
import { overview } from "./pages/overview.js";
import { packets } from "./pages/packets.js";
import { pipeline } from "./pages/pipeline.js";
import { queue } from "./pages/queue.js";
import { search } from "./pages/search.js";
import { statistics } from "./pages/statistics.js";
import { traffic } from "./pages/traffic.js";
import { why } from "./pages/why.js";
import { isResolved, rangeOf } from "./range.js";
import { currentRoute, pick, startRouter } from "./router.js";
import { header, tokenForm } from "./shell.js";
import { isCollector, keepFresh, refresh, store } from "./store.js";
import { chooseRange } from "./time_control.js";
import { refreshTooltip } from "./tooltip.js";
import { quiet } from "./widgets.js";

const VIEWS = { "": overview, events, flows, flow, queue, node, incident, incidents, why, packets, statistics, traffic, pipeline, search };
/** The former view stays up for this long while the next one loads, so that nothing flashes. */
const HANDOVER_MS = 400;
const REFOCUS_MS = 5000;

const main = document.getElementById("main");
let current = null;
let shown = null;
/** The control that changed the view, which gets the focus back once its part of the page has loaded. */
let awaited = null;

function awaitRange(parameters) {
  const page = { title: "Time range", isReady: () => page.isRead, render: () => quiet("The time range in this address could not be read. Choose another above.") };
  chooseRange(pick(parameters, ["since", "until"]), { replace: true }).then(() => (page.isRead = true));
  return page;
}

function open() {
  current?.lifetime.abort();
  if (!store.status) return;
  const { view: named, parameters, subject } = currentRoute();
  const view = isCollector() ? named : "pipeline";
  const lifetime = new AbortController();
  const range = isResolved(parameters) && rangeOf(parameters);
  const page = range ? (VIEWS[view] ?? overview)(parameters, lifetime.signal, range) : awaitRange(parameters);
  if (range && isCollector() && view !== "incident") watchGaps(page.whole && !range.isChosen ? {} : range.query, lifetime.signal);
  const { id, localName } = document.activeElement;
  // A link without an ID leads to something else. Any other control changes the page that is being read.
  const isSamePage = view === shown?.view && (id || localName !== "a");
  awaited = isSamePage && id && id !== main.id && main.contains(document.activeElement) ? id : null;
  main.style.minHeight = isSamePage ? `${main.offsetHeight}px` : "";
  current = { view, lifetime, page, subject, isSamePage, opened: performance.now() };
  setTimeout(redraw, HANDOVER_MS + 1);
  redraw();
}

function useToken(token) {
  setToken(token);
  refresh(open);
}

function drawView() {
  const { page, subject, isSamePage, opened } = current;
  const [isReady, waited] = [page.isReady(), performance.now() - opened];
  if (!isReady && waited < HANDOVER_MS) return;
  const before = document.activeElement;
  patch(main, h("div.view", { key: subject }, isReady ? page.render() : h("p.empty", { role: "status" }, "Loading…")));
  if (!before.isConnected) (document.getElementById(before.id) ?? main).focus({ preventScroll: true });
  if (!isReady) return;
  document.title = `${page.title} · hopscope`;
  if (shown && shown.subject !== subject && !isSamePage) {
    if (document.activeElement.id !== "search") main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  const control = awaited && document.getElementById(awaited);
  if (control && [main, control].includes(document.activeElement)) control.focus();
  if (control || waited > REFOCUS_MS) awaited = null;
  if (waited > REFOCUS_MS) main.style.minHeight = "";
  shown = current;
}

onRedraw(() => {
  patch(document.getElementById("header"), header(current?.view, current?.page));
  main.classList.toggle("stale", store.connection === "lost");
  if (store.connection === "locked") {
    current?.lifetime.abort();
    patch(main, tokenForm(useToken));
  } else if (current) {
    drawView();
  } else {
    patch(main, quiet(store.connection === "lost" ? "Nothing can be shown until the appliance answers." : "Loading…"));
  }
  refreshTooltip();
});

takeTokenFromFragment();
startRouter(() => {
  takeTokenFromFragment();
  if (store.connection === "locked") refresh(open);
  else if (current?.subject === currentRoute().subject) redraw();
  else open();
});
keepFresh(open);
redraw();
