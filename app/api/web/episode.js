// One episode of congestion, enlarged.

import { chart } from "./chart.js";
import { askEach, itemsOf } from "./collectors.js";
import { count, parseTime } from "./format.js";
import { depthGuides, loadDepths } from "./place_charts.js";
import { between } from "./range.js";
import { lastHeard } from "./store.js";
import { quiet } from "./widgets.js";

/** A congestion event lists only the first flows that were seen in it. */
export const LISTED_FLOWS = 32;

export const flowCount = (listed) => (listed >= LISTED_FLOWS ? `${listed} or more` : `${listed}`);

/** By the ID of its first or last event. */
export async function loadEpisode(event, signal) {
  const [episode] = itemsOf(await askEach("console/episodes", { event, limit: 1 }, signal));
  if (!episode) return null;
  const origin = parseTime(episode.time);
  const length = "duration" in episode ? episode.duration / 1e6 : Math.max(0, lastHeard() - origin);
  const margin = Math.max(0.05, length / 3);
  const [from, to] = [origin - margin, origin + length + margin];
  return { ...episode, origin, from, to, series: await loadDepths(episode, between(from, to), from, signal) };
}

export function episodeChart({ series, from, to, origin }, thresholds) {
  if (!series.length) return quiet("Its single depths are too many to draw, or the journal no longer holds them.");
  return chart({ name: "Depth in the episode", series, range: { from, to, isChosen: true }, origin, guides: depthGuides(thresholds), format: count, height: 170 });
}
