import { get, hasSettled, poll } from "../api.js";
import { culpritTable } from "../culprits.js";
import { h } from "../dom.js";
import { LISTINGS } from "../filter_table.js";
import { count, duration } from "../format.js";
import { flowLink, queueHref } from "../links.js";
import { href, pick } from "../router.js";
import { card, heading, number, quiet, refusal, table } from "../widgets.js";

const SHOWN_ANSWERS = 5;
const SHOWN_VICTIMS = 15;
const TITLES = { congestion: "Congestion", slow_hop: "A slow hop", drops: "Drops", ecn_marks: "ECN marks", pfc_pauses: "PFC pauses", steady: "Nothing changed" };

function answerCard(answer) {
  // The sentences that lead a list, and its items, are drawn as tables instead.
  const prose = answer.sentences.filter((line) => !line.startsWith(" ") && !line.endsWith(":"));
  const victim = ({ flow, delay, drops }) => h("tr", h("td.grow", flowLink(flow)), h("td.number", duration(delay)), h("td.number", count(drops)));
  return card(TITLES[answer.cause], h("a", { href: queueHref(answer, { episode: answer.event }) }, "The queue"),
    h("p.prose", prose.join(" ")),
    culpritTable(answer),
    answer.victims.length > 0 && table(["Victim", number("Waited"), number("Packets lost")], answer.victims.slice(0, SHOWN_VICTIMS).map(victim)));
}

export function why(parameters, signal) {
  const answers = poll(5000, signal, () => get("why", { ...pick(parameters, LISTINGS.why), limit: SHOWN_ANSWERS }, signal));
  const render = () => [
    heading("Why", "Where the delay was added, and by whom. The worst comes first.", h("a.button", { href: href("incidents") }, "All incidents")),
    refusal(answers),
    answers.value?.is_partial && h("p.notice.warn", "Something may be missing: the history lacks part of this time, or too much matches."),
    answers.value?.items.length === 0 && h("section.card", quiet("The history holds no congestion, latency or drop that matches.")),
    answers.value?.items.map(answerCard),
  ];
  return { title: "Why", isReady: () => hasSettled(answers), render };
}
