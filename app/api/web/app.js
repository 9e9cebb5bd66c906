// Opens the view that the URL names, and draws it whenever something has changed.
// A view is a function of its parameters and a signal that ends it. It gives `title`, `isReady` and `render`.

import { setToken, takeTokenFromFragment } from "./api.js";
import { h, onRedraw, patch, redraw } from "./dom.js";
import { events } from "./pages/events.js";
import { flow } from "./pages/flow.js";
import { flows } from "./pages/flows.js";
import { incidents } from "./pages/incidents.js";
import { node } from "./pages/node.js";
import { overview } from "./pages/overview.js";
import { packets } from "./pages/packets.js";
import { pipeline } from "./pages/pipeline.js";
import { queue } from "./pages/queue.js";
import { statistics } from "./pages/statistics.js";
import { traffic } from "./pages/traffic.js";
import { why } from "./pages/why.js";
import { currentRoute, startRouter } from "./router.js";
import { header, tokenForm } from "./shell.js";
import { isCollector, keepFresh, refresh, store } from "./store.js";
import { refreshTooltip } from "./tooltip.js";

const VIEWS = { "": overview, events, flows, flow, queue, node, incidents, why, packets, statistics, traffic, pipeline };
/** The former view stays up for this long while the next one loads, so that nothing flashes. */
const HANDOVER_MS = 400;

const main = document.getElementById("main");
let current = null;
let shown = null;

function open() {
  current?.lifetime.abort();
  if (!store.status) return;
  const route = currentRoute();
  const view = isCollector() ? route.view : "pipeline";
  const lifetime = new AbortController();
  const page = (VIEWS[view] ?? overview)(route.parameters, lifetime.signal);
  current = { view, lifetime, page, url: location.href, opened: performance.now() };
  setTimeout(redraw, HANDOVER_MS + 1);
  redraw();
}

function useToken(token) {
  setToken(token);
  refresh(open);
}

function drawView() {
  const { page, view, url, opened } = current;
  const isReady = page.isReady();
  if (!isReady && performance.now() - opened < HANDOVER_MS) return;
  const focused = document.activeElement.id;
  patch(main, h("div.view", { key: url }, isReady ? page.render() : h("p.empty", "Loading…")));
  if (!isReady || shown === current) return;
  document.title = `${page.title} · hopscope`;
  if (shown) {
    const control = focused !== main.id && document.getElementById(focused);
    (control || main).focus({ preventScroll: true });
    if (!control || view !== shown.view) scrollTo(0, 0);
  }
  shown = current;
}

onRedraw(() => {
  patch(document.getElementById("header"), header(current?.view));
  main.classList.toggle("stale", store.connection === "lost");
  if (store.connection === "locked") {
    current?.lifetime.abort();
    patch(main, tokenForm(useToken));
  } else if (current) {
    drawView();
  }
  refreshTooltip();
});

takeTokenFromFragment();
startRouter(() => {
  takeTokenFromFragment();
  if (store.connection === "locked") refresh(open);
  else open();
});
keepFresh(open);
redraw();
