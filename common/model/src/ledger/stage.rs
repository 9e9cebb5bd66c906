//! The kinds of count that a stage keeps, and the macro that declares them.

use std::collections::BTreeMap;

/// Counts by the name of a cause or kind.
pub type Tally = BTreeMap<String, u64>;

/// The names in a sum come from other processes. Past either limit they are counted as `other`.
const MAX_NAMES: usize = 256;
const MAX_NAME_LEN: usize = 64;

/// Leaves out the names that were never counted.
pub fn tally(counts: impl IntoIterator<Item = (&'static str, u64)>) -> Tally {
    counts.into_iter().filter(|(_, count)| *count > 0).map(|(name, count)| (name.to_owned(), count)).collect()
}

pub fn total(tally: &Tally) -> u64 {
    tally.values().fold(0, |sum, count| sum.saturating_add(*count))
}

pub(super) fn add_tally(sums: &mut Tally, counts: &Tally) {
    for (name, count) in counts {
        let has_room = sums.contains_key(name) || sums.len() < MAX_NAMES && name.len() <= MAX_NAME_LEN;
        let sum = sums.entry(if has_room { name.clone() } else { "other".to_owned() }).or_default();
        *sum = sum.saturating_add(*count);
    }
}

/// One line of a stage's account.
pub struct Entry<'a> {
    pub name: &'static str,
    pub help: &'static str,
    pub amount: Amount<'a>,
    /// A few words for a chart's legend, if the count stands for something lost.
    pub loss: Option<&'static str>,
}

pub enum Amount<'a> {
    Counter(u64),
    Gauge(u64),
    /// A counter for each value of the named label.
    Tally(&'static str, &'a Tally),
}

impl Amount<'_> {
    pub fn total(&self) -> u64 {
        match self {
            Self::Counter(count) | Self::Gauge(count) => *count,
            Self::Tally(_, tally) => total(tally),
        }
    }
}

/// `#[loss]` is the one place that says which counts mean loss. Gaps, health, the console and Grafana follow it.
macro_rules! stage {
    ($stage:ident {
        counters { $($(#[loss($counter_loss:literal)])? $counter:ident: $counter_help:literal,)* }
        gauges { $($gauge:ident: $gauge_help:literal,)* }
        tallies { $($(#[loss($tally_loss:literal)])? $tally:ident by $label:ident: $tally_help:literal,)* }
    }) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $stage {
            $(#[doc = $counter_help] pub $counter: u64,)*
            $(#[doc = $gauge_help] pub $gauge: u64,)*
            $(#[doc = $tally_help] pub $tally: Tally,)*
        }

        impl $stage {
            pub fn entries(&self) -> Vec<Entry<'_>> {
                let entry = |name, help, amount, loss: &[_]| Entry { name, help, amount, loss: loss.first().copied() };
                vec![
                    $(entry(stringify!($counter), $counter_help, Amount::Counter(self.$counter), &[$($counter_loss)?]),)*
                    $(entry(stringify!($gauge), $gauge_help, Amount::Gauge(self.$gauge), &[]),)*
                    $(entry(stringify!($tally), $tally_help, Amount::Tally(stringify!($label), &self.$tally), &[$($tally_loss)?]),)*
                ]
            }

            /// Adds the account of another process in the same role.
            pub fn absorb(&mut self, other: &Self) {
                $(self.$counter = self.$counter.saturating_add(other.$counter);)*
                $(self.$gauge = self.$gauge.saturating_add(other.$gauge);)*
                $(add_tally(&mut self.$tally, &other.$tally);)*
            }
        }
    };
}

pub(super) use stage;
