#![doc = include_str!("../README.md")]

mod allocator;
mod allocators;
mod assigned;
mod capacity;
mod checkpoint;
pub mod claims;
mod counted;
mod cpus;
pub mod devices;
mod health;
mod host_ports;
mod memory;
mod pinnable;
mod pinning;
mod step;
#[cfg(test)]
mod test_pods;
mod topology;

pub use allocator::{Allocator, Rejection, Request, ReservationId, Unfit};
pub use allocators::{Allocators, Reservation, resize::Resize};
pub use assigned::{Assigned, AssignedDevice, AssignedMemory, ClaimedDevice};
pub use capacity::{Allocatable, Capacity, DeviceCount, NodeResources};
pub use cpus::CpuConfig;
pub use memory::MemoryConfig;
pub use pinning::{Pinning, PinningConfig, Starting};
pub use step::{Step, Task, Warning, Warnings};
pub use topology::{Demand, Need, NumaMask, Pool, TopologyConfig, TopologyPolicy, TopologyScope};
