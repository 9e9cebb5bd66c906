// What stands around every view: navigation, the state of the connection, and the request for a token.

import { findings } from "./diagnosis.js";
import { h } from "./dom.js";
import { age, clock } from "./format.js";
import { currentRoute, href, navigate } from "./router.js";
import { answering, isCollector, lastHeard, now, store } from "./store.js";
import { timeControl } from "./time_control.js";

const TABS = { "": "Overview", incidents: "Incidents", events: "Events", flows: "Flows", packets: "Packets", statistics: "Statistics", traffic: "Traffic", pipeline: "Pipeline" };
const PARENTS = { why: "incidents", incident: "incidents", flow: "flows", queue: "", node: "" };
const CONNECTION = {
  connecting: ["plain", "Connecting"],
  live: ["good", "Connected"],
  lost: ["bad", "Disconnected"],
  locked: ["warn", "Token needed"],
};

function tabs(view) {
  const [worst] = answering().flatMap(findings);
  const tab = ([name, title]) =>
    h("a", { href: href(name), "aria-current": name === (PARENTS[view] ?? view) && "page" },
      title, name === "pipeline" && worst && h("i.dot", { class: worst.tone, title: worst.title }));
  return h("nav", { "aria-label": "Main" }, Object.entries(TABS).filter(([name]) => isCollector() || name === "pipeline").map(tab));
}

function lossBanner() {
  if (store.refusal) return h("p.banner", { role: "alert" }, h("strong", "The appliance refuses this page: "), `${store.refusal}.`);
  return h("p.banner",
    h("span", { role: "alert" }, h("strong", "The connection to the appliance is lost."), " Trying again."),
    store.status && ` What you see is from ${clock(lastHeard())}, ${age(now() - lastHeard())} ago.`);
}

let suggestions = {};

function searchBox(view) {
  if (suggestions.of !== store.nodeNames) {
    suggestions = { of: store.nodeNames, list: h("datalist", { id: "node-names" }, [...store.nodeNames.values()].map((value) => h("option", { value }))) };
  }
  const onsubmit = (submission) => {
    submission.preventDefault();
    document.getElementById("main").focus({ preventScroll: true });
    navigate(href("search", { q: submission.target.elements.q.value.trim() }));
  };
  const value = view === "search" ? currentRoute().parameters.q : undefined;
  const input = { id: "search", name: "q", value, list: "node-names", autocomplete: "off", spellcheck: "false", "aria-keyshortcuts": "/" };
  return h("form.search", { role: "search", onsubmit },
    h("input", { ...input, key: view, "aria-label": "Search", placeholder: "Search address, flow or name   /" }), suggestions.list);
}

addEventListener("keydown", (press) => {
  if (press.key !== "/" || press.target.matches?.("input, select") || press.ctrlKey || press.metaKey) return;
  press.preventDefault();
  document.getElementById("search")?.focus();
});

function silenceBanner() {
  const silent = store.collectors.filter(({ problem }) => problem);
  const problems = silent.map(({ name, problem }) => `${name} (${problem.replace(/^.*? gave no answer: /, "")})`).join(", ");
  return silent.length > 0 && h("p.banner.partial", { role: "alert" },
    h("strong", `${silent.length} of ${store.collectors.length} collectors did not answer: `), `${problems}. These pages lack ${silent.length > 1 ? "their" : "its"} share.`);
}

export function header(view, page = {}) {
  const [tone, state] = CONNECTION[store.connection];
  const isOpen = store.status && store.connection !== "locked";
  const { length } = store.collectors;
  return [
    h("div.top",
      h("button.skip.button", { onclick: () => document.getElementById("main").focus() }, "Skip to content"),
      h("a.brand", { href: href(""), "aria-label": "hopscope" }, h("img", { src: "assets/logo.svg", alt: "" }), h("span", "hopscope")),
      isOpen && tabs(view),
      isOpen && isCollector() && searchBox(view),
      h("div.state",
        store.status?.command === "demo" && h("span.badge.plain", "Simulated"),
        store.status?.command === "open" && h("span.badge.plain", "A file, not live"),
        store.status?.is_read_only && h("span.badge.plain", "Read only"),
        h("span", { role: "status" }, h("i.dot", { class: tone }),
          h("span.words", length > 1 && store.connection === "live" ? `${answering().length} of ${length} collectors` : state)))),
    isOpen && isCollector() && timeControl(page),
    store.connection === "lost" ? lossBanner() : silenceBanner(),
  ];
}

export function tokenForm(onToken) {
  const onsubmit = (submission) => {
    submission.preventDefault();
    onToken(submission.target.elements.token.value);
  };
  return h("form.card.token", { onsubmit },
    h("h1", "This appliance needs a token"),
    h("p", "It is the setting ", h("code", "http.token"), ", or ", h("code", "http.read_token"), " to look only. This tab remembers it until it is closed."),
    h("div.field", h("label", { for: "token" }, "Token"), h("input", { id: "token", name: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" }),
      store.wasTokenRefused && h("p.message", { role: "alert" }, "That token was refused.")),
    h("button.button.primary", "Open the console"));
}
