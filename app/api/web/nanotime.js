// Times as BigInt nanoseconds since 1970, which a Number would round to a quarter of a microsecond.

import { clock } from "./format.js";

const SECOND = 1_000_000_000n;
const fraction = (time) => String(time % SECOND).padStart(9, "0");

/** Of the API's form, such as 2026-01-05T10:00:00.000001250Z. */
export const parseNanos = (text) => BigInt(Date.parse(`${text.slice(0, 19)}Z`)) * 1_000_000n + BigInt(text.slice(20, -1).padEnd(9, "0"));
export const nanoText = (time) => `${new Date(Number(time / SECOND) * 1000).toISOString().slice(0, 19)}.${fraction(time)}Z`;

/** Local time, with this many digits of the second. */
export function nanoClock(time, digits = 9) {
  const groups = fraction(time).slice(0, digits).match(/.{1,3}/g);
  return `${clock(Number(time / SECOND) * 1000)}${groups ? `.${groups.join(" ")}` : ""}`;
}
