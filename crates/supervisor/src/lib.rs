#![doc = include_str!("../README.md")]

mod control;
mod damage;
#[cfg(test)]
mod fixture;
mod frames;
mod id;
mod keeper;
mod observe;
mod pods;
mod processes;
mod record;
mod sessions;
mod shutdown;
mod store;
mod usage;

pub use keeper::{Children, Container, Options, Spawned, Stdio, supervise};
pub use pods::{Handover, PATIENCE, Pods, failed};
pub use processes::{ID_VARIABLE, Process, sweep};
pub use record::{
    ContainerRecord, LAUNCH_FILE, LogLimits, Record, SandboxRecord, State, User, decode, encode,
};
pub use store::{Backend, Entry, Store};
