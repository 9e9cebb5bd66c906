import { hasSettled } from "../api.js";
import { getJoined } from "../collectors.js";
import { culpritTable, victimTable } from "../culprits.js";
import { h } from "../dom.js";
import { count, prose } from "../format.js";
import { filterForm, typedFilters } from "../forms.js";
import { placeLink } from "../links.js";
import { here, href, pick } from "../router.js";
import { button, card, heading, notes, quiet } from "../widgets.js";

const [SHOWN, MOST_SHOWN] = [5, 1000];
const TITLES = { congestion: "Congestion", slow_hop: "A slow hop", drops: "Drops", ecn_marks: "ECN marks", pfc_pauses: "PFC pauses", steady: "Nothing changed" };

function answerCard(answer, at) {
  // The sentences that lead a list, and its items, are drawn as tables instead.
  const lines = answer.sentences.filter((line) => !line.startsWith(" ") && !line.endsWith(":"));
  const incident = answer.incident && [" · ", h("a", { href: href("incident", { id: answer.incident }) }, "The incident")];
  return card(TITLES[answer.cause], [placeLink(answer), incident],
    h("p.prose", prose(lines)),
    culpritTable(answer, `culprits-${at + 1}`),
    victimTable(answer.victims, `victims-${at + 1}`));
}

export function why(parameters, signal, range) {
  const limit = Math.min(MOST_SHOWN, Number.parseInt(parameters.limit) || SHOWN);
  // An episode is the same from any range.
  const question = parameters.event ? pick(parameters, ["event"]) : { ...pick(parameters, typedFilters("why")), ...range.query };
  const answers = range.poll(5000, signal, () => getJoined("why", { ...question, limit }, signal));
  const body = ({ items, more, notes: sentences }) => [
    items.length ? [answers.value.is_partial && h("section.card", notes(answers.value)), items.map(answerCard)] : h("section.card", quiet(prose(sentences))),
    more > 0 && h("p.faint", `These are the worst ${count(items.length)}. `, limit < MOST_SHOWN && h("a", { id: "more", href: here({ limit: 4 * limit }) }, "Show more")),
  ];
  const render = () => [
    heading("Why", "Where the delay was added, and by whom. The worst comes first.", button("All incidents", "incidents")),
    filterForm(parameters.event ? [] : typedFilters("why"), answers).slice(parameters.event ? 1 : 0),
    answers.value && body(answers.value),
  ];
  return { title: "Why", isReady: () => hasSettled(answers), render };
}
