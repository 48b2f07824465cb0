//! Keeps a container's CPUs, memory and devices on the same NUMA nodes.

mod demand;
mod manager;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use self::manager::TopologyManager;
pub use self::{
    demand::{Demand, Need, NumaMask, Pool},
    manager::{TopologyConfig, TopologyPolicy, TopologyScope},
};
