#![doc = include_str!("../README.md")]

mod allocator;
mod allocators;
mod assigned;
mod capacity;
pub mod claims;
mod counted;
mod health;
mod host_ports;
mod step;

pub use allocator::{Allocator, Hint, Hints, Rejection, Request, ReservationId};
pub use allocators::{Allocators, Reservation};
pub use assigned::{Assigned, AssignedDevice, AssignedMemory, ClaimedDevice};
pub use capacity::{Allocatable, Capacity, NodeResources};
pub use step::{Step, Task, Warning, Warnings};
