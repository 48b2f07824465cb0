//! Reads what containers and images use.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use podwright_core::usage::{FsUsage, Memory};
use podwright_runtime::{ContainerUsage, ImageStore};

use crate::{
    client::{CallError, Client, ImageClient},
    cri::{self, Empty},
    labels,
};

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
    let time = Timestamp::from_nanosecond(cpu.timestamp.into()).ok().filter(|_| cpu.timestamp > 0);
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
        time: time.unwrap_or_else(Timestamp::now),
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
