//! The kubelet's `memory_manager_state`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, map, slice};

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MemoryCheckpoint {
    pub(super) policy_name: String,
    pub(super) machine_state: BTreeMap<u32, NodeState>,
    /// By pod UID and container name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) entries: BTreeMap<String, BTreeMap<String, Vec<Block>>>,
    pub(super) checksum: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeState {
    /// How many blocks it has a part in.
    pub(super) number_of_assignments: usize,
    /// By resource name.
    pub(super) memory_map: BTreeMap<String, Table>,
    /// The nodes that those blocks span.
    pub(super) cells: Vec<u32>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Table {
    pub(super) total: u64,
    pub(super) system_reserved: u64,
    pub(super) allocatable: u64,
    pub(super) reserved: u64,
    pub(super) free: u64,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Block {
    pub(super) numa_affinity: Vec<u32>,
    #[serde(rename = "type")]
    pub(super) resource: String,
    pub(super) size: u64,
}

impl Checkpoint for MemoryCheckpoint {
    const FILE: &str = "memory_manager_state";
    const GO_TYPE: &str = "MemoryManagerCheckpoint";

    fn unpinned() -> Self {
        Self { policy_name: "None".into(), ..Self::default() }
    }

    fn checksum(&mut self) -> &mut u32 {
        &mut self.checksum
    }

    fn go_fields(&self) -> String {
        format!(
            "PolicyName:(string){} MachineState:(state.NUMANodeMap){} \
             Entries:(state.ContainerMemoryAssignments){}",
            self.policy_name,
            map(&self.machine_state, node),
            map(&self.entries, |pod| map(pod, |blocks| slice(blocks, block))),
        )
    }
}

fn node(node: &NodeState) -> String {
    format!(
        "<*>{{NumberOfAssignments:(int){} \
         MemoryMap:(map[v1.ResourceName]*state.MemoryTable){} Cells:([]int){}}}",
        node.number_of_assignments,
        map(&node.memory_map, table),
        slice(&node.cells, u32::to_string),
    )
}

fn table(Table { total, system_reserved, allocatable, reserved, free }: &Table) -> String {
    format!(
        "<*>{{TotalMemSize:(uint64){total} SystemReserved:(uint64){system_reserved} \
         Allocatable:(uint64){allocatable} Reserved:(uint64){reserved} Free:(uint64){free}}}"
    )
}

fn block(Block { numa_affinity, resource, size }: &Block) -> String {
    let nodes = slice(numa_affinity, u32::to_string);
    format!("{{NUMAAffinity:([]int){nodes} Type:(v1.ResourceName){resource} Size:(uint64){size}}}")
}
