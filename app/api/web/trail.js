// A cursor leads only forward, so the tab remembers from which page each page of a list was reached.

import { currentRoute } from "./router.js";

const KEY = "hopscope-trail";
const MAX_STEPS = 1000;

function remembered() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY)) ?? [];
  } catch {
    return [];
  }
}

const steps = new Map(remembered());

/** `list` tells it from the view's other lists, and from itself in another order. */
function nameOf(list, cursor) {
  const { view, parameters } = currentRoute();
  const question = Object.entries(parameters).filter(([name]) => !/cursor$|sort$|\./.test(name));
  return JSON.stringify([view, question.sort(), list, cursor]);
}

/** The cursor of the page before. It is empty for the first page, and undefined if it is not known. */
export const stepBefore = (list, cursor) => steps.get(nameOf(list, cursor));

export function noteStep(list, from, to) {
  steps.set(nameOf(list, to), from ?? "");
  if (steps.size > MAX_STEPS) steps.delete(steps.keys().next().value);
  try {
    sessionStorage.setItem(KEY, JSON.stringify([...steps]));
  } catch {
    // With storage turned off, they last until the page is reloaded.
  }
}
