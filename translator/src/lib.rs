//! The software translator: DTA reports in, RoCEv2 writes out. It does no I/O, and does not look inside
//! the records that it carries. The only records that it makes itself are paths joined from postcards.

mod aggregation;
mod config;
mod connection;
mod essentials;
mod list;
mod postcards;
mod queue_pair;
mod send_queue;
mod streams;
mod translator;
mod written;

pub use config::TranslatorConfig;
pub use translator::Translator;
