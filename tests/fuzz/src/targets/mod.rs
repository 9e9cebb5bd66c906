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
mod journal;
mod packets;
mod reports;
mod roce;
mod sketches;
mod stored_stats;
mod text;

targets!(captures, control, dta, frames, journal, packets, reports, roce, sketches, stored_stats, text);
