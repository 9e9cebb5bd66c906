//! The index, against a history that searches a list of events.

mod answers;
mod faults;
mod incidents;
mod support;
