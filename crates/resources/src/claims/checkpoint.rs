//! `dra_manager_state`, in the kubelet's format, so that either agent carries on from the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
};

use podwright_core::file;
use podwright_plugins::dra::{ClaimRef, Device};
use serde::{Deserialize, Serialize};

pub(super) const FILE_NAME: &str = "dra_manager_state";
const KIND: &str = "DRACheckpoint";
const API_VERSION: &str = "checkpoint.dra.kubelet.k8s.io/v1";
const MAX_BYTES: u64 = 16 << 20;

/// A claim that its drivers have been, or are about to be, asked to prepare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ClaimInfo {
    pub(super) claim: ClaimRef,
    /// The UIDs of the pods that use it.
    pub(super) pods: BTreeSet<String>,
    /// By driver. A driver that has not answered yet has none.
    pub(super) devices: BTreeMap<String, Vec<Device>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("its checksum is wrong")]
    Checksum,
    #[error("it is a {0:?} of version {1:?}")]
    Version(String, String),
}

/// Blocks. A file that is not there holds no claims.
pub(super) fn read(path: &Path) -> Result<Vec<ClaimInfo>, ReadError> {
    match file::read_bounded(path, MAX_BYTES) {
        Err(error) if file::is_missing(&error) => Ok(Vec::new()),
        bytes => decode(&bytes?),
    }
}

fn decode(bytes: &[u8]) -> Result<Vec<ClaimInfo>, ReadError> {
    let Envelope { data, checksum } = serde_json::from_slice(bytes)?;
    if crc32fast::hash(data.as_bytes()) != checksum {
        return Err(ReadError::Checksum);
    }
    let Data { kind, api_version, claims } = serde_json::from_str(&data)?;
    if (&*kind, &*api_version) != (KIND, API_VERSION) {
        return Err(ReadError::Version(kind, api_version));
    }
    Ok(claims.into_iter().flatten().map(ClaimInfo::from).collect())
}

pub(super) fn encode(claims: impl Iterator<Item = ClaimInfo>) -> serde_json::Result<Vec<u8>> {
    let claims = Some(claims.map(ClaimState::from).collect());
    let data = Data { kind: KIND.into(), api_version: API_VERSION.into(), claims };
    let data = serde_json::to_string(&data)?;
    serde_json::to_vec(&Envelope { checksum: crc32fast::hash(data.as_bytes()), data })
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    data: String,
    checksum: u32,
}

// Go writes an empty list or map as `null`, hence the options.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    kind: String,
    api_version: String,
    #[serde(rename = "ClaimInfoStateList")]
    claims: Option<Vec<ClaimState>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct ClaimState {
    #[serde(rename = "ClaimUID")]
    claim_uid: String,
    claim_name: String,
    namespace: String,
    #[serde(rename = "PodUIDs")]
    pod_uids: Option<BTreeMap<String, Empty>>,
    driver_state: Option<BTreeMap<String, DriverState>>,
}

