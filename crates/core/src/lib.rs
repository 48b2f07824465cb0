#![doc = include_str!("../README.md")]

pub mod backoff;
pub mod compute;
pub mod containers;
pub mod data;
pub mod downward;
pub mod duration;
pub mod error;
pub mod expand;
#[cfg(unix)]
pub mod file;
pub mod hash;
pub mod histogram;
pub mod huge_pages;
pub mod id_set;
pub mod image_name;
pub mod json;
pub mod metric;
pub mod names;
#[cfg(unix)]
pub mod pem;
pub mod pod;
pub mod quantity;
pub mod rate;
pub mod redirect;
pub mod resources;
pub mod restart;
pub mod selector;
mod since;
mod source;
pub mod status;
pub mod sync;
pub mod sysctl;
pub mod text;
pub mod usage;

pub use source::Source;
