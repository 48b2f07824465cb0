//! Unpublishes and unstages volumes. A record goes only after the driver has undone its call.

use std::{path::Path, sync::Arc};

use podwright_grpc::Code;
use podwright_plugins::csi::{
    NodeUnpublishVolumeRequest, NodeUnstageVolumeRequest, Rpc, UNPUBLISH, UNSTAGE,
};
use tracing::{info, warn};

use super::{
    block,
    drivers::TIME_LIMIT,
    layout::{Record, Target, VolumeId, remove_unmounted},
    node::{Node, blocking, is_mounted, wire},
    table::{Effect, State, Turn},
};
use crate::{error::Error, host::VolumeHost};

/// Takes a pod's volume down, however many tries that takes. The unstaging goes on afterwards.
pub(super) async fn tear_down(node: &Arc<Node>, target: &Target, host: Option<&dyn VolumeHost>) {
    let Some((id, turn)) = node.table.volume_of(target) else { return };
    let name = if target.is_block { "unmap_volume" } else { "volume_unmount" };
    for failures in 1.. {
        let seen = node.drivers.registered.get(&id.driver);
        let work = async { unpublish(node, &id, target, &mut *turn.lock().await).await };
        let Err(error) = node.operations.timed(name, (&id.driver, false), work).await else {
            break;
        };
        let error = error.in_step(("UnmountVolume", "TearDown"), &target.name);
        match host {
            Some(host) => host.warn("FailedUnmount", error.to_string()).await,
            None if failures == 1 => warn!(pod = ?target.pod_dir, "{error}"),
            None => {}
        }
        node.back_off(failures, &id.driver, seen).await;
    }
    node.table.leave(&id, target);
    unstage_if_unused(node, id, turn);
}

async fn unpublish(
    node: &Node,
    id: &VolumeId,
    target: &Target,
    state: &mut State,
) -> Result<(), Error> {
    let Some(effect) = state.publications.get_mut(target) else { return Ok(()) };
    let path = target.publish_path(&node.plugin_dir);
    if *effect != Effect::None {
        let driver = node.drivers.get(&id.driver).await?;
        if target.is_block {
            let (target, plugin_dir) = (target.clone(), node.plugin_dir.clone());
            blocking(move || block::unmap(&target, &plugin_dir)).await?;
        }
        *effect = Effect::Possible;
        let request =
            NodeUnpublishVolumeRequest { volume_id: id.handle.clone(), target_path: wire(&path) };
        unless_gone(driver.call(UNPUBLISH, &request, &[], TIME_LIMIT).await, &path).await?;
    }
    // A call that was given up may have mounted it since.
    *effect = Effect::Possible;
    let (entry, is_block) = (target.entry(), target.is_block);
    let remove = move || {
        remove_unmounted(&path)?;
        if is_block { remove_unmounted(&entry) } else { Record::remove(&entry) }
    };
    blocking(remove).await.map_err(|error| error.left_by(&id.driver))?;
    state.publications.remove(target);
    Ok(())
}

/// Unstages a volume in the background, for as long as no pod wants it.
pub(super) fn unstage_if_unused(node: &Arc<Node>, id: VolumeId, turn: Turn) {
    let shared = node.clone();
    node.spawn(async move {
        let (node, volume) = (shared, id.unique_name());
        for failures in 1.. {
            let mut state = turn.lock().await;
            if !node.table.is_unused(&id, &turn) {
                return;
            }
            let seen = node.drivers.registered.get(&id.driver);
            match unstage(&node, &id, &mut state).await {
                Ok(()) => {
                    if failures > 1 {
                        info!(?volume, "unstaged a volume after all");
                    }
                    return node.table.forget(&id, &turn);
                }
                // Ever more seldom, since there may be no end to it.
                Err(error) if u32::is_power_of_two(failures) => {
                    warn!(
                        ?volume,
                        "cannot unstage a volume, which stays in use meanwhile: {error}"
                    );
                }
                Err(_) => {}
            }
            drop(state);
            node.back_off(failures, &id.driver, seen).await;
        }
    });
}

pub(super) async fn unstage(node: &Node, id: &VolumeId, state: &mut State) -> Result<(), Error> {
    while let Some(mut entry) = state.stagings.first_entry() {
        let staging = entry.key().clone();
        let name = if staging.is_block() { "unmap_device" } else { "unmount_device" };
        let effect = std::mem::replace(&mut entry.get_mut().effect, Effect::Possible);
        let work = async {
            if effect != Effect::None {
                let driver = node.drivers.get(&id.driver).await?;
                if driver.has(Rpc::StageUnstageVolume) {
                    let (volume_id, path) = (id.handle.clone(), &staging.path);
                    let request =
                        NodeUnstageVolumeRequest { volume_id, staging_target_path: wire(path) };
                    unless_gone(driver.call(UNSTAGE, &request, &[], TIME_LIMIT).await, path)
                        .await?;
                }
            }
            blocking(move || staging.remove()).await.map_err(|error| error.left_by(&id.driver))
        };
        node.operations.timed(name, (&id.driver, false), work).await?;
        entry.remove();
    }
    (state.size, state.expands_offline) = (None, false);
    Ok(())
}

/// A volume that the driver does not know, and that is not mounted, has nothing to undo.
async fn unless_gone(result: Result<(), Error>, path: &Path) -> Result<(), Error> {
    match result {
        Err(error) if error.code() == Some(Code::NotFound) && !is_mounted(path).await? => Ok(()),
        result => result,
    }
}
