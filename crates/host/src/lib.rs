#![doc = include_str!("../README.md")]

pub mod cgroup;
mod machine;
pub mod process;
pub mod wall_clock;

pub use cgroup::Cgroup;
pub use machine::{Capacity, Disk, boot_id, node_memory, process_ids};
