//! A pod's names: its host name, its resolver settings and its `/etc/hosts`.

mod hosts;
mod resolver;

pub(crate) use hosts::{FqdnTooLong, hostname, hosts_mount};
pub(crate) use resolver::{Unreadable, dns};
