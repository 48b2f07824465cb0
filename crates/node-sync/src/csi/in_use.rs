//! Keeps the Node's `volumesInUse` true, which keeps a volume from being detached.

use std::collections::BTreeSet;

use futures_util::future::OptionFuture;
use k8s_openapi::api::core::v1::Node;
use pod_manager::{
    Subscription,
    csi::{Csi, VolumesInUse},
    takeover::MountedVolumes,
};
use podwright_core::pod::{items, text};
use serde_json::json;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    Config,
    api::{Api, ApiError, version_in},
    node::{changed, current},
    path,
    retry::{FailureLog, Retries},
};

type Names = BTreeSet<String>;

/// Runs for ever. It does not wait for the Node's other writes, since a pod's start and a failover
/// both wait for this.
pub(crate) async fn publish(api: &Api, config: &Config, mut node: Subscription<Node>) {
    let own = config.csi.as_ref().map(Csi::volumes_in_use);
    let mut writer = Writer { api, own, written: None, is_unsure: false, ours: Names::new() };
    let (log, mut retries) = (FailureLog::new("list the volumes in use"), Retries::default());
    loop {
        let outcome = match current(&mut node) {
            Some(stored) => writer.update(&stored).await,
            None => {
                changed(&mut node).await;
                continue;
            }
        };
        let Some(awaits_unmount) = retries.settle(&log, outcome).await else { continue };
        tokio::select! {
            () = changed(&mut node) => {}
            Some(()) = OptionFuture::from(writer.own.as_mut().map(VolumesInUse::changed)) => {}
            () = sleep(config.check_period), if awaits_unmount => {}
        }
    }
}

struct Writer<'a> {
    api: &'a Api,
    own: Option<VolumesInUse>,
    /// The last write and the version that it made, until the watch has caught up.
    written: Option<(Names, u64)>,
    /// A write has failed, and may have taken effect all the same.
    is_unsure: bool,
    /// What is listed because the manager had it, and so goes as soon as that is done with it.
    ours: Names,
}

impl Writer<'_> {
    /// Returns whether the Node lists a volume that someone else has yet to unmount.
    async fn update(&mut self, node: &Node) -> Result<bool, ApiError> {
        let version = text(&node.metadata.resource_version).parse().unwrap_or(u64::MAX);
        self.written.take_if(|(_, written)| version >= *written);
        let status = node.status.as_ref();
        let listed = match &self.written {
            Some((names, _)) => names.clone(),
            None => status.iter().flat_map(|it| items(&it.volumes_in_use)).cloned().collect(),
        };
        let is_attached = |name: &str| {
            let mut attached = status.iter().flat_map(|it| items(&it.volumes_attached));
            listed.contains(name) || attached.any(|it| it.name == name)
        };
        let own = self.own.as_mut().map_or(Some(Names::new()), |own| own.wanted(is_attached));
        let Some(mut wanted) = own else { return Ok(false) };
        self.ours.retain(|name| self.is_unsure || listed.contains(name));
        self.ours.extend(wanted.iter().cloned());
        let foreign = still_mounted(&listed - &self.ours).await;
        wanted.extend(foreign.iter().cloned());

        if wanted != listed || self.is_unsure {
            let path = path::object::<Node>(None, text(&node.metadata.name)) + "/status";
            let patch =
                json!({"metadata": {"uid": node.metadata.uid}, "status": {"volumesInUse": wanted}});
            self.is_unsure = true;
            let reply = self.api.patch(&path, &patch).await?;
            self.written = version_in(&reply).map(|version| (wanted.clone(), version));
            self.is_unsure = false;
        }
        self.own.iter().for_each(|own| own.listed(wanted.clone()));
        Ok(!foreign.is_empty())
    }
}

/// Those that a kubelet has left mounted, or may have.
async fn still_mounted(mut names: Names) -> Names {
    if !names.is_empty()
        && let Ok(mounts) = spawn_blocking(MountedVolumes::read).await
    {
        names.retain(|name| mounts.may_include(name));
    }
    names
}
