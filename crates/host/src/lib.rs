#![doc = include_str!("../README.md")]

mod cgroup;
mod machine;
pub mod wall_clock;

pub use cgroup::Cgroup;
pub use machine::{Capacity, Disk, node_memory, process_ids};
