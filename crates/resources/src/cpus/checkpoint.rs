//! The kubelet's `cpu_manager_state`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, map};

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CpuCheckpoint {
    pub(super) policy_name: String,
    pub(super) default_cpu_set: String,
    /// By pod UID and container name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) entries: BTreeMap<String, BTreeMap<String, String>>,
    pub(super) checksum: u32,
}

impl Checkpoint for CpuCheckpoint {
    const FILE: &str = "cpu_manager_state";
    const GO_TYPE: &str = "CPUManagerCheckpoint";

    fn unpinned() -> Self {
        Self { policy_name: "none".into(), ..Self::default() }
    }

    fn checksum(&mut self) -> &mut u32 {
        &mut self.checksum
    }

    fn go_fields(&self) -> String {
        format!(
            "PolicyName:(string){} DefaultCPUSet:(string){} Entries:(map[string]map[string]string){}",
            self.policy_name,
            self.default_cpu_set,
            map(&self.entries, |pod| map(pod, String::clone)),
        )
    }
}
