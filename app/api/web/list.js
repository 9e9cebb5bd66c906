// Tables that sort and page over all of their items, and download as CSV.
// A column has a `title`, a `value` to sort and download, and perhaps a `cell` to draw, a `kind` and a `unit`.

import { saveCsv } from "./csv.js";
import { h, redraw } from "./dom.js";
import { count, plural } from "./format.js";
import { currentRoute, here } from "./router.js";
import { noteStep, stepBefore } from "./trail.js";

/** The most rows of a download, or of a list that the browser has to sort. */
export const MAX_ROWS = 100_000;
const HOLD_MS = 2000;

const collator = new Intl.Collator("en", { numeric: true });
const nameOf = ({ sort, title }) => sort ?? title.toLowerCase().replace(/\W+/g, "_");
/** By list, what its download has to say. */
const downloads = new Map();
let pointed = -Infinity;

/** Rows stand still under a moving pointer, so that they can be clicked. */
export const isPointedAt = () => performance.now() - pointed < HOLD_MS;

/**
 * `sort` is a column's name, after a minus for the greatest first. What is unknown comes last.
 * `compare` takes the pairs of a value and its item that `entryOf` makes.
 */
export function ordering(columns, sort) {
  const column = columns.find((one) => nameOf(one) === sort?.replace(/^-/, ""));
  const [read, sign] = [column?.order ?? column?.value, sort?.startsWith("-") ? -1 : 1];
  return {
    entryOf: (item) => [read?.(item) ?? null, item],
    compare: ([a], [b]) => (a === null) - (b === null) || sign * (typeof a === "string" ? collator.compare(a, b) : a - b),
  };
}

function sorted(items, columns, sort) {
  const { entryOf, compare } = ordering(columns, sort);
  return items.map(entryOf).sort(compare).map(([, item]) => item);
}

async function download(id, columns, loadAll) {
  const say = (text) => (downloads.set(id, text), redraw());
  say("Preparing the file…");
  try {
    const { items, next } = await loadAll();
    const kept = columns.filter(({ value }) => value);
    saveCsv(`hopscope-${id}`, [kept.map(({ title, unit }) => (unit ? `${title} (${unit})` : title)), ...items.map((item) => kept.map(({ value }) => value(item)))]);
    say(next && `The file has only the first ${count(items.length)} rows. Narrow the range or the filters for the rest.`);
  } catch (error) {
    say(`The download failed: ${error.message}`);
  }
}

function draw({ id, columns: given, attributes, rowAttributes }, { items, sort, sortHref, canSort, position, steps, loadAll }) {
  const columns = given.filter(Boolean);
  const shown = columns.filter(({ isCsvOnly }) => !isCsvOnly);
  const head = (column) => {
    const name = nameOf(column);
    const order = sort === name ? "ascending" : sort === `-${name}` && "descending";
    const isGreatestFirst = order ? order === "ascending" : column.isGreatestFirst;
    const link = { id: `${id}-sort-${name}`, href: sortHref(`${isGreatestFirst ? "-" : ""}${name}`) };
    return h("th", { scope: "col", class: column.kind, "aria-sort": order }, canSort(column) ? h("a", link, column.title) : h("span", { class: !column.value && "unseen" }, column.title));
  };
  const row = (item) => h("tr", rowAttributes?.(item) ?? {}, shown.map(({ kind, cell, value }) => h("td", { class: kind }, (cell ?? value)(item))));
  const step = ([label, target, onclick]) => (target ? h("a.button", { id: `${id}-${label.toLowerCase()}`, href: target, onclick }, label) : h("span.button.off", { id: `${id}-${label.toLowerCase()}`, tabindex: -1 }, label));
  const onpointermove = ({ movementX, movementY }) => void (pointed = movementX || movementY ? performance.now() : pointed);
  return [
    h("div.scroll", { tabindex: 0, onpointermove, onpointerleave: () => void (pointed = -Infinity) },
      h("table", attributes ?? {}, h("thead", h("tr", shown.map(head))), h("tbody", items.map(row)))),
    h("footer.pager",
      h("span", position, downloads.get(id) && h("span", { role: "status" }, ` ${downloads.get(id)}`)),
      steps.some(([, target]) => target) && steps.map(step),
      h("button.button", { id: `${id}-csv`, title: "Download all rows", onclick: () => download(id, columns, loadAll) }, "CSV")),
  ];
}

