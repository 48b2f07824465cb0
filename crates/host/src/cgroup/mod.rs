//! Cgroups, on version 1 or 2, by way of their files or of systemd.
//!
//! A path such as `/kubepods/burstable` starts from the root of a hierarchy.

mod hierarchy;
mod huge_pages;
mod leaf;
mod limits;
mod manager;
mod stats;
mod systemd;

pub use self::{
    hierarchy::{Hierarchy, Shares},
    leaf::Leaf,
    limits::Limits,
    manager::{Driver, Manager},
    stats::{BlockIo, Cgroup, Figure, Figures, Pressure, Stall, Swap},
    systemd::problem as systemd_problem,
};
