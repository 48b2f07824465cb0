//! Stages a volume and publishes it for one pod, in the volume's turn.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::{PodExt, items, text};
use podwright_plugins::csi::{
    MountVolume, NodePublishVolumeRequest, NodeStageVolumeRequest, PUBLISH, Rpc, STAGE,
    VolumeCapability,
};

use super::{
    api::DriverSpec,
    block,
    credentials::{Secrets, Tokens},
    drivers::{Driver, TIME_LIMIT},
    layout::{Record, Staging, Target},
    node::{Node, blocking, is_mounted, wire},
    source::Source,
    table::{Effect, State},
    unmounting,
};
use crate::{
    disk::{At, make_dirs},
    error::{Error, Step},
    live::Mounted,
    pod::{fs_group, needs_fs_group},
    tree,
};

const TOKENS_KEY: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// All that the calls need, so that none of them waits for the API server while it has the turn.
pub(super) struct Mount<'a> {
    pub(super) node: &'a Node,
    pub(super) pod: Arc<Pod>,
    pub(super) target: &'a Target,
    pub(super) source: &'a Source,
    pub(super) spec: &'a DriverSpec,
    pub(super) driver: Arc<Driver>,
    pub(super) publish_context: BTreeMap<String, String>,
    pub(super) stage_secrets: Secrets,
    pub(super) publish_secrets: Secrets,
    pub(super) tokens: Option<(String, &'a Tokens)>,
    pub(super) selinux_label: Option<String>,
}

/// The kubelet's names for the two steps.
pub(super) fn steps(is_block: bool) -> [Step; 2] {
    match is_block {
        true => [("MapVolume", "SetUpDevice"), ("MapVolume", "MapPodDevice")],
        false => [("MountVolume", "MountDevice"), ("MountVolume", "SetUp")],
    }
}

