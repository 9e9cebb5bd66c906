//! How far back each kind of history goes, for people.

use hopscope_index::{Holdings, Reach};
use hopscope_model::Span;
use indicatif::HumanBytes;

use super::text;

pub fn render(Holdings { time, kinds, free_bytes, full_in }: &Holdings) -> String {
    let line = |[kind, since, back, size, limits]: [&str; 5]| {
        format!("{kind:<18}{since:<22}{back:>9}{size:>13}   {limits}\n")
    };
    let mut out = line(["STORED", "SINCE", "BACK", "SIZE", "LIMITS"]);
    for Reach { kind, oldest, bytes, max_bytes, max_age } in kinds {
        let since = oldest.map_or("-".into(), |oldest| format!("{oldest:.19}Z"));
        let back = oldest.map_or("-".into(), |oldest| time.since(oldest).rounded());
        let (kind, limits) =
            (text(&kind.replace('_', " ").into()), format!("{max_age}, {}", HumanBytes(*max_bytes)));
        out += &line([&kind, &since, &back, &HumanBytes(*bytes).to_string(), &limits]);
    }
    let outlook = match full_in {
        Some(nanoseconds) => format!("At the rates so far it is full in {}.", Span(*nanoseconds).rounded()),
        None => "At the rates so far the limits are reached before it is full.".into(),
    };
    format!("{out}\nThe disk has {} free. {outlook}", HumanBytes(*free_bytes))
}
