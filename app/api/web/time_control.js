// The one control of time: presets, a typed range, steps to either side, and live.

import { h, redraw } from "./dom.js";
import { field } from "./forms.js";
import { clock, dayAndClock, parseTime } from "./format.js";
import { between, currentRange, isResolved, resolve, zone } from "./range.js";
import { afresh, currentRoute, href, navigate } from "./router.js";
import { lastHeard, store } from "./store.js";

const PRESETS = ["5m", "15m", "1h", "6h", "24h", "7d", "30d"];
const NAMES = ["since", "until"];

/** Why the times were refused, and at which address. */
let refused = {};

/** As it would be typed. */
function localText(text) {
  if (!text?.endsWith("Z") || Number.isNaN(parseTime(text))) return text;
  const time = parseTime(text);
  return `${new Date(time).toLocaleDateString("sv")} ${clock(time, time % 1000 >= 1)}`;
}

/** Goes to a typed range, or says beside its field why it cannot. */
export async function chooseRange(typed, options) {
  const url = location.href;
  try {
    const { since, until } = await resolve(typed);
    if (!isResolved({ since, until })) throw new Error("until: the period ends before it begins");
    refused = {};
    if (url === location.href) navigate(afresh({ since, until }), options);
  } catch (error) {
    refused = { url, error: error.status || error.message.startsWith("until: ") ? error : new Error("since: the appliance, which reads times, gave no answer") };
    redraw();
  }
}

function submit(submission) {
  submission.preventDefault();
  const { parameters } = currentRoute();
  // A field that was left alone keeps its nanoseconds.
  const typed = (name, text = submission.target.elements[name].value.trim()) => (text === localText(parameters[name]) ? parameters[name] : text);
  chooseRange({ since: typed("since"), until: typed("until") });
}

/** `whole` is what a page shows while no range is chosen, if that is not the usual hour. One that `isPast` is never live. */
export function timeControl({ whole, isPast }) {
  const [range, { parameters }] = [currentRange(), currentRoute()];
  const { from, to, isLive } = range;
  const isWhole = whole && (!range.isChosen || (isPast && isLive));
  const error = refused.url === location.href && refused.error;
  const preset = (since) =>
    h("a", { id: `range-${since}`, href: afresh({ since, until: null }), "aria-current": !isWhole && isLive && since === range.query.since && "true" }, since);
  const step = (id, label, sign, begin, end) => {
    const period = between(begin - Math.max(0, end - lastHeard()), Math.min(end, lastHeard()));
    return h("a", { id, href: afresh(period), "aria-label": label, title: label }, sign);
  };
  const span = to - from;
  const input = (name, label, placeholder) => field(name, label, { id: `time-${name}`, value: localText(parameters[name]), placeholder }, error, NAMES);
  const reading = isWhole ? whole : `${dayAndClock(from, span < 2000)} to ${isLive && store.status.command !== "open" ? "now" : dayAndClock(to, span < 2000)}`;
  const [isNow, live] = [isLive && !isPast, { since: isLive ? parameters.since : null, until: null }];
  return h("section.time", { "aria-label": "Time range", class: !isNow && "past" },
    h("a.button.live", { id: "live", href: isPast ? href("", live) : afresh(live), "aria-current": isNow && "true" },
      h("i.dot", { class: isNow ? "good" : "plain" }), store.status.command === "open" ? "End of file" : isNow ? "Live" : "Go live"),
    h("nav.segments", { "aria-label": "Presets" }, PRESETS.map(preset)),
    h("nav.segments", { "aria-label": "Steps" },
      step("time-earlier", "Earlier period", "‹", from - span, from),
      step("time-wider", "Longer period", "−", from - span, to + span),
      step("time-later", "Later period", "›", to, to + span)),
    h("form", { key: `${parameters.since} ${parameters.until}`, onsubmit: submit },
      input("since", "From", "yesterday 14:05"), input("until", "To", "now"), h("button.button", { id: "time-apply" }, "Apply")),
    h("p.reading", h("strong", reading), ` · ${zone}`));
}
