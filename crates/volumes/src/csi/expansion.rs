//! Grows a volume's file system once its controller has grown the volume.

use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::api::resource::Quantity,
    jiff::Timestamp,
};
use podwright_core::{
    pod::items,
    resources::{ResourceList, amount},
};
use podwright_grpc::Code;
use podwright_plugins::csi::{CapacityRange, EXPAND, MountVolume, NodeExpandVolumeRequest, Rpc};
use serde_json::{Value, json};

use super::{
    credentials::secrets,
    drivers::{Driver, TIME_LIMIT},
    layout::Target,
    node::{Node, wire},
    source::Source,
    table::{State, Turn},
};
use crate::{error::Error, host::VolumeHost};

const NOT_REQUIRED: &str = "volume.kubernetes.io/node-expansion-not-required";
const CONDITIONS: [&str; 4] =
    ["Resizing", "FileSystemResizePending", "ControllerResizeError", "NodeResizeError"];
const SUCCESS: &str = "FileSystemResizeSuccessful";

/// What the claim is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Telling {
    /// Each step, in `allocatedResourceStatuses`.
    Progress,
    /// The new capacity, which is all that an older resizer knows of.
    Capacity,
    /// Nothing, since another node has done that.
    Nothing,
}

fn storage(list: Option<&ResourceList>) -> Option<(i64, &Quantity)> {
    let quantity = list?.get("storage")?;
    Some((amount("storage", quantity).try_into().ok()?, quantity))
}

fn capacity(claim: &PersistentVolumeClaim) -> i64 {
    storage(claim.status.as_ref().and_then(|it| it.capacity.as_ref())).map_or(0, |it| it.0)
}

/// Whether the persistent volume is worth a look. `size` is what this node's file system has.
fn may_have_grown(claim: &PersistentVolumeClaim, size: i64) -> bool {
    let asked = claim.spec.as_ref().and_then(|it| it.resources.as_ref()?.requests.as_ref());
    let allocated = claim.status.as_ref().and_then(|it| it.allocated_resources.as_ref());
    let sizes = [asked, allocated].into_iter().filter_map(storage).map(|it| it.0);
    sizes.chain([capacity(claim)]).any(|it| it > size.min(capacity(claim)))
}

/// The size to grow to, if it is this node's turn to.
fn due<'a>(
    claim: &'a PersistentVolumeClaim,
    volume: &'a PersistentVolume,
    size: i64,
) -> Option<((i64, &'a Quantity), Telling)> {
    let (status, grown) =
        (claim.status.as_ref()?, storage(volume.spec.as_ref()?.capacity.as_ref())?);
    let stage = status.allocated_resource_statuses.as_ref().and_then(|all| all.get("storage"));
    let allocated = storage(status.allocated_resources.as_ref());
    if capacity(claim) >= grown.0 {
        let is_shared =
            items(&claim.spec.as_ref()?.access_modes).iter().any(|it| it == "ReadWriteMany");
        let is_exempt =
            claim.metadata.annotations.as_ref().is_some_and(|it| it.contains_key(NOT_REQUIRED));
        return (size < grown.0 && is_shared && !is_exempt).then_some((grown, Telling::Nothing));
    }
    match (stage.map(String::as_str), allocated) {
        (None, None) => Some((grown, Telling::Capacity)),
        (Some("NodeResizePending" | "NodeResizeInProgress"), _) => {
            Some((allocated.unwrap_or(grown), Telling::Progress))
        }
        _ => None,
    }
}

pub(super) struct Expansion<'a> {
    pub(super) node: &'a Node,
    pub(super) host: &'a dyn VolumeHost,
    pub(super) target: &'a Target,
    pub(super) source: &'a Source,
    pub(super) driver: &'a Driver,
}

