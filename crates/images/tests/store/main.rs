//! The store through its public API, against a registry that misbehaves on demand.

#![allow(clippy::unwrap_used)]

mod fixture;
mod pulls;
