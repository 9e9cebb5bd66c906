//! The real XDP programs in the real kernel.

mod detection;
mod live;
mod packets;
mod parsing;
mod support;