#[derive(Deserialize, Serialize)]
struct Empty {}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct DriverState {
    devices: Option<Vec<DeviceState>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceState {
    pool_name: String,
    device_name: String,
    #[serde(rename = "ShareID", skip_serializing_if = "Option::is_none")]
    share_id: Option<String>,
    request_names: Option<Vec<String>>,
    #[serde(rename = "CDIDeviceIDs")]
    cdi_device_ids: Option<Vec<String>>,
}

impl From<ClaimState> for ClaimInfo {
    fn from(state: ClaimState) -> Self {
        let device = |it: DeviceState| Device {
            pool_name: it.pool_name,
            device_name: it.device_name,
            share_id: it.share_id,
            request_names: it.request_names.unwrap_or_default(),
            cdi_device_ids: it.cdi_device_ids.unwrap_or_default(),
        };
        let driver = |(name, state): (String, DriverState)| {
            (name, state.devices.into_iter().flatten().map(device).collect())
        };
        let ClaimState { namespace, claim_name: name, claim_uid: uid, .. } = state;
        Self {
            claim: ClaimRef { namespace, name, uid },
            pods: state.pod_uids.unwrap_or_default().into_keys().collect(),
            devices: state.driver_state.into_iter().flatten().map(driver).collect(),
        }
    }
}

impl From<ClaimInfo> for ClaimState {
    fn from(ClaimInfo { claim, pods, devices }: ClaimInfo) -> Self {
        let device = |it: Device| DeviceState {
            pool_name: it.pool_name,
            device_name: it.device_name,
            share_id: it.share_id,
            request_names: Some(it.request_names),
            cdi_device_ids: Some(it.cdi_device_ids),
        };
        let driver = |(name, devices): (String, Vec<Device>)| {
            (name, DriverState { devices: Some(devices.into_iter().map(device).collect()) })
        };
        Self {
            claim_uid: claim.uid,
            claim_name: claim.name,
            namespace: claim.namespace,
            pod_uids: Some(pods.into_iter().map(|uid| (uid, Empty {})).collect()),
            driver_state: Some(devices.into_iter().map(driver).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a kubelet 1.34.3. The driver of the second claim had not yet prepared it.
    const OF_KUBELET: &str = r#"{"Data":"{\"kind\":\"DRACheckpoint\",\"apiVersion\":\"checkpoint.dra.kubelet.k8s.io/v1\",\"ClaimInfoStateList\":[{\"ClaimUID\":\"c9db55c8-ceeb-42fd-9915-a89707850cc9\",\"ClaimName\":\"gpu\",\"Namespace\":\"scenario-r9p7v\",\"PodUIDs\":{\"46f63de8-d150-4270-9ac1-e6b9ba6cc0c1\":{}},\"DriverState\":{\"scenario-r9p7v\":{\"Devices\":[{\"PoolName\":\"pool\",\"DeviceName\":\"dev-0\",\"RequestNames\":[\"one\"],\"CDIDeviceIDs\":null}]}}},{\"ClaimUID\":\"a3736ac7-f4c5-407c-b308-306e3dd96d69\",\"ClaimName\":\"gpu\",\"Namespace\":\"scenario-mmg7j\",\"PodUIDs\":{\"2b66f934-e10d-4805-972d-2ca0e83daf0e\":{}},\"DriverState\":{\"scenario-mmg7j\":{\"Devices\":null}}}]}","Checksum":3203083310}"#;

    #[test]
    fn a_kubelets_file_is_read_and_nothing_of_it_is_lost_in_writing() {
        let mut claims = decode(OF_KUBELET.as_bytes()).unwrap();
        let [prepared, intended] = &mut claims[..] else { panic!("{claims:?}") };
        assert_eq!(prepared.claim.uid, "c9db55c8-ceeb-42fd-9915-a89707850cc9");
        assert!(prepared.pods.contains("46f63de8-d150-4270-9ac1-e6b9ba6cc0c1"));
        assert_eq!(intended.devices, [("scenario-mmg7j".into(), Vec::new())].into());
        let device = &mut prepared.devices.get_mut("scenario-r9p7v").unwrap()[0];
        assert_eq!((&*device.device_name, &*device.request_names[0]), ("dev-0", "one"));
        (device.share_id, device.cdi_device_ids) = (Some("s".into()), vec!["a/b=c".into()]);
        assert_eq!(decode(&encode(claims.iter().cloned()).unwrap()).unwrap(), claims);
    }

    #[test]
    fn damage_and_another_version_are_errors() {
        let altered = OF_KUBELET.replace("dev-0", "dev-1");
        assert!(matches!(decode(altered.as_bytes()), Err(ReadError::Checksum)));
        assert!(matches!(decode(&OF_KUBELET.as_bytes()[..100]), Err(ReadError::Json(_))));
        let data = format!(r#"{{"kind": "{KIND}", "apiVersion": "v2"}}"#);
        let newer =
            serde_json::to_vec(&Envelope { checksum: crc32fast::hash(data.as_bytes()), data });
        assert!(matches!(decode(&newer.unwrap()), Err(ReadError::Version(..))));
    }
}
