//! How soon a running container has a new memory limit, and how soon its status says so.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{task::spawn_blocking, time::sleep};

use super::{Lab, PATIENCE, api, manifests, pace::Pace};
use crate::results::{Measure, Recorder};

const FIRST_MIB: u64 = 64;

fn resources(mib: u64) -> Value {
    json!({"requests": {"memory": "16Mi"}, "limits": {"memory": format!("{mib}Mi")}})
}

fn sized_pod(name: &str) -> Value {
    let mut pod = manifests::plain_pod(name);
    pod["spec"]["containers"][0]["resources"] = resources(FIRST_MIB);
    pod
}

pub(super) async fn measure(lab: &Lab<'_>, out: &mut Recorder<'_>) -> Result<()> {
    out.announce("resizing a pod");
    let names = lab.names(1);
    lab.start_pods(&names, sized_pod).await?;
    // The kubelet syncs a pod again just after it starts, which would hold up the first resize.
    sleep(lab.scale.settle).await;
    let outcome = resize(lab, &names[0], out).await;
    out.check("a resize", outcome);
    lab.delete_pods(&names).await.map(drop)
}

async fn resize(lab: &Lab<'_>, name: &str, out: &mut Recorder<'_>) -> Result<()> {
    let cgroup = format!("/proc/{}/root/sys/fs/cgroup", lab.pods.process(name)?.id());
    let files = ["memory.max", "memory/memory.limit_in_bytes"].map(|it| format!("{cgroup}/{it}"));
    let file = files.into_iter().find(|it| fs::metadata(it).is_ok()).context("no cgroup")?;
    let (mut pace, mut mib) = (Pace::new(lab.scale), FIRST_MIB);
    while pace.wants_more() {
        mib += 1;
        let patch =
            json!({"spec": {"containers": [{"name": "main", "resources": resources(mib)}]}});
        let (file, begun) = (file.clone(), Instant::now());
        let limited = spawn_blocking(move || until_limited(&file, mib << 20, begun));
        lab.api.patch(&format!("{}/resize", api::path("pods", name)), &patch).await?;
        out.add(Measure::ResizeCgroup, 1, limited.await??.as_secs_f64());

        let wanted = resources(mib);
        let shown = lab.pods.wait(name, "shown as resized", PATIENCE, |pod| {
            pod.resources.as_ref().filter(|(shown, _)| *shown == wanted).map(|(_, at)| *at)
        });
        pace.record(out, Measure::ResizeStatus, (shown.await? - begun).as_secs_f64()).await;
    }
    Ok(())
}

fn until_limited(file: &str, bytes: u64, begun: Instant) -> Result<Duration> {
    while fs::read_to_string(file)?.trim() != bytes.to_string() {
        ensure!(begun.elapsed() < PATIENCE, "the limit did not reach the cgroup");
        thread::sleep(Duration::from_micros(200));
    }
    Ok(begun.elapsed())
}
