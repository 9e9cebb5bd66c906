import { hasSettled, poll, send } from "../api.js";
import { askBest, askEach, itemsOf } from "../collectors.js";
import * as column from "../columns.js";
import { h, redraw } from "../dom.js";
import { count, duration, flowText, plural } from "../format.js";
import { fault, field } from "../forms.js";
import { MAX_ROWS, list } from "../list.js";
import { nanoClock, nanoText, parseNanos } from "../nanotime.js";
import { exact, histogramChart, signed, timeChart } from "../packet_charts.js";
import { afresh, href, navigate, pick } from "../router.js";
import { store } from "../store.js";
import { badge, card, figure, heading, quiet, refusal } from "../widgets.js";

const TUPLE = ["src_ip", "dst_ip", "protocol", "src_port", "dst_port"];
const LABELS = { src_ip: "Source", dst_ip: "Destination", protocol: "Protocol", src_port: "Source port", dst_port: "Destination port", qp: "Queue pair" };
const CONDITIONS = Object.keys(LABELS);
const LOSS_UNKNOWN = { sampled: "the reports are sampled or filtered, or the loss is heavy", reports_lost: "reports went missing too" };
const WHOLE = "All stored packets";
const LEAST_PERIOD = 10n;

/** The watches, and the means to change them. */
function watchList(signal) {
  const load = async () => [...new Map(itemsOf(await askEach("watches", {}, signal)).map((watch) => [watch.name, watch])).values()];
  const watches = poll(3000, signal, load);
  const change = { error: null };
  async function order(method, parameters, body) {
    try {
      await askEach("watches", parameters, signal, (route, own) => send(method, route, own, body));
      [watches.value, change.error] = [await load(), null];
    } catch (error) {
      change.error = error;
    }
    redraw();
  }
  // A port or queue pair that is no number is sent as it was typed, for the appliance to refuse by name.
  const typed = ([name, text]) => [name, /port$|^qp$/.test(name) && /^(\d+|0x[\da-f]+)$/i.test(text) ? Number(text) : text];
  const add = (conditions) => order("POST", {}, Object.fromEntries(Object.entries(conditions).filter(([, text]) => text).map(typed)));
  const canChange = store.status.command !== "open" && !store.status.is_read_only;
  return { watches, change, add, remove: (name) => order("DELETE", { name }), canChange };
}

function watchCard({ watches, change, add, remove, canChange }) {
  const conditions = (watch) => CONDITIONS.filter((name) => name in watch).map((name) => `${LABELS[name].toLowerCase()} ${watch[name]}`).join(", ");
  const columns = [
    column.text("Name", (it) => it.name),
    column.text("Conditions", conditions, { kind: "grow" }),
    canChange && column.action(({ name }) => h("button.button", { onclick: () => remove(name) }, "Stop")),
  ];
  const onsubmit = (submission) => {
    submission.preventDefault();
    add(Object.fromEntries([...new FormData(submission.target)].map(([name, value]) => [name, value.trim()])));
  };
  return [
    canChange && h("form.filters", { onsubmit },
      CONDITIONS.map((name) => field(name, LABELS[name], { id: `watch-${name}`, placeholder: "any", wide: name.endsWith("ip") }, change.error, CONDITIONS)),
      h("div.actions", h("button.button.primary", "Watch"))),
    !fault(change.error, CONDITIONS) && refusal(change),
    card("Watches", null, watches.value?.length ? list({ id: "watches", items: watches.value, columns }) : quiet("No flow is watched.")),
  ];
}

function index(signal, range) {
  const watching = watchList(signal);
  const stored = range.poll(2000, signal, async () => itemsOf(await askEach("packets/flows", { ...(range.isChosen && range.query), limit: MAX_ROWS }, signal)));
  const columns = [
    column.flow("Flow", (it) => it.flow, { kind: "grow", cell: ({ flow }) => h("a.flow", { href: href("packets", flow) }, flowText(flow)) }),
    column.number("Packets", (it) => it.packets),
    column.when("Last packet", (it) => it.last),
  ];
  const render = () => [
    heading("Packets", "Every packet of a watched flow is stored, to the nanosecond."),
    refusal(stored),
    watchCard(watching),
    card("Stored flows", stored.value?.length >= MAX_ROWS && "there are more; narrow the range",
      stored.value?.length ? list({ id: "stored", items: stored.value, columns, size: 25 }) : quiet(`No packet is stored${range.isChosen ? " in this range" : ""}.`)),
  ];
  return { title: "Packets", whole: WHOLE, isReady: () => hasSettled(stored) && hasSettled(watching.watches), render };
}

