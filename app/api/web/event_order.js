// Events in another order than the journal's. All that match are read, and the first in that order are kept.

import { sleep, untilVisible } from "./api.js";
import { redraw } from "./dom.js";
import { EVENT_COLUMNS } from "./event_table.js";
import { MAX_PAGE, page, presentCursor } from "./journal.js";
import { MAX_ROWS, ordering } from "./list.js";

/** Sorting again after every page would take longer than the reading. */
const SHOW_EVERY_MS = 1000;

/** Its `value` has the `items` so far, how many were `read`, and whether that `isAll`. `finished` gives the last value. */
export function watchInOrder(query, sort, signal) {
  const { entryOf, compare } = ordering(EVENT_COLUMNS, sort);
  const result = { value: undefined, error: null };
  let [kept, waiting, read, shown] = [[], [], 0, -Infinity];

  function show(isAll) {
    kept = kept.concat(waiting).sort(compare).slice(0, MAX_ROWS);
    [waiting, shown] = [[], performance.now()];
    result.value = { items: kept.map(([, event]) => event), read, isAll };
  }

  result.finished = (async () => {
    let cursor;
    while (!signal.aborted && !result.value?.isAll && result.error?.status !== 400) {
      try {
        const { items, next } = await page(query, cursor ?? (await presentCursor(signal)), MAX_PAGE, signal);
        const last = kept[MAX_ROWS - 1];
        waiting.push(...items.map(entryOf).filter((entry) => !last || compare(entry, last) < 0));
        [cursor, read, result.error] = [next, read + items.length, null];
        if (!next || performance.now() - shown > SHOW_EVERY_MS) show(!next);
      } catch (error) {
        result.error = error;
      }
      redraw();
      if (result.error) await sleep(1000);
      await untilVisible();
    }
    return result.value;
  })();
  return result;
}
