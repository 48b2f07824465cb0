//! The rows that need a device plugin.

use std::{
    fs,
    pin::pin,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures_util::{Stream, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, WatchEvent, WatchParams};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{Lab, PATIENCE, manifests, pace::Pace};
use crate::{
    process::{Owned, lab_plugin},
    results::{Measure, Recorder},
};

const RESOURCE: &str = "lab.test/bench";
/// The kubelet looks at its devices this often. Faults come at every point of that cycle.
const STATUS_PERIOD: Duration = Duration::from_secs(10);
/// A fault seldom comes right after a write of the Node, which holds the next write back.
const REST: Duration = Duration::from_millis(1200);

pub(super) async fn measure(lab: &Lab<'_>, out: &mut Recorder<'_>) -> Result<()> {
    out.announce("a device plugin");
    let plugin = Plugin::start()?;
    let nodes = Api::<Node>::all(lab.api.client());
    // With bookmarks, the server would send the first state in a way that needs a newer etcd.
    let params = WatchParams::default().disable_bookmarks();
    let mut changes = pin!(nodes.watch(&params, "0").await?);
    let mut healthy = Plugin::DEVICES;
    shown(&mut changes, healthy).await?;

    let mut pace = Pace::new(lab.scale);
    while pace.wants_more() {
        let pod = lab.names(1);
        pace.record(out, Measure::DeviceCreate, lab.start_pods(&pod, device_pod).await?).await;
        lab.delete_pods(&pod).await?;
    }

    let (samples, mut slowest) = (lab.scale.least_samples.min(healthy), Duration::ZERO);
    for sample in 0..samples {
        let phase = (sample as f64 * std::f64::consts::SQRT_2).fract();
        let cycle = if slowest > REST { STATUS_PERIOD } else { Duration::ZERO };
        sleep(REST + cycle.mul_f64(phase)).await;
        healthy -= 1;
        let mut changes = pin!(nodes.watch(&params, "0").await?);
        shown(&mut changes, healthy + 1).await?;
        let begun = plugin.set_healthy(healthy)?;
        shown(&mut changes, healthy).await?;
        out.add(Measure::DeviceHealth, 1, begun.elapsed().as_secs_f64());
        slowest = slowest.max(begun.elapsed());
    }
    Ok(())
}

fn device_pod(name: &str) -> Value {
    let mut pod = manifests::plain_pod(name);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {RESOURCE: "1"}});
    pod
}

/// Waits until the Node has so many allocatable devices.
async fn shown(
    changes: &mut (impl Stream<Item = kube::Result<WatchEvent<Node>>> + Unpin),
    count: usize,
) -> Result<()> {
    let late = || format!("the Node did not show {count} devices");
    while let Some(change) = timeout(PATIENCE, changes.try_next()).await.with_context(late)?? {
        let node = match change {
            WatchEvent::Added(node) | WatchEvent::Modified(node) => node,
            WatchEvent::Error(status) => bail!("the watch on the Node failed: {}", status.message),
            _ => continue,
        };
        let listed = node.status.and_then(|status| status.allocatable?.remove(RESOURCE));
        if listed.is_some_and(|it| it.0 == count.to_string()) {
            return Ok(());
        }
    }
    bail!("the watch on the Node ended")
}

/// The lab's device plugin.
struct Plugin {
    child: Owned,
    folder: TempDir,
}

impl Plugin {
    const DEVICES: usize = 64;

    fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Self::list(&folder, Self::DEVICES)?;
        let program = lab_plugin("lab-device-plugin")?;
        let child = Command::new(&program).arg(RESOURCE).arg(folder.path()).spawn();
        Ok(Self { child: Owned(child.with_context(|| format!("cannot run {program:?}"))?), folder })
    }

    fn list(folder: &TempDir, healthy: usize) -> Result<()> {
        let line = |id| format!("{id} {}\n", if id < healthy { "Healthy" } else { "Unhealthy" });
        Ok(fs::write(
            folder.path().join("devices"),
            String::from_iter((0..Self::DEVICES).map(line)),
        )?)
    }

    /// Returns when the plugin was told.
    fn set_healthy(&self, healthy: usize) -> Result<Instant> {
        Self::list(&self.folder, healthy)?;
        let told = Instant::now();
        kill(self.child.process().id(), Signal::SIGHUP)?;
        Ok(told)
    }
}
