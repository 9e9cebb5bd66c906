// Asks every collector, where there are several. The header names those that give no answer.

import { get } from "./api.js";
import { store } from "./store.js";

export const hasSeveral = () => store.collectors.length > 1;

/** For the routes whose answers the appliance joins itself. */
export const getJoined = (route, parameters, signal) => get(route, { ...parameters, scope: hasSeveral() ? "all" : null }, signal);

/** Each answer has its `collector`. `parameters` may be a function of the collector's place, and give nothing to leave it out. */
export async function askEach(route, parameters, signal, request = get) {
  const ask = async (collector, at) => {
    const own = typeof parameters === "function" ? parameters(at) : parameters;
    if (!own || collector.problem) return [];
    try {
      return [{ ...(await request(route, { ...own, collector: collector.name }, signal)), collector: collector.name, place: at }];
    } catch (error) {
      if (error.status !== 502) throw error;
      collector.problem = error.message;
      return [];
    }
  };
  return (await Promise.all(store.collectors.map(ask))).flat();
}

/** The items of all, each with its `collector`. */
export const itemsOf = (answers) => answers.flatMap(({ items, collector }) => items.map((item) => ({ ...item, collector })));

/** For what only one collector has, such as the statistics. */
export async function askBest(route, parameters, signal, score) {
  const [best] = (await askEach(route, parameters, signal)).sort((a, b) => score(b) - score(a));
  if (!best) throw new Error("no collector answered");
  return best;
}
