//! CSI's node service, which holds its caller to the order that the specification sets.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    sync::Arc,
};

use podwright_grpc::{self as grpc, Replies, Status, unary};
use podwright_plugins::csi::{self, *};

use crate::{
    driver::{Call, Driver},
    faults::Moment,
    ledger::Arguments,
    sidecars::ATTACHMENT,
    storage::{bind, or_gone, unmount},
};

const INODES: i64 = 1000;

type Answer<T = ()> = Result<T, Status>;

pub(crate) async fn answer(driver: Arc<Driver>, call: grpc::Call) -> Answer<Replies> {
    let (node, options, call) = (Node(&driver), &driver.options, &call);
    match call.path() {
        path if path == csi::GET_INFO.path => unary(call, |()| node.info()).await,
        path if path == GET_CAPABILITIES.path => unary(call, |()| node.capabilities()).await,
        path if path == PUBLISH.path => unary(call, |it| node.publish(it)).await,
        path if path == UNPUBLISH.path => unary(call, |it| node.unpublish(it)).await,
        path if path == STAGE.path && options.stage => unary(call, |it| node.stage(it)).await,
        path if path == UNSTAGE.path && options.stage => unary(call, |it| node.unstage(it)).await,
        path if path == EXPAND.path && options.expand => unary(call, |it| node.expand(it)).await,
        path if path == GET_STATS.path && options.stats => unary(call, |it| node.stats(it)).await,
        path => {
            driver.ledger.violation("-", &format!("{path}, which the driver does not offer"));
            Err(call.unimplemented())
        }
    }
}

struct Node<'a>(&'a Driver);

