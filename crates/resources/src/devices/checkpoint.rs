//! The kubelet's `kubelet_internal_checkpoint`, which is this node's record of devices too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    io,
    path::Path,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use podwright_core::{file, hash::fnv1a};
use podwright_plugins::device::{ContainerAllocateResponse, is_extended_resource};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::ledger::Grant;
use crate::checkpoint::{map, slice};

pub(super) const NAME: &str = "kubelet_internal_checkpoint";
const MAX_BYTES: u64 = 64 << 20;
/// Stands for the NUMA node of a device that has none.
const NO_NODE: i64 = -1;
const NIL: &str = "<nil>";

/// Why a checkpoint is not believed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is not in the kubelet's format: {0}")]
    Format(#[from] serde_json::Error),
    #[error("an allocation is not base64: {0}")]
    Base64(#[from] base64::DecodeError),
    #[error("an allocation cannot be decoded: {0}")]
    Allocation(#[from] prost::DecodeError),
    #[error("its checksum is wrong")]
    Checksum,
}

impl Error {
    pub(super) fn is_absence(&self) -> bool {
        matches!(self, Self::Read(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Checkpoint {
    pub(super) data: Data,
    #[serde(default)]
    checksum: u64,
}

/// Go tells a list that is absent from one that is empty, and so does the checksum.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Data {
    pub(super) pod_device_entries: Option<Vec<Entry>>,
    /// The healthy devices of each resource. Only the resources' names are ever read.
    pub(super) registered_devices: Option<BTreeMap<String, Option<Vec<String>>>>,
}

/// What one container has of one resource.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Entry {
    #[serde(rename = "PodUID")]
    pub(super) pod_uid: String,
    pub(super) container_name: String,
    pub(super) resource_name: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    device_ids: Option<BTreeMap<i64, Option<Vec<String>>>>,
    /// The plugin's answer, as protobuf in base64.
    alloc_resp: Option<String>,
}

impl Checkpoint {
    /// Blocks.
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        Ok(serde_json::from_slice(&file::read_bounded(path, MAX_BYTES)?)?)
    }

    /// Blocks.
    pub(super) fn write(path: &Path, data: Data) -> Result<(), Error> {
        let checkpoint = Self { checksum: data.checksum()?, data };
        Ok(file::replace(path, &serde_json::to_vec(&checkpoint)?, 0o600)?)
    }

    /// Each entry with its grant, if all is as it was written.
    pub(super) fn grants(&self) -> Result<Vec<(&Entry, Grant)>, Error> {
        if self.data.checksum()? != self.checksum {
            return Err(Error::Checksum);
        }
        self.data.pod_device_entries.iter().flatten().map(|it| Ok((it, it.grant()?))).collect()
    }
}

impl Data {
    pub(super) fn resources(&self) -> BTreeSet<String> {
        let names = self.registered_devices.iter().flat_map(BTreeMap::keys);
        names.filter(|name| is_extended_resource(name)).cloned().collect()
    }

    /// FNV-1a over what go-spew prints for the kubelet's types.
    fn checksum(&self) -> Result<u64, Error> {
        let entries = self
            .pod_device_entries
            .as_ref()
            .map(|entries| entries.iter().map(Entry::spew).collect::<Result<Vec<_>, _>>());
        let printed = format!(
            "(checkpoint.checkpointData){{PodDeviceEntries:([]checkpoint.PodDevicesEntry){} \
             RegisteredDevices:(map[string][]string){}}}",
            spew_list(&entries.transpose()?),
            spew_map(&self.registered_devices),
        );
        Ok(fnv1a(printed.bytes()).into())
    }
}

impl Entry {
    pub(super) fn new(uid: &str, container: &str, resource: &str, grant: &Grant) -> Self {
        let mut by_node = BTreeMap::<i64, Option<Vec<String>>>::new();
        for (id, nodes) in &grant.devices {
            let nodes = nodes
                .iter()
                .map(|node| i64::from(*node))
                .chain(nodes.is_empty().then_some(NO_NODE));
            nodes.for_each(|node| {
                by_node.entry(node).or_default().get_or_insert_default().push(id.clone())
            });
        }
        Self {
            pod_uid: uid.into(),
            container_name: container.into(),
            resource_name: resource.into(),
            device_ids: Some(by_node),
            alloc_resp: Some(STANDARD.encode(grant.response.encode_to_vec())),
        }
    }

    /// Leaves only that the container has some of the resource.
    pub(super) fn abridge(&mut self) {
        (self.device_ids, self.alloc_resp) = (None, None);
    }

    pub(super) fn is_abridged(&self) -> bool {
        self.device_ids.is_none()
    }

    pub(super) fn grant(&self) -> Result<Grant, Error> {
        let response =
            ContainerAllocateResponse::decode(&self.response()?.unwrap_or_default()[..])?;
        let mut grant = Grant { response, ..Grant::default() };
        for (node, ids) in self.device_ids.iter().flatten() {
            for id in ids.iter().flatten() {
                grant.devices.entry(id.clone()).or_default().extend(u32::try_from(*node).ok());
            }
        }
        Ok(grant)
    }

    fn response(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.alloc_resp.as_ref().map(|text| STANDARD.decode(text)).transpose()?)
    }

    fn spew(&self) -> Result<String, Error> {
        let Self { pod_uid, container_name, resource_name, .. } = self;
        Ok(format!(
            "{{PodUID:(string){pod_uid} ContainerName:(string){container_name} \
             ResourceName:(string){resource_name} DeviceIDs:(checkpoint.DevicesPerNUMA){} \
             AllocResp:([]uint8){}}}",
            spew_map(&self.device_ids),
            spew_list(&self.response()?),
        ))
    }
}

fn spew_list(list: &Option<Vec<impl Display>>) -> String {
    list.as_ref().map_or(NIL.into(), |items| slice(items, ToString::to_string))
}

fn spew_map(lists: &Option<BTreeMap<impl Display, Option<Vec<String>>>>) -> String {
    lists.as_ref().map_or(NIL.into(), |lists| map(lists, spew_list))
}
