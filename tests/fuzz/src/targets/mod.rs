//! Each module has `run` and `seeds`.

use crate::Target;

macro_rules! targets {
    ($($name:ident),*) => {
        pub const TARGETS: &[Target] =
            &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),*];
    };
}

mod captures;
mod control;
mod dta;
mod frames;
mod ifa;
mod journal;
mod mirror_on_drop;
pub mod packets;
mod reports;
mod roce;
mod sflow;
mod sketches;
mod stored_stats;
mod text;

targets!(
    captures,
    control,
    dta,
    frames,
    ifa,
    journal,
    mirror_on_drop,
    packets,
    reports,
    roce,
    sflow,
    sketches,
    stored_stats,
    text
);
