//! The crate through its public interface. `scripts/services.sh run` provides the real services.

mod influx;
mod influx_faults;
mod kafka;
mod schema;
mod support;
