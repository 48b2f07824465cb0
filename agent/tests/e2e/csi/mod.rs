//! CSI volumes, where the differential test's scenarios cannot look.

mod faults;
mod stats;
mod writer;

pub(crate) use writer::Writer;
