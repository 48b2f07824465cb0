//! The gates and keys that shape what a pod gets.

use podwright_host::MachineInfo;

use super::{
    gates::{self, Gates},
    keys::Keys,
    qos, sysctls,
};

const IDS_PER_POD: &str = "userNamespaces.idsPerPod";
/// A pod must have every user that an image may name.
const ID_UNIT: i64 = 1 << 16;
/// One range is the node's own, and the last ID stands for none.
const MOST_IDS: i64 = ((1 << 31) - 1) / ID_UNIT * ID_UNIT;

pub(super) fn read(
    keys: &mut Keys,
    gates: &Gates,
    machine: &MachineInfo,
    pods: &mut pod_manager::Config,
    runtime: &mut runtime_cri::Config,
) {
    if let Some(ids) = keys.integer(IDS_PER_POD, ID_UNIT..=MOST_IDS) {
        let whole = u32::try_from(ids).ok().filter(|_| ids % ID_UNIT == 0);
        let whole = keys.expect(IDS_PER_POD, &ids.into(), "a multiple of 65536", whole);
        pods.ids_per_pod = whole.unwrap_or(pods.ids_per_pod);
    }
    pods.eviction.overwrites_grace = gates.is_on(gates::OVERWRITE_GRACE);
    let qos = qos::read(keys, gates, machine);
    pods.protects_memory =
        qos.reserved_memory_percent.is_some() || qos.memory_throttling_factor.is_some();
    runtime.linux.default_sysctls = sysctls::defaults(keys);
    runtime.linux.qos = qos;
    runtime.linux.user_namespaces = gates.is_on(gates::USER_NAMESPACES);
    runtime.images_by_handler = gates.is_on(gates::IMAGES_BY_HANDLER);
}
