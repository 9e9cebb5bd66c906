//! The builder and the questions, on events whose causes are known by construction.

mod building;
mod collectors;
mod events;
mod questions;
mod spreading;
