//! The store through its public API, against a registry that misbehaves on demand.

#![allow(clippy::unwrap_used)]

mod archives;
mod fixture;
mod hosts;
mod keeping;
mod pulls;
