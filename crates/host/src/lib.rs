#![doc = include_str!("../README.md")]

mod cgroup;
pub mod iptables;
pub mod limits;
#[cfg(feature = "logind")]
pub mod logind;
mod machine;
mod machine_info;
pub mod node_ip;
mod pseudo_file;
pub mod sysctl;
pub mod wall_clock;

pub use cgroup::Cgroup;
pub use machine::{Capacity, Disk, node_memory, process_ids};
pub use machine_info::{MachineInfo, MachineInfoError};
