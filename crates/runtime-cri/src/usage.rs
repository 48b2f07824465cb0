//! Reads what containers and images use.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use podwright_core::usage::{FsUsage, Memory};
use podwright_host::cgroup::Cgroup;
use podwright_runtime::{ContainerUsage, ImageStore};
use runtime_linux::{CgroupDriver, Config};
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};

use crate::{
    client::{CallError, Client, ImageClient},
    cri::{self, ContainerState, Empty},
    labels, observe,
};

/// As often as the kubelet walks a layer of CRI-O's.
const LAYER_PERIOD: Duration = Duration::from_secs(60);

/// The sizes of writable layers, by container. CRI-O walks each whenever it is asked for stats.
#[derive(Default)]
pub(crate) struct Layers(Mutex<HashMap<String, (Instant, Option<FsUsage>)>>);

impl Layers {
    /// Reads CPU and memory from whichever of a container's `cgroups` exists, and asks the runtime
    /// only if none does or the layer is due. `cgroups` takes the pod's UID and the container's ID.
    pub(crate) async fn with_counters(
        &self,
        client: &Client,
        uid: Option<&str>,
        cgroups: impl Fn(&str, &str) -> Vec<Cgroup>,
    ) -> Result<Vec<ContainerUsage>, CallError> {
        let (sandboxes, containers) = observe::list(client, uid).await?;
        let place = |container: cri::Container| {
            let sandbox = sandboxes.iter().find(|it| it.id == container.pod_sandbox_id)?;
            let is_running = container.state() == ContainerState::ContainerRunning;
            let uid = sandbox.labels.get(labels::POD_UID).filter(|_| is_running)?;
            Some((cgroups(uid, &container.id), container.id))
        };
        let places = Vec::from_iter(containers.into_iter().filter_map(place));
        let read = spawn_blocking(|| Vec::from_iter(places.into_iter().map(counters)));
        let mut usages = read.await.unwrap_or_default();

        let mut layers = self.0.lock().await;
        layers.retain(|_, (walked, _)| walked.elapsed() < LAYER_PERIOD);
        for usage in &mut usages {
            if let Some((_, layer)) = layers.get(&usage.id).filter(|_| usage.memory.is_some()) {
                usage.layer = *layer;
                continue;
            }
            match client.container_stats(cri::Id { id: usage.id.clone() }).await {
                Ok(cri::ContainerStatsResponse { stats: Some(stats) }) => {
                    let told = container(stats);
                    layers.insert(usage.id.clone(), (Instant::now(), told.layer));
                    match usage.memory {
                        Some(_) => usage.layer = told.layer,
                        None => *usage = told,
                    }
                }
                Err(error) if error.is_outage() => return Err(error),
                // It has ended since it was listed.
                _ => {}
            }
        }
        Ok(usages)
    }
}

/// Where CRI-O may have put a container: in its pod's cgroup, in any of the classes.
pub(crate) fn cri_o_paths(
    config: &Config,
    driver: CgroupDriver,
    uid: &str,
    id: &str,
) -> [String; 3] {
    let suffix = if driver == CgroupDriver::Systemd { ".scope" } else { "" };
    config.pod_cgroups(driver, uid).map(|pod| format!("{pod}/crio-{id}{suffix}"))
}

fn counters((cgroups, id): (Vec<Cgroup>, String)) -> ContainerUsage {
    let found = cgroups.iter().find_map(|it| Some((it.cpu_time()?, it.memory()?)));
    let (cpu_time, memory) = found.unzip();
    ContainerUsage { id, time: Timestamp::now(), cpu_time, memory, layer: None }
}

pub(crate) async fn containers(
    client: &Client,
    uid: Option<&str>,
) -> Result<Vec<ContainerUsage>, CallError> {
    let label_selector =
        uid.map(|uid| (labels::POD_UID.to_owned(), uid.to_owned())).into_iter().collect();
    let filter = Some(cri::ContainerStatsFilter { label_selector });
    let reply = client.list_container_stats(cri::ListContainerStatsRequest { filter }).await?;
    Ok(reply.stats.into_iter().map(container).collect())
}

fn container(stats: cri::ContainerStats) -> ContainerUsage {
    let cpu = stats.cpu.unwrap_or_default();
    let memory = stats.memory.and_then(|found| {
        Some(Memory {
            working_set: found.working_set_bytes?.value,
            usage: value(found.usage_bytes),
            rss: value(found.rss_bytes),
            // Zero stands for no limit.
            available: Some(value(found.available_bytes)).filter(|bytes| *bytes > 0),
            page_faults: value(found.page_faults),
            major_page_faults: value(found.major_page_faults),
        })
    });
    ContainerUsage {
        id: stats.attributes.unwrap_or_default().id,
        time: observe::time(cpu.timestamp).unwrap_or_else(Timestamp::now),
        cpu_time: cpu.usage_core_nano_seconds.map(|it| Duration::from_nanos(it.value)),
        memory,
        layer: stats.writable_layer.as_ref().map(fs_usage),
    }
}

pub(crate) async fn image_store(images: &ImageClient) -> Result<Option<ImageStore>, CallError> {
    let reply = images.image_fs_info(Empty {}).await?;
    Ok(reply.image_filesystems.into_iter().find_map(|found| {
        let store = ImageStore { used: fs_usage(&found), path: found.fs_id?.mountpoint.into() };
        store.path.is_absolute().then_some(store)
    }))
}

fn fs_usage(usage: &cri::FilesystemUsage) -> FsUsage {
    FsUsage { bytes: value(usage.used_bytes), inodes: value(usage.inodes_used) }
}

fn value(wrapped: Option<cri::UInt64Value>) -> u64 {
    wrapped.unwrap_or_default().value
}
