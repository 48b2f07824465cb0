//! The machine's topology, for the keys that need it.

use podwright_core::error::chain;
use podwright_host::{MachineInfo, topology::Topology};

use super::keys::Keys;

/// `None` comes with a problem of `key`.
pub(super) fn read(keys: &mut Keys, key: &str, machine: &MachineInfo) -> Option<Topology> {
    let read = machine.topology.clone().map_or_else(|| Topology::read("/sys".as_ref()), Ok);
    read.inspect_err(|error| keys.problem(key, &chain(error))).ok()
}
