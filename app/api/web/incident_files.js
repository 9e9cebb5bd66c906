// The flight recorder's files as rows.

import { download } from "./api.js";
import { askEach, hasSeveral, itemsOf } from "./collectors.js";
import * as column from "./columns.js";
import { h, redraw } from "./dom.js";
import { bytes, sentence, words } from "./format.js";
import { list } from "./list.js";
import { store } from "./store.js";
import { refusal } from "./widgets.js";

const saving = { value: null, error: null };

async function save({ name, collector }) {
  saving.error = await download(`incident-files/${encodeURIComponent(name)}`, { collector }, name).then(() => null, (error) => error);
  redraw();
}

export const loadFiles = async (signal) => itemsOf(await askEach("incident-files", {}, signal));

export function fileTable(items) {
  const columns = [
    column.when("Time", (it) => it.time),
    column.text("Cause", (it) => sentence(words(it.cause)), { kind: "grow" }),
    hasSeveral() && column.text("Collector", (it) => it.collector),
    column.number("Reports", (it) => it.reports),
    column.number("Size", (it) => it.bytes, { unit: "bytes" }, bytes),
    column.text("Name", (it) => it.name, { isCsvOnly: true }),
    !store.status.is_read_only && column.action((file) => h("button.button", { onclick: () => save(file) }, "Download")),
  ];
  return [refusal(saving), list({ id: "files", items, columns, sort: "-time", size: 10, rowAttributes: ({ name }) => ({ key: name }) })];
}