const span = (first, shown, all) => (shown < all ? `${count(first + 1)}–${count(first + shown)} of ${count(all)}` : plural(all, "row"));
const lastSorted = new WeakMap();

/** Of `items` that are all loaded. `sort` is the order that they come in. */
export function list(description) {
  const { id, items, columns } = description;
  const { [`${id}.sort`]: sort = description.sort } = currentRoute().parameters;
  if (!lastSorted.has(items) || lastSorted.get(items).sort !== sort) lastSorted.set(items, { sort, all: sorted(items, columns.filter(Boolean), sort) });
  const { all } = lastSorted.get(items);
  return sortedList({ ...description, items: all, sort }, `${id}.sort`, () => ({ items: all }));
}

/** Of `items` that are in the order that the parameter `sortName` asks for. */
export function sortedList(description, sortName, loadAll) {
  const { id, items, sort, size = 15 } = description;
  const pages = Math.ceil(items.length / size);
  const page = Math.max(1, Math.min(pages, Number.parseInt(currentRoute().parameters[`${id}.page`]) || 1));
  const shown = items.slice((page - 1) * size, page * size);
  const to = (number) => number >= 1 && number <= pages && here({ [`${id}.page`]: number > 1 ? number : null });
  return draw(description, {
    items: shown,
    sort,
    sortHref: (next) => here({ [sortName]: next, [`${id}.page`]: null }),
    canSort: ({ value }) => value,
    position: span((page - 1) * size, shown.length, items.length),
    steps: [["Previous", to(page - 1)], ["Next", to(page + 1)]],
    loadAll,
  });
}

/**
 * Of a list that the appliance sorts and pages, by the columns that have a `sort`. `load(sort, cursor, limit)` gives
 * `items` and `next`, and perhaps the counts `before` and `more`. A page's main list has no `prefix` to its parameters.
 */
export function remoteList({ prefix = "", size = 50, sort: usual, largestPage = 1000, range, period = 3000, signal, load }) {
  const [sortName, cursorName] = ["sort", "cursor"].map((name) => prefix + name);
  const { [sortName]: sort = usual, [cursorName]: cursor } = currentRoute().parameters;
  let latest;
  const result = range.poll(period, signal, async () => (latest = latest && isPointedAt() ? latest : await load(sort, cursor, size)));

  result.draw = (description) => {
    const { items, next, before = cursor ? undefined : 0, more = next ? undefined : 0 } = result.value;
    const previous = stepBefore([prefix, sort], cursor);
    return draw(description, {
      items,
      sort,
      sortHref: (other) => here({ [sortName]: other, [cursorName]: null }),
      canSort: (column) => column.sort,
      position: before + more >= 0 ? span(before, items.length, before + items.length + more) : `${plural(items.length, "row")}${next ? ", and more follow" : ""}`,
      steps: [
        ["First", cursor && here({ [cursorName]: null })],
        ["Previous", previous !== undefined && here({ [cursorName]: previous })],
        ["Next", next && here({ [cursorName]: next }), () => noteStep([prefix, sort], cursor, next)],
      ],
      loadAll: () => loadPages((place) => load(sort, place, largestPage)),
    });
  };
  return result;
}

/** Follows cursors to the end, or to the most rows. Then it gives `next`. */
async function loadPages(loadPage) {
  const items = [];
  let cursor;
  do {
    const page = await loadPage(cursor);
    for (const item of page.items) items.push(item);
    cursor = page.next;
  } while (cursor && items.length < MAX_ROWS);
  return { items, next: cursor };
}