function packetTable({ packets: items }, delayName) {
  const remarks = (it) => [
    it.lost > 0 && ["warn", `${count(it.lost)} missing before it`],
    it.reordered && ["info", "Out of order"],
    it.retransmitted && ["info", "Sent again"],
    it.loss_unknown === "reports_lost" && ["plain", "Reports missing before it"],
  ].filter(Boolean);
  const columns = [
    column.text("Left the sink", (it) => it.time, { cell: (it) => h("time", { datetime: it.time }, nanoClock(parseNanos(it.time))) }),
    ...Object.entries({ delay: delayName, delay_variation: "Delay variation", inter_arrival: "Inter-arrival" })
      .map(([name, title]) => column.number(title, (it) => it[name], { unit: "ns" }, exact)),
    column.number("Bytes", (it) => it.length),
    column.number("Sequence", (it) => it.sequence, {}, (number) => number ?? count()),
    column.text("Remarks", (it) => remarks(it).map(([, text]) => text).join(", "), { kind: "grow", cell: (it) => remarks(it).map((remark) => badge(...remark)) }),
  ];
  return card("Single packets", null, list({ id: "packets", items, columns, size: 100 }));
}

function plotted(plot, zoom) {
  const delayName = plot.delay_is_relative ? "Relative delay" : "Delay";
  const pair = (name, field, note) =>
    plot[field].histogram
      ? h("div.columns", { key: field },
        card(name, note, timeChart(`${name} against time`, plot, field, zoom)),
        card(`${name} histogram`, plot.is_summarised && "estimated from samples", histogramChart(`Histogram of ${name.toLowerCase()}`, plot[field].histogram)))
      : card(name, null, quiet("The switches' timestamps do not give it."));
  const { least, most } = plot.delay.histogram ?? {};
  const unnumbered = plot.reordered === null && "the packets carry no number";
  const doubt = plot.loss_unknown && `${plot.lost === null ? "unknown" : "or more"}: ${LOSS_UNKNOWN[plot.loss_unknown]}`;
  return [
    h("div.figures",
      figure("Packets", count(plot.count), `in ${duration(Number(parseNanos(plot.until) - parseNanos(plot.since)))}`),
      figure(`Highest ${delayName.toLowerCase()}`, signed(most), least !== undefined && `lowest ${signed(least)}`),
      figure("Lost", count(plot.lost), unnumbered || doubt),
      figure("Out of order", count(plot.reordered), unnumbered || (plot.retransmitted !== null && `and ${count(plot.retransmitted)} sent again`))),
    pair(delayName, "delay", plot.delay_is_relative ? "against the flow's first packet: the clocks are not known to be synchronised" : "drag or click to zoom"),
    pair("Inter-arrival time", "inter_arrival", null),
    plot.packets ? packetTable(plot, delayName) : quiet(`${store.status.is_read_only ? "Single packets need http.token" : "Zoom in to see single packets"}. Each column holds the extremes of ${duration(plot.step)}.`),
  ];
}

export function packets(parameters, signal, range) {
  if (!TUPLE.every((name) => name in parameters)) return index(signal, range);
  const identity = pick(parameters, [...CONDITIONS, "vlan", "vni"]);
  const watching = watchList(signal);
  const query = { vlan: 0, ...identity, ...(range.isChosen && { ...range.query, until: range.query.until ?? "0s" }), columns: 1000 };
  const plot = range.poll(2000, signal, () => askBest("packets/plot", query, signal, (answer) => answer.count));
  const title = flowText(identity);

  /** Its ends are shares of the period that is shown, and may lie outside it. */
  function zoom(from, to) {
    const [since, until] = [plot.value.since, plot.value.until].map(parseNanos);
    const at = (share) => since + BigInt(Math.round(share * Number(until - since + 1n)));
    const start = at(from) > 0n ? at(from) : 0n;
    const end = at(to) - start > LEAST_PERIOD ? at(to) : start + LEAST_PERIOD;
    navigate(afresh({ since: nanoText(start), until: nanoText(end) }));
  }

  function render() {
    const move = (id, label, from, to) => h("button.button", { id, onclick: () => zoom(from, to) }, label);
    const isBlank = plot.value?.count === 0 && !range.isChosen;
    const offer = watching.canChange && h("button.button.primary", { onclick: () => watching.add(pick(identity, CONDITIONS)) }, "Watch this flow");
    return [
      heading(title, ["Packets of ", h("a", { href: href("flow", identity) }, "this flow")],
        plot.value && !isBlank && [move("earlier", "Earlier", -0.5, 0.5), move("later", "Later", 0.5, 1.5), move("zoom-in", "Zoom in", 0.4, 0.6), move("zoom-out", "Zoom out", -2, 3)],
        range.isChosen && h("a.button", { href: afresh({ since: null, until: null }) }, "All")),
      refusal(watching.change) || refusal(plot),
      isBlank && h("section.card", h("p.empty", `No packet of this flow is stored, under ${plural(watching.watches.value?.length ?? 0, "watch filter")}. `, offer)),
      plot.value && !isBlank && (plot.value.count ? plotted(plot.value, zoom) : h("section.card", quiet("No packet is stored in this period."))),
    ];
  }
  return { title, whole: WHOLE, isReady: () => hasSettled(plot), render };
}
