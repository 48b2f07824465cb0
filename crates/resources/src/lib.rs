#![doc = include_str!("../README.md")]

mod allocator;
mod allocators;
mod capacity;
mod counted;
mod host_ports;

pub use allocator::{Allocator, Rejection, Request, ReservationId};
pub use allocators::{Allocators, Reservation};
pub use capacity::{Allocatable, Capacity, NodeResources};
