import { get, hasSettled, poll, send } from "../api.js";
import { h, redraw } from "../dom.js";
import { count, duration, flowText, plural } from "../format.js";
import { nanoClock, nanoText, parseNanos } from "../nanotime.js";
import { exact, histogramChart, signed, timeChart } from "../packet_charts.js";
import { href, navigate, pick } from "../router.js";
import { store } from "../store.js";
import { ago, badge, card, figure, heading, number, quiet, refusal, table } from "../widgets.js";

const TUPLE = ["src_ip", "dst_ip", "protocol", "src_port", "dst_port"];
const LABELS = { src_ip: "Source", dst_ip: "Destination", protocol: "Protocol", src_port: "Source port", dst_port: "Destination port", qp: "Queue pair" };
const CONDITIONS = Object.keys(LABELS);
const LOSS_UNKNOWN = { sampled: "the reports are sampled or filtered", reports_lost: "reports went missing too" };
const RANGES = ["1s", "1m", "1h"];
const SHOWN_PACKETS = 100;
const LEAST_PERIOD = 10n;

/** The watches, and the means to change them. */
function watchList(signal) {
  const load = async () => (await get("watches", {}, signal)).items;
  const list = poll(3000, signal, load);
  const change = { error: null };
  async function order(...request) {
    try {
      await send(...request);
      [list.value, change.error] = [await load(), null];
    } catch (error) {
      change.error = error;
    }
    redraw();
  }
  // A port or queue pair that is no number is sent as it was typed, for the appliance to refuse by name.
  const typed = ([name, text]) => [name, /port$|^qp$/.test(name) && /^(\d+|0x[\da-f]+)$/i.test(text) ? Number(text) : text];
  const add = (conditions) => order("POST", "watches", {}, Object.fromEntries(Object.entries(conditions).filter(([, text]) => text).map(typed)));
  return { list, change, add, remove: (name) => order("DELETE", "watches", { name }), canChange: store.status.command !== "open" };
}

function watchCard({ list, add, remove, canChange }) {
  const row = ({ name, ...conditions }) =>
    h("tr", { key: name },
      h("td", name),
      h("td.grow", Object.entries(conditions).map(([field, value]) => `${LABELS[field].toLowerCase()} ${value}`).join(", ")),
      h("td", canChange && h("button.button", { onclick: () => remove(name) }, "Stop")));
  const onsubmit = (submission) => {
    submission.preventDefault();
    add(Object.fromEntries([...new FormData(submission.target)].map(([name, value]) => [name, value.trim()])));
  };
  return [
    canChange && h("form.filters", { onsubmit },
      CONDITIONS.map((name) => h("label", h("span", LABELS[name]), h("input", { name, id: `watch-${name}`, autocomplete: "off" }))),
      h("div.actions", h("button.button.primary", "Watch"))),
    card("Watches", null, list.value?.length ? table(["Name", "Conditions", ""], list.value.map(row)) : quiet("No flow is watched.")),
  ];
}

function index(signal) {
  const watches = watchList(signal);
  const stored = poll(2000, signal, async () => (await get("packets/flows", { limit: 200 }, signal)).items);
  const row = ({ flow, packets, last }) =>
    h("tr", { key: flowText(flow) },
      h("td.grow", h("a.flow", { href: href("packets", flow) }, flowText(flow))),
      h("td.number", count(packets)),
      h("td", ago(last)));
  const render = () => [
    heading("Packets", "Every packet of a watched flow is stored, to the nanosecond."),
    refusal(watches.change) || refusal(stored),
    watchCard(watches),
    card("Stored flows", null, stored.value?.length ? table(["Flow", number("Packets"), "Last packet"], stored.value.map(row)) : quiet("No packet is stored.")),
  ];
  return { title: "Packets", isReady: () => hasSettled(stored) && hasSettled(watches.list), render };
}

function packetTable({ packets }, delayName) {
  const row = (packet) =>
    h("tr",
      h("td", h("time", { datetime: packet.time }, nanoClock(parseNanos(packet.time)))),
      ["delay", "delay_variation", "inter_arrival"].map((field) => h("td.number", exact(packet[field]))),
      h("td.number", count(packet.length)),
      h("td.number", packet.sequence ?? count()),
      h("td.grow", packet.lost > 0 && badge("warn", `${count(packet.lost)} missing before it`), packet.reordered && badge("info", "Out of order"),
        packet.retransmitted && badge("info", "Sent again"), packet.loss_unknown === "reports_lost" && badge("plain", "Reports missing before it")));
  const columns = ["Left the sink", ...[delayName, "Delay variation", "Inter-arrival", "Bytes", "Sequence"].map(number), ""];
  return card("Single packets", packets.length > SHOWN_PACKETS && `the first ${SHOWN_PACKETS}`, table(columns, packets.slice(0, SHOWN_PACKETS).map(row)));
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
    plot.packets ? packetTable(plot, delayName) : quiet(`Zoom in to see single packets. Each column holds the extremes of ${duration(plot.step)}.`),
  ];
}

export function packets(parameters, signal) {
  if (!TUPLE.every((field) => field in parameters)) return index(signal);
  const identity = pick(parameters, [...CONDITIONS, "vlan", "vni"]);
  const period = pick(parameters, ["since", "until"]);
  const watches = watchList(signal);
  const plot = poll("until" in period ? 30_000 : 2000, signal, () => {
    const query = { vlan: 0, until: "since" in period ? "0s" : null, ...identity, ...period };
    return get("packets/plot", { ...query, columns: 1000 }, signal);
  });
  const title = flowText(identity).replace(/^proto(?=\D)/, "");

  /** Its ends are shares of the period that is shown, and may lie outside it. */
  function zoom(from, to) {
    const [since, until] = [plot.value.since, plot.value.until].map(parseNanos);
    const at = (share) => since + BigInt(Math.round(share * Number(until - since + 1n)));
    const start = at(from) > 0n ? at(from) : 0n;
    const end = at(to) - start > LEAST_PERIOD ? at(to) : start + LEAST_PERIOD;
    navigate(href("packets", { ...identity, since: nanoText(start), until: nanoText(end) }));
  }

  function render() {
    const move = (id, label, from, to) => h("button.button", { id, onclick: () => zoom(from, to) }, label);
    const range = (since, label) =>
      h("a", { href: href("packets", { ...identity, since }), "aria-current": since === period.since && "true" }, label);
    const isBlank = plot.value?.count === 0 && !("since" in period);
    const offer = watches.canChange && h("button.button.primary", { onclick: () => watches.add(pick(identity, CONDITIONS)) }, "Watch this flow");
    return [
      heading(title, ["Packets of ", h("a", { href: href("flow", identity) }, "this flow")],
        plot.value && !isBlank && [move("earlier", "Earlier", -0.5, 0.5), move("later", "Later", 0.5, 1.5), move("zoom-in", "Zoom in", 0.4, 0.6), move("zoom-out", "Zoom out", -2, 3)],
        h("nav.segments", { "aria-label": "Time range" }, RANGES.map((since) => range(since, since)), range(undefined, "All"))),
      refusal(watches.change) || refusal(plot),
      isBlank && h("section.card", h("p.empty", `No packet of this flow is stored, under ${plural(watches.list.value?.length ?? 0, "watch filter")}. `, offer)),
      plot.value && !isBlank && (plot.value.count ? plotted(plot.value, zoom) : h("section.card", quiet("No packet is stored in this period."))),
    ];
  }
  return { title, isReady: () => hasSettled(plot), render };
}
