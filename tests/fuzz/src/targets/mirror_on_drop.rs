//! Mirror-on-Drop.

pub use crate::vendors::run;

pub fn seeds() -> Vec<Vec<u8>> {
    crate::vendors::seeds(hopscope_fabric::ReportFormat::MirrorOnDrop, [])
}
