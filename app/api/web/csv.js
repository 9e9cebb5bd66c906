// Rows as a file for a spreadsheet.

import { save } from "./api.js";

/** Text that a spreadsheet would take for a formula gets an apostrophe in front. */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}

/** The byte-order mark has Excel read it as UTF-8. */
export function saveCsv(name, rows) {
  save(new Blob(["\ufeff", ...rows.map((row) => `${row.map(cell).join(",")}\r\n`)], { type: "text/csv" }), `${name}.csv`);
}
