// Numbers, times and flows as text. What was not reported shows as a dash, never as zero.

export const UNKNOWN = "–";
const PROTOCOLS = { 1: "icmp", 6: "tcp", 17: "udp", 58: "icmpv6", 132: "sctp" };
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const known = (format) => (value) => (value === undefined || value === null ? UNKNOWN : format(value));
const pad = (number, width = 2) => String(number).padStart(width, "0");
const threeDigits = (value) => Number(value.toPrecision(3));

export const count = known(whole.format);
export const rate = known((value) => (value < 10 ? String(Number(value.toFixed(1))) : short.format(Math.round(value))));
export const bytes = known((value) => (value < 2 ** 20 ? `${count(value / 1024)} KiB` : `${count(value / 2 ** 20)} MiB`));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = known((share) => `${(100 * share).toFixed(1)}%`);
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const duration = known((nanoseconds) => {
  const units = [[86400e9, "d", 2], [3600e9, "h", 2], [60e9, "min", 2], [1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const [size, unit] = units.find(([size, , least = 1]) => threeDigits(nanoseconds) >= least * size) ?? [1, "ns"];
  return `${threeDigits(nanoseconds / size)} ${unit}`;
});

export function age(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** Milliseconds with their fraction, which `Date` drops and a microburst needs. */
export const parseTime = (text) => Date.parse(`${text.slice(0, 19)}Z`) + Number(`0${text.slice(19, -1)}`) * 1000;

/** Local time, to the second or to the millisecond. */
export function clock(time, isFine = false) {
  const date = new Date(time);
  const text = [date.getHours(), date.getMinutes(), date.getSeconds()].map((part) => pad(part)).join(":");
  return isFine ? `${text}.${pad(date.getMilliseconds(), 3)}` : text;
}

/** With the day, unless it is today. */
export function dayAndClock(time, isFine = false) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return `${isToday ? "" : `${date.toLocaleDateString("en", { year, month: "short", day: "numeric" })} `}${clock(time, isFine)}`;
}

/** The appliance's sentences, with their times as the console shows them. */
export const prose = (sentences) => sentences.join(" ").replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (text) => dayAndClock(parseTime(text)));

export const moment = (time) => dayAndClock(time, true);

export const protocol = (number) => PROTOCOLS[number] ?? (/^\d+$/.test(number) ? `proto${number}` : number);
export const endpoint = (address, port) => (address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`);

export const tenantText = (flow) => ["vlan", "vni", "qp"].filter((field) => field in flow).map((field) => ` ${field} ${flow[field]}`).join("");

export function flowText(flow) {
  return `${protocol(flow.protocol)} ${endpoint(flow.src_ip, flow.src_port)} → ${endpoint(flow.dst_ip, flow.dst_port)}${tenantText(flow)}`;
}
