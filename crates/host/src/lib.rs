#![doc = include_str!("../README.md")]

pub mod cgroup;
pub mod iptables;
pub mod limits;
pub mod logind;
pub mod loopback;
mod machine;
mod machine_info;
pub mod mount;
pub mod node_ip;
pub mod process;
mod pseudo_file;
pub mod subordinate_ids;
pub mod sysctl;
pub mod topology;
pub mod tree;
pub mod wall_clock;

pub use cgroup::Cgroup;
pub use machine::{Capacity, Disk, boot_id, node_memory, node_swap, process_ids};
pub use machine_info::{MachineInfo, MachineInfoError, huge_pages};
