//! Fuzz targets. Each takes any bytes, and panics only if hopscope does or breaks an invariant.

mod checks;
mod rig;
mod samples;
mod script;
mod targets;
mod vendors;

pub use targets::TARGETS;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every input gets a new collector, whose huge pages would take longer to zero than the input to run.
pub fn use_small_pages() {
    nix::sys::prctl::set_thp_disable(true).unwrap();
}
