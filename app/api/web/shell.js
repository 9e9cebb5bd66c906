// What stands around every view: navigation, the state of the connection, and the request for a token.

import { findings } from "./diagnosis.js";
import { h } from "./dom.js";
import { age, clock } from "./format.js";
import { href } from "./router.js";
import { isCollector, lastHeard, now, store } from "./store.js";

const TABS = { "": "Overview", incidents: "Incidents", events: "Events", flows: "Flows", packets: "Packets", statistics: "Statistics", traffic: "Traffic", pipeline: "Pipeline" };
const PARENTS = { why: "incidents", flow: "flows", queue: "", node: "" };
const CONNECTION = {
  connecting: ["plain", "Connecting"],
  live: ["good", "Connected"],
  lost: ["bad", "Disconnected"],
  locked: ["warn", "Token needed"],
};

function tabs(view) {
  const [worst] = findings();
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

export function header(view) {
  const [tone, state] = CONNECTION[store.connection];
  return [
    h("div.top",
      h("button.skip.button", { onclick: () => document.getElementById("main").focus() }, "Skip to content"),
      h("a.brand", { href: href(""), "aria-label": "hopscope" }, h("img", { src: "assets/logo.svg", alt: "" }), h("span", "hopscope")),
      store.status && store.connection !== "locked" && tabs(view),
      h("div.state",
        store.status?.command === "demo" && h("span.badge.plain", "Simulated network"),
        store.status?.command === "open" && h("span.badge.plain", "A file, not live"),
        h("span", { role: "status" }, h("i.dot", { class: tone }), h("span.words", state)))),
    store.connection === "lost" && lossBanner(),
  ];
}

export function tokenForm(onToken) {
  const onsubmit = (submission) => {
    submission.preventDefault();
    onToken(submission.target.elements.token.value);
  };
  return h("form.card.token", { onsubmit },
    h("h1", "This appliance needs a token"),
    h("p", "It is the setting ", h("code", "http.token"), ". This tab remembers it until it is closed."),
    h("label", h("span", "Token"), h("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" })),
    store.wasTokenRefused && h("p.notice.bad", { role: "alert" }, "That token was refused."),
    h("button.button.primary", "Open the console"));
}