impl Node<'_> {
    async fn info(&self) -> Answer<NodeGetInfoResponse> {
        self.answer_about_driver("NodeGetInfo").await?;
        let options = &self.0.options;
        let segments: BTreeMap<_, _> = options.topology.iter().cloned().collect();
        Ok(NodeGetInfoResponse {
            node_id: options.node_id.clone(),
            max_volumes_per_node: options.limit,
            accessible_topology: (!segments.is_empty()).then_some(Topology { segments }),
        })
    }

    async fn capabilities(&self) -> Answer<NodeGetCapabilitiesResponse> {
        self.answer_about_driver("NodeGetCapabilities").await?;
        let options = &self.0.options;
        let all = [
            (options.stage, Rpc::StageUnstageVolume),
            (options.stats, Rpc::GetVolumeStats),
            (options.stats, Rpc::VolumeCondition),
            (options.expand, Rpc::ExpandVolume),
            (options.multi_writer, Rpc::SingleNodeMultiWriter),
            (options.mount_group, Rpc::VolumeMountGroup),
        ];
        let capability = |(is_offered, rpc): (bool, Rpc)| {
            let rpc = Some(RpcCapability { r#type: rpc.into() });
            is_offered.then_some(NodeServiceCapability { rpc })
        };
        Ok(NodeGetCapabilitiesResponse {
            capabilities: all.into_iter().filter_map(capability).collect(),
        })
    }

    async fn answer_about_driver(&self, call: &str) -> Answer {
        let answer = self.0.faults.strike(call, Moment::BeforeEffect).await;
        let outcome = answer.as_ref().map_or_else(Status::message, |()| "ok");
        self.0.ledger.note(call, "", outcome, &Arguments::default());
        answer
    }

    async fn stage(&self, request: NodeStageVolumeRequest) -> Answer {
        let (volume, staging) = (&*request.volume_id, Path::new(&request.staging_target_path));
        let capability = request.volume_capability.clone().unwrap_or_default();
        let arguments = describe(&capability)
            .with("staging path", staging.display())
            .context("publish context", &request.publish_context)
            .context("volume context", &request.volume_context)
            .secrets(&request.secrets);
        let stage = || {
            let storage = &self.0.storage;
            self.require_attached(volume, &request.publish_context)?;
            self.require(volume, staging.is_dir(), "staged at a path that is no folder")?;
            let points = storage.mount_points(volume)?;
            if points.iter().any(|point| point == staging) {
                return Ok(());
            }
            self.require(volume, points.is_empty(), "staged at a second path")?;
            Ok(bind(&storage.data(volume)?, staging, &mount_flags(&capability))?)
        };
        self.0.perform(Call::exclusive("NodeStageVolume", volume, arguments), stage).await
    }

    async fn unstage(&self, request: NodeUnstageVolumeRequest) -> Answer {
        let (volume, staging) = (&*request.volume_id, Path::new(&request.staging_target_path));
        let arguments = Arguments::default().with("staging path", staging.display());
        let unstage = || {
            let points = self.0.storage.mount_points(volume)?;
            let is_unused = points.iter().all(|point| point == staging);
            self.require(volume, is_unused, "unstaged while published")?;
            Ok(points.iter().try_for_each(|point| unmount(point))?)
        };
        self.0.perform(Call::exclusive("NodeUnstageVolume", volume, arguments), unstage).await
    }

    async fn publish(&self, request: NodePublishVolumeRequest) -> Answer {
        let (volume, target) = (&*request.volume_id, Path::new(&request.target_path));
        let capability = request.volume_capability.clone().unwrap_or_default();
        let arguments = describe(&capability)
            .with("staging path", &request.staging_target_path)
            .with("target path", target.display())
            .with("read-only", request.readonly)
            .context("publish context", &request.publish_context)
            .context("volume context", &request.volume_context)
            .secrets(&request.secrets);
        let publish = || {
            let (storage, points) = (&self.0.storage, self.0.storage.mount_points(volume)?);
            let is_mounted_at = |path: &Path| points.iter().any(|point| point == path);
            // An inline volume is neither attached nor staged.
            if !volume.starts_with("csi-") || volume.len() != "csi-".len() + 64 {
                self.require_attached(volume, &request.publish_context)?;
                let is_staged = is_mounted_at(Path::new(&request.staging_target_path));
                self.require(volume, is_staged || !self.0.options.stage, "published unstaged")?;
            }
            let has_parent = target.parent().is_some_and(Path::is_dir);
            self.require(volume, has_parent, "published in a folder that does not exist")?;
            if is_mounted_at(target) {
                return Ok(());
            }
            let Some(mount) = &capability.mount else {
                File::create(target)?;
                return Ok(bind(&storage.device(volume)?, target, &[])?);
            };
            if let Ok(group) = mount.volume_mount_group.parse() {
                storage.grant(volume, group)?;
            }
            let mut flags = mount_flags(&capability);
            flags.extend(request.readonly.then_some("ro"));
            fs::create_dir_all(target)?;
            Ok(bind(&storage.data(volume)?, target, &flags)?)
        };
        self.0.perform(Call::exclusive("NodePublishVolume", volume, arguments), publish).await
    }

    async fn unpublish(&self, request: NodeUnpublishVolumeRequest) -> Answer {
        let (volume, target) = (&*request.volume_id, Path::new(&request.target_path));
        let arguments = Arguments::default().with("target path", target.display());
        let unpublish = || {
            if self.0.storage.mount_points(volume)?.iter().any(|point| point == target) {
                unmount(target)?;
            }
            let removal =
                if target.is_dir() { fs::remove_dir(target) } else { fs::remove_file(target) };
            Ok(or_gone(removal)?)
        };
        self.0.perform(Call::exclusive("NodeUnpublishVolume", volume, arguments), unpublish).await
    }

    async fn expand(&self, request: NodeExpandVolumeRequest) -> Answer<NodeExpandVolumeResponse> {
        let (volume, range) = (&*request.volume_id, request.capacity_range.unwrap_or_default());
        let arguments = describe(&request.volume_capability.clone().unwrap_or_default())
            .with("staging path", &request.staging_target_path)
            .with("volume path", &request.volume_path)
            .with("required bytes", range.required_bytes)
            .with("limit bytes", range.limit_bytes)
            .secrets(&request.secrets);
        let expand = || {
            let is_mounted = self.is_mounted_at(volume, &request.volume_path)?;
            self.require(volume, is_mounted, "expanded at a path where it is not")?;
            self.0.storage.resize(volume, range.required_bytes)?;
            Ok(NodeExpandVolumeResponse { capacity_bytes: range.required_bytes })
        };
        self.0.perform(Call::exclusive("NodeExpandVolume", volume, arguments), expand).await
    }

    async fn stats(
        &self,
        request: NodeGetVolumeStatsRequest,
    ) -> Answer<NodeGetVolumeStatsResponse> {
        let (volume, storage) = (&*request.volume_id, &self.0.storage);
        let arguments = Arguments::default().with("volume path", &request.volume_path);
        let measure = || {
            if !self.is_mounted_at(volume, &request.volume_path)? {
                return Err(Status::not_found("the volume is not at that path"));
            }
            let ((files, bytes), ailment) = (storage.usage(volume)?, storage.ailment());
            let usage = |unit: Unit, used, total| VolumeUsage {
                unit: unit.into(),
                used,
                total,
                available: total - used,
            };
            Ok(NodeGetVolumeStatsResponse {
                usage: vec![
                    usage(Unit::Bytes, bytes, storage.size(volume)),
                    usage(Unit::Inodes, files, INODES),
                ],
                volume_condition: Some(VolumeCondition {
                    abnormal: ailment.is_some(),
                    message: ailment.unwrap_or("all is well".into()),
                }),
            })
        };
        self.0.perform(Call::concurrent("NodeGetVolumeStats", volume, arguments), measure).await
    }

    fn is_mounted_at(&self, volume: &str, path: &str) -> Answer<bool> {
        Ok(self.0.storage.mount_points(volume)?.iter().any(|point| point == Path::new(path)))
    }

    fn require_attached(&self, volume: &str, context: &BTreeMap<String, String>) -> Answer {
        if !self.0.options.attach {
            return Ok(());
        }
        let attachment = self.0.storage.attachment(volume);
        self.require(volume, attachment.is_some(), "used while not attached")?;
        let is_current = context.get(ATTACHMENT) == attachment.as_ref();
        self.require(volume, is_current, "used without its attachment's publish context")
    }

    fn require(&self, volume: &str, holds: bool, otherwise: &str) -> Answer {
        if holds { Ok(()) } else { Err(self.0.violation(volume, otherwise)) }
    }
}

fn mount_flags(capability: &VolumeCapability) -> Vec<&str> {
    capability.mount.iter().flat_map(|mount| &mount.mount_flags).map(String::as_str).collect()
}

fn describe(capability: &VolumeCapability) -> Arguments {
    let mode = capability.access_mode.unwrap_or_default().mode().as_str_name();
    let access = match (&capability.block, &capability.mount) {
        (Some(_), None) => "block",
        (None, Some(_)) => "mount",
        _ => "undecided",
    };
    let mount = capability.mount.clone().unwrap_or_default();
    Arguments::default()
        .with("access", format!("{access}, {}", mode.trim_start_matches("MODE_")))
        .with("file system", mount.fs_type)
        .with("mount flags", mount.mount_flags.join(","))
        .with("mount group", mount.volume_mount_group)
}
