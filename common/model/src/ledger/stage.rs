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

/// Counts that came in, and the counts that must add up to them.
pub type Balance = (&'static [&'static str], &'static [&'static str]);

/// A stage as the glossary and the manual describe it.
pub struct StageDescription {
    pub name: &'static str,
    pub help: &'static str,
    /// All at zero.
    pub entries: Vec<Entry<'static>>,
    pub balances: &'static [Balance],
}

/// A counter, gauge or tally as a term of a [`Balance`], wide enough that no sum overflows.
pub(super) trait Term {
    fn term(&self) -> u128;
}

impl Term for u64 {
    fn term(&self) -> u128 {
        (*self).into()
    }
}

impl Term for Tally {
    fn term(&self) -> u128 {
        total(self).into()
    }
}

pub(super) fn sum(terms: &[&dyn Term]) -> u128 {
    terms.iter().map(|it| it.term()).sum()
}

/// Declares a stage's counts. `/metrics`, the glossary, the console and the manual's ledger page follow it.
///
/// `#[loss]` is the one place that says which counts mean loss. Gaps, health and Grafana follow that too.
macro_rules! stage {
    ($stage:ident {
        counters { $($(#[loss($counter_loss:literal)])? $counter:ident: $counter_help:literal,)* }
        gauges { $($gauge:ident: $gauge_help:literal,)* }
        tallies { $($(#[loss($tally_loss:literal)])? $tally:ident by $label:ident: $tally_help:literal,)* }
        $(balances { $([$($whole:ident),+] = [$($part:ident),+],)* })?
    }) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $stage {
            $(#[doc = $counter_help] pub $counter: u64,)*
            $(#[doc = $gauge_help] pub $gauge: u64,)*
            $(#[doc = $tally_help] pub $tally: super::Tally,)*
        }

        impl $stage {
            pub fn entries(&self) -> Vec<super::Entry<'_>> {
                use super::{Amount, Entry};
                let entry = |name, help, amount, loss: &[_]| Entry { name, help, amount, loss: loss.first().copied() };
                vec![
                    $(entry(stringify!($counter), $counter_help, Amount::Counter(self.$counter), &[$($counter_loss)?]),)*
                    $(entry(stringify!($gauge), $gauge_help, Amount::Gauge(self.$gauge), &[]),)*
                    $(entry(stringify!($tally), $tally_help, Amount::Tally(stringify!($label), &self.$tally), &[$($tally_loss)?]),)*
                ]
            }

            pub(super) fn describe(name: &'static str, help: &'static str) -> super::StageDescription {
                static ZERO: std::sync::LazyLock<$stage> = std::sync::LazyLock::new(Default::default);
                let balances = &[$($((&[$(stringify!($whole)),+] as &[_], &[$(stringify!($part)),+] as &[_])),*)?];
                super::StageDescription { name, help, entries: ZERO.entries(), balances }
            }

            pub fn is_balanced(&self) -> bool {
                let sums: &[(u128, u128)] = &[$($((super::sum(&[$(&self.$whole),+]), super::sum(&[$(&self.$part),+]))),*)?];
                sums.iter().all(|(whole, parts)| whole == parts)
            }

            /// Adds the account of another process in the same role.
            pub fn absorb(&mut self, other: &Self) {
                $(self.$counter = self.$counter.saturating_add(other.$counter);)*
                $(self.$gauge = self.$gauge.saturating_add(other.$gauge);)*
                $(super::add_tally(&mut self.$tally, &other.$tally);)*
            }
        }
    };
}

pub(super) use stage;