impl Mount<'_> {
    pub(super) async fn run(&self, state: &mut State) -> Result<Mounted, Error> {
        let ([staging, publishing], name) = (steps(self.source.is_block), &self.source.name);
        self.stage(state).await.map_err(|error| error.in_step(staging, name))?;
        let publish = async {
            let was_mounted = is_mounted(&self.target.path()).await?;
            self.publish(state).await?;
            self.finish(was_mounted).await
        };
        publish.await.map_err(|error| error.in_step(publishing, name))
    }

    /// For a volume that is in use, whose driver wants to be called again.
    pub(super) async fn republish(&self, state: &mut State) -> Result<(), Error> {
        let [_, publishing] = steps(self.source.is_block);
        self.publish(state).await.map_err(|error| error.in_step(publishing, &self.source.name))
    }

    fn staging(&self) -> Option<Staging> {
        let staging = || self.target.staging(&self.node.plugin_dir, &self.source.id());
        (!self.source.is_ephemeral).then(staging)
    }

    fn capability(&self) -> Option<VolumeCapability> {
        let group = fs_group(&self.pod).filter(|_| self.driver.has(Rpc::VolumeMountGroup));
        let mount = MountVolume {
            mount_flags: self.selinux_label.iter().map(|it| format!("context=\"{it}\"")).collect(),
            volume_mount_group: group.map(|it| it.to_string()).unwrap_or_default(),
            ..MountVolume::default()
        };
        Some(self.source.capability(&self.driver, mount))
    }

    /// The pod's record comes before any call, so that the next agent does not take the staged
    /// volume for one that nobody wants.
    async fn record(&self, state: &mut State) -> Result<(), Error> {
        let Self { node, source, .. } = self;
        let (target, staging, id) = (self.target.clone(), self.staging(), source.id());
        let of_node = Record { id, selinux_label: self.selinux_label.clone(), ..Record::default() };
        let whole = Record {
            attachment: Some(of_node.id.attachment_name(&node.name)),
            node: Some(node.name.clone()),
            name: Some(source.name.clone()),
            lifecycle: (!source.is_block).then(|| source.lifecycle().into()),
            ..of_node.clone()
        };
        state.publications.entry(target.clone()).or_default();
        if let Some(staging) = &staging {
            let staged = state.stagings.entry(staging.clone()).or_default();
            staged.selinux_label.clone_from(&self.selinux_label);
        }
        let plugin_dir = node.plugin_dir.clone();
        blocking(move || {
            match &staging {
                Some(staging) if target.is_block => {
                    whole.write(&staging.record_dir)?;
                    block::link(&target, &plugin_dir)?;
                }
                _ => {
                    whole.write(&target.entry())?;
                    staging.iter().try_for_each(|it| of_node.write(&it.record_dir))?;
                }
            }
            // It may be a dead mount, which only the driver can mend.
            let unmounted =
                staging.filter(|it| crate::mount::is_mounted(&it.path).is_ok_and(|it| !it));
            unmounted.iter().try_for_each(|it| make_dirs(&it.path, 0o750))
        })
        .await
    }

    async fn stage(&self, state: &mut State) -> Result<(), Error> {
        let (id, staging) = (self.source.id(), self.staging());
        let staged = staging.as_ref().and_then(|it| state.stagings.get(it));
        if staged
            .is_some_and(|it| it.effect != Effect::None && it.selinux_label != self.selinux_label)
        {
            if state.publications.values().any(|effect| *effect != Effect::None) {
                return Err(Error::invalid("it is mounted with a different SELinux context"));
            }
            unmounting::unstage(self.node, &id, state).await?;
        }
        self.record(state).await?;
        let staging = staging.filter(|_| self.driver.has(Rpc::StageUnstageVolume));
        let Some((staged, staging)) =
            staging.and_then(|it| Some((state.stagings.get_mut(&it)?, it)))
        else {
            return Ok(());
        };
        if staged.effect == Effect::Done {
            return Ok(());
        }
        let request = NodeStageVolumeRequest {
            volume_id: id.handle,
            publish_context: self.publish_context.clone(),
            staging_target_path: wire(&staging.path),
            volume_capability: self.capability(),
            secrets: self.stage_secrets.clone(),
            volume_context: self.source.csi.volume_attributes.clone().unwrap_or_default(),
        };
        let secrets = Vec::from_iter(self.stage_secrets.values());
        let result = self.driver.call(STAGE, &request, &secrets, TIME_LIMIT).await;
        staged.effect = effect_of(&result, staged.effect, &staging.path).await;
        result
    }

    async fn publish(&self, state: &mut State) -> Result<(), Error> {
        let Self { node, pod, source, spec, driver, .. } = self;
        let path = self.target.publish_path(&node.plugin_dir);
        let staging =
            self.staging().filter(|_| source.is_block || driver.has(Rpc::StageUnstageVolume));
        let mut request = NodePublishVolumeRequest {
            volume_id: source.csi.volume_handle.clone(),
            publish_context: self.publish_context.clone(),
            staging_target_path: staging.map(|it| wire(&it.path)).unwrap_or_default(),
            target_path: wire(&path),
            volume_capability: self.capability(),
            readonly: source.read_only,
            secrets: self.publish_secrets.clone(),
            volume_context: source.csi.volume_attributes.clone().unwrap_or_default(),
        };
        if spec.pod_info_on_mount {
            let info = [
                ("pod.name", pod.name()),
                ("pod.namespace", pod.namespace()),
                ("pod.uid", pod.uid()),
                ("serviceAccount.name", text(&pod.spec().service_account_name)),
                ("ephemeral", if source.is_ephemeral { "true" } else { "false" }),
            ];
            let info = info.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value.into()));
            request.volume_context.extend(info);
        }
        let mut secrets = Vec::from_iter(self.publish_secrets.values());
        if let Some((encoded, tokens)) = &self.tokens {
            let place = match spec.service_account_token_in_secrets {
                true => &mut request.secrets,
                false => &mut request.volume_context,
            };
            place.insert(TOKENS_KEY.into(), encoded.clone());
            secrets.extend(tokens.values());
        }
        let effect = state.publications.entry(self.target.clone()).or_default();
        let result = driver.call(PUBLISH, &request, &secrets, TIME_LIMIT).await;
        *effect = effect_of(&result, *effect, &path).await;
        result
    }

    async fn finish(&self, was_mounted: bool) -> Result<Mounted, Error> {
        let (pod, target, plugin_dir) =
            (self.pod.clone(), self.target.clone(), self.node.plugin_dir.clone());
        // Its files are those of a program that runs, which a change of their modes could break.
        let is_in_use = was_mounted && has_run(&pod);
        let group = fs_group(&pod).filter(|_| {
            self.source.takes_fs_group(&self.spec.fs_group_policy)
                && !self.driver.has(Rpc::VolumeMountGroup)
                && !is_in_use
        });
        let may_relabel = self.selinux_label.is_none() && !self.source.read_only;
        let selinux = self.node.selinux;
        blocking(move || {
            if target.is_block {
                return block::map(&target, &plugin_dir)
                    .map(|()| Mounted { selinux_relabel: false });
            }
            // Without this, the runtime would make the folder, and the pod's data be lost with it.
            let path = target.path();
            let root = fs::metadata(&path).at("stat", &path)?;
            if let Some(group) = group.filter(|group| needs_fs_group(&pod, &root, *group)) {
                tree::share_with_group(&path, group)?;
            }
            Ok(Mounted { selinux_relabel: may_relabel && selinux.can_relabel(&path) })
        })
        .await
    }
}

fn has_run(pod: &Pod) -> bool {
    let lists =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flat_map(items).any(|status| status.container_id.is_some())
}

/// A call that the driver has turned down has done nothing, unless the mount says otherwise.
async fn effect_of(result: &Result<(), Error>, before: Effect, path: &Path) -> Effect {
    match result {
        Ok(()) => Effect::Done,
        Err(error)
            if before == Effect::None
                && error.is_final()
                && is_mounted(path).await.is_ok_and(|is_mounted| !is_mounted) =>
        {
            Effect::None
        }
        Err(_) => Effect::Possible,
    }
}
