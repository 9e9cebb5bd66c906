//! The parts of a period in which no flow that was asked about was reported.
//!
//! They are no gaps: hopscope was listening, and the network may have been idle. So they make no answer partial.

use std::ops::Range;

use hopscope_model::ledger::Gap;
use hopscope_model::{Span, Timestamp};

use crate::coverage::Observed;
use crate::sentences::plural;
use crate::{Found, History, Question};

/// Less of a period than this is not worth a sentence.
const NOTICEABLE: Span = Span::from_secs(10);
/// Reports may take this long to come again after a restart.
const RESUMING: Span = Span::from_secs(30);
const UNSEARCHED: &str =
    "The period holds too much to search all of it for times without reports; ask about a shorter one.";

#[derive(Default)]
pub struct Silence {
    /// It lasted for the whole period.
    pub is_total: bool,
    /// Otherwise, this tells of the longest, and of a search that was cut short.
    pub sentence: Option<String>,
}

impl Silence {
    pub fn of<H: History>(
        history: &mut H,
        question: &Question,
        observed: &Observed,
    ) -> Result<Self, H::Error> {
        let until = question.until.into_iter().chain(question.now).min().unwrap_or(Timestamp::NEVER);
        let Found { items: mut parts, is_partial, .. } = history.silences(&question.filter, until)?;
        let covers = |since: Timestamp| parts.iter().any(|part| part.start <= since && part.end > until);
        if question.filter.since.is_some_and(covers) {
            return Ok(Self { is_total: true, sentence: None });
        }
        // The answer already says when the history begins, and when hopscope was down.
        parts.retain_mut(|part| {
            let is_before_all = part.start == Timestamp(0);
            *part = part.start.max(observed.first.unwrap_or_default())..part.end.min(until);
            let explains =
                |gap: &Gap| gap.is_downtime() && gap.start <= part.start && part.end <= gap.end + RESUMING;
            !is_before_all && part.start + NOTICEABLE <= part.end && !observed.gaps.iter().any(explains)
        });
        let sentence = parts.iter().max_by_key(|part| part.end.since(part.start)).map(|longest| {
            let others = match parts.len() - 1 {
                0 => String::new(),
                count => format!(", nor in {}", plural(count as u64, "other period")),
            };
            format!("No flow that matches was reported from {} to {}{others}.", longest.start, longest.end)
        });
        let doubt = is_partial.then(|| UNSEARCHED.to_owned());
        let sentence = sentence.into_iter().chain(doubt).reduce(|told, doubt| format!("{told} {doubt}"));
        Ok(Self { is_total: false, sentence })
    }
}

/// What two ascending lists of periods have in common.
pub fn common(one: Vec<Range<Timestamp>>, other: Vec<Range<Timestamp>>) -> Vec<Range<Timestamp>> {
    let mut both = Vec::new();
    for part in one {
        let later = other.iter().skip(other.partition_point(|it| it.end <= part.start));
        let overlapping = later.take_while(|it| it.start < part.end);
        both.extend(overlapping.map(|it| it.start.max(part.start)..it.end.min(part.end)));
    }
    both
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn collectors_are_silent_only_while_all_of_them_are() {
        let list =
            |parts: &[(u64, u64)]| Vec::from_iter(parts.iter().map(|it| Timestamp(it.0)..Timestamp(it.1)));
        let both = common(list(&[(0, 10), (20, 50)]), list(&[(5, 20), (25, 30), (40, 60)]));
        assert_eq!(both, list(&[(5, 10), (25, 30), (40, 50)]));
        assert!(common(list(&[(0, 10)]), Vec::new()).is_empty());
    }
}