impl Expansion<'_> {
    /// Expands the volume if the claim, which has just been read, waits for that. Returns whether
    /// a resize is still under way elsewhere.
    pub(super) async fn check(
        &self,
        claim: &PersistentVolumeClaim,
        turn: &Turn,
    ) -> Result<bool, Error> {
        let mut state = turn.lock().await;
        let size = *state.size.get_or_insert(capacity(claim));
        if !may_have_grown(claim, size) || state.expands_offline {
            return Ok(false);
        }
        let name = &self.source.name;
        let volume = self.host.volume(name).await.map_err(Error::fetch(format!("PV {name}")))?;
        let Some((new, telling)) = due(claim, &volume, size) else {
            state.size = Some(size.max(capacity(claim)));
            return Ok(may_have_grown(claim, i64::MAX));
        };
        // Another pod has done it since the claim was read.
        if new.0 <= size {
            return Ok(false);
        }
        let work = self.expand(claim, new, telling, &mut state);
        self.node.operations.timed("volume_fs_resize", self.source.labels(), work).await?;
        Ok(false)
    }

    async fn expand(
        &self,
        claim: &PersistentVolumeClaim,
        (bytes, quantity): (i64, &Quantity),
        telling: Telling,
        state: &mut State,
    ) -> Result<(), Error> {
        let Self { node, source, driver, target, .. } = self;
        let secrets = secrets(&*node.api, source.csi.node_expand_secret_ref.as_ref()).await?;
        let claim = &match telling {
            Telling::Progress => self.tell(claim, stage("NodeResizeInProgress".into())).await?,
            _ => claim.clone(),
        };
        let staging = target.staging(&node.plugin_dir, &source.id());
        let is_staged = source.is_block || driver.has(Rpc::StageUnstageVolume);
        let request = NodeExpandVolumeRequest {
            volume_id: source.csi.volume_handle.clone(),
            volume_path: wire(&target.publish_path(&node.plugin_dir)),
            capacity_range: Some(CapacityRange { required_bytes: bytes, limit_bytes: 0 }),
            staging_target_path: if is_staged { wire(&staging.path) } else { String::new() },
            volume_capability: Some(source.capability(driver, MountVolume::default())),
            secrets: secrets.clone(),
        };
        let hidden = Vec::from_iter(secrets.values());
        if let Err(error) = driver.call(EXPAND, &request, &hidden, TIME_LIMIT).await {
            state.expands_offline = error.code() == Some(Code::FailedPrecondition);
            if telling == Telling::Progress && error.is_final() {
                let _told_at_the_next_try = self.tell(claim, failure(&error)).await;
            }
            return Err(error);
        }
        if telling != Telling::Nothing {
            let mut status = stage(Value::Null);
            status["capacity"] = json!({"storage": quantity.0});
            status["conditions"] =
                CONDITIONS.map(|it| json!({"type": it, "$patch": "delete"})).into();
            self.tell(claim, status).await?;
        }
        state.size = Some(bytes);
        let message = format!(
            "MountVolume.NodeExpandVolume succeeded for volume {:?} {}",
            source.name, node.name
        );
        node.api.claim_event(claim, SUCCESS, &message).await;
        self.host.event(SUCCESS, message).await;
        Ok(())
    }

    async fn tell(
        &self,
        claim: &PersistentVolumeClaim,
        status: Value,
    ) -> Result<PersistentVolumeClaim, Error> {
        let patched = self.node.api.patch_claim_status(claim, status).await;
        patched.map_err(|source| Error::ClaimStatus(source.into()))
    }
}

fn stage(name: Value) -> Value {
    json!({"allocatedResourceStatuses": {"storage": name}})
}

fn failure(error: &Error) -> Value {
    let is_infeasible =
        matches!(error.code(), Some(Code::InvalidArgument | Code::OutOfRange | Code::NotFound));
    let mut status = if is_infeasible { stage("NodeResizeInfeasible".into()) } else { json!({}) };
    status["conditions"] = json!([{
        "type": "NodeResizeError",
        "status": "True",
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        "message": format!("failed to expand pvc with {error}"),
    }]);
    status
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::{Telling::*, *};

    #[test]
    fn a_volume_is_expanded_only_when_it_is_the_nodes_turn() {
        let grown: PersistentVolume =
            from_value(json!({"spec": {"capacity": {"storage": "20"}}})).unwrap();
        let modern = |stage: &str| {
            json!({
                "capacity": {"storage": "10"},
                "allocatedResources": {"storage": "15"},
                "allocatedResourceStatuses": {"storage": stage},
            })
        };
        let at = |size: &str| json!({"capacity": {"storage": size}});
        for (mode, status, size, expected) in [
            ("ReadWriteOnce", at("10"), 10, Some((20, Capacity))),
            ("ReadWriteOnce", modern("NodeResizePending"), 10, Some((15, Progress))),
            ("ReadWriteOnce", modern("NodeResizeInProgress"), 10, Some((15, Progress))),
            ("ReadWriteOnce", modern("ControllerResizeInProgress"), 10, None),
            ("ReadWriteOnce", modern("NodeResizeInfeasible"), 10, None),
            ("ReadWriteOnce", at("20"), 10, None),
            ("ReadWriteMany", at("20"), 10, Some((20, Nothing))),
            ("ReadWriteMany", at("20"), 20, None),
        ] {
            let spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "15"}}});
            let claim = from_value(json!({"spec": spec, "status": status})).unwrap();
            let found = due(&claim, &grown, size).map(|((bytes, _), telling)| (bytes, telling));
            assert_eq!(found, expected, "{mode} {status}");
            assert!(found.is_none() || may_have_grown(&claim, size));
        }
    }
}
