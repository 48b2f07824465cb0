#![doc = include_str!("../README.md")]

mod allocator;
mod allocators;
mod assigned;
mod capacity;
mod counted;
mod host_ports;
mod step;

pub use allocator::{Allocator, Hint, Hints, Rejection, Request, ReservationId, Unfit};
pub use allocators::{Allocators, Reservation, resize::Resize};
pub use assigned::{Assigned, AssignedDevice, AssignedMemory, ClaimedDevice};
pub use capacity::{Allocatable, Capacity, NodeResources};
pub use step::{Step, Task, Warning, Warnings};
