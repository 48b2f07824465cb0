#![doc = include_str!("../README.md")]

mod de;
mod scan;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::Result;

pub use crate::de::Raw;
use crate::de::Reader;

/// Decodes `json`. Of the objects and arrays that `T` ignores, only the end is looked for.
///
/// # Errors
/// If it is no `T`.
pub fn from_str<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    Reader::new(json, None).read()
}

/// Decodes `json` and checks all of it. `ignored` gets the path of each value that `T` ignores,
/// such as `spec.containers[0].newField`.
///
/// # Errors
/// If it is no `T`, or not JSON.
pub fn from_str_noting_ignored<'a, T: Deserialize<'a>>(
    json: &'a str,
    ignored: &mut dyn FnMut(String),
) -> Result<T> {
    Reader::new(json, Some(ignored)).read()
}
