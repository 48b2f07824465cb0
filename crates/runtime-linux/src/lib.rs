#![doc = include_str!("../README.md")]

mod cgroups;
mod config;
mod qos;
mod resources;
mod security;

pub use cgroups::{Cgroups, Session, cgroup_problems};
pub use config::{Budget, CgroupDriver, Config};
pub use qos::Qos;
pub use resources::{Kernel, PodResources, Resources};
pub use security::{
    MountOptions, PidNamespace, Profile, Security, host_ports, supplemental_groups,
};
