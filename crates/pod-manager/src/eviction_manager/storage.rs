//! Holds a pod to its own limits of disk space. Only a pod that has such a limit is measured.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    pod::PodExt,
    resources::{limits, listed, peak},
};

use super::victim::bytes;
use crate::{
    context::PodContext,
    plan::Disruption,
    usage::{Meter, PodUsage, Scope},
};

const RESOURCE: &str = "ephemeral-storage";
const PERIOD: Duration = Duration::from_secs(10);

const EMPTY_DIR: &str = "emptydirfs.limit";
const POD: &str = "ephemeralpodfs.limit";
const CONTAINER: &str = "ephemeralcontainerfs.limit";
/// What `kubelet_evictions` calls the limits.
pub(super) const SIGNALS: [&str; 3] = [EMPTY_DIR, POD, CONTAINER];

pub(crate) fn has_storage_limits(pod: &Pod) -> bool {
    podwright_volumes::has_size_limits(pod) || pod_limit(pod).is_some()
}

/// Waits until the pod has outgrown a limit.
pub(crate) async fn outgrown(context: &PodContext) -> Disruption {
    let (signal, message) = loop {
        tokio::time::sleep(PERIOD).await;
        if let Some(excess) = measure(context).await {
            break excess;
        }
    };
    if context.is_critical() {
        let pod = context.pod().describe();
        tracing::warn!(?pod, "a critical pod is not evicted: {}", message.escape_debug());
        std::future::pending::<()>().await;
    }
    context.warn(None, Disruption::EVICTED, message.clone()).await;
    context.node.config.metrics.evictions.add(&[signal], 1.0);
    Disruption::over_limit(message)
}

/// The limit that the pod is over, and a message that says so.
async fn measure(context: &PodContext) -> Option<(&'static str, String)> {
    let (pod, node) = (context.pod(), &context.node);
    if podwright_volumes::has_size_limits(&pod)
        && let Some(message) =
            podwright_volumes::over_limit(&pod, node.config.pod_dir(pod.uid())).await
    {
        return Some((EMPTY_DIR, message));
    }
    let limit = pod_limit(&pod)?;
    let meter = Meter::new(node.config.clone(), node.runtime.clone());
    let usage = meter.measure(vec![context.snapshot()], Scope::All).await.ok()?.pop()?;
    if i128::from(usage.ephemeral_storage().bytes) > limit {
        let message = format!(
            "Pod ephemeral local storage usage exceeds the total limit of containers {}. ",
            pod_limit_as_written(&pod, limit)
        );
        return Some((POD, message));
    }
    Some((CONTAINER, container_over_limit(&pod, &usage)?))
}

fn container_over_limit(pod: &Pod, usage: &PodUsage) -> Option<String> {
    usage.containers.iter().find_map(|run| {
        let (name, used) = (&run.name, run.ephemeral_storage());
        let container = pod.all_containers().find(|it| it.name == *name)?;
        let limit = &limits(container)?.get(RESOURCE)?.0;
        (1..i128::from(used.bytes)).contains(&container_limit(container)).then(|| {
            format!("Container {name} exceeded its local ephemeral storage limit {limit:?}. ")
        })
    })
}

fn container_limit(container: &Container) -> i128 {
    listed(limits(container), RESOURCE)
}

/// Unlike for memory, a container without a limit adds nothing.
fn pod_limit(pod: &Pod) -> Option<i128> {
    let of_containers = Some(peak(pod, &container_limit)).filter(|bytes| *bytes > 0)?;
    Some(of_containers + listed(pod.spec().overhead.as_ref(), RESOURCE))
}

fn pod_limit_as_written(pod: &Pod, limit: i128) -> String {
    let only = pod.all_containers().find(|it| container_limit(it) == limit);
    only.and_then(|it| limits(it)?.get(RESOURCE)).map_or_else(|| bytes(limit), |it| it.0.clone())
}
