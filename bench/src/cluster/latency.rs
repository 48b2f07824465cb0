//! How soon an agent reacts to one thing, on a node with little else to do.

use std::{
    fs, slice, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Floor, Lab, PATIENCE, api, manifests, pace::Pace};
use crate::{
    options::Row,
    results::{Measure, Recorder},
};

pub(super) async fn measure(
    lab: &Lab<'_>,
    floor: Option<&Floor<'_>>,
    out: &mut Recorder<'_>,
) -> Result<()> {
    let wants = |row| lab.wants(row);
    // The kubelet takes over a minute for an edit, and the next rows run meanwhile.
    let configured = lab.names(if wants(Row::ConfigMap) { lab.scale.least_samples } else { 0 });
    let mut edits = Vec::new();
    if !configured.is_empty() {
        out.announce("editing ConfigMaps");
        edits = edit_config_maps(lab, &configured).await?;
    }
    if wants(Row::Latency) {
        out.announce("one pod at a time");
        create_and_delete(lab, floor, out).await?;
    }
    if wants(Row::Kill) {
        out.announce("killing containers");
        let names = lab.names(lab.scale.least_samples);
        lab.start_pods(&names, manifests::plain_pod).await?;
        let outcome = kill_containers(lab, floor, &names, out).await;
        out.check("a killed container", outcome);
        lab.delete_pods(&names).await?;
    }
    if wants(Row::Resize) {
        super::resize::measure(lab, out).await?;
    }
    for mut edit in edits {
        let taken =
            *edit.wait_for(Option::is_some).await.context("an edit never reached its pod")?;
        out.add(Measure::ConfigMap, 1, taken.unwrap_or_default().as_secs_f64());
    }
    lab.delete_pods(&configured).await.map(drop)
}

async fn create_and_delete(
    lab: &Lab<'_>,
    floor: Option<&Floor<'_>>,
    out: &mut Recorder<'_>,
) -> Result<()> {
    let mut pace = Pace::new(lab.scale);
    while pace.wants_more() {
        if let Some(floor) = floor {
            floor.one_pod(&mut pace, &mut out.floor()).await?;
        }
        let pod = lab.names(1);
        pace.record(out, Measure::Create, lab.start_pods(&pod, manifests::plain_pod).await?).await;
        pace.record(out, Measure::Delete, lab.delete_pods(&pod).await?).await;
    }
    Ok(())
}

/// Each pod is killed once, so none is in back-off.
async fn kill_containers(
    lab: &Lab<'_>,
    floor: Option<&Floor<'_>>,
    names: &[String],
    out: &mut Recorder<'_>,
) -> Result<()> {
    let mut pace = Pace::new(lab.scale);
    lab.quiet().await?;
    for name in names {
        if let Some(floor) = floor {
            floor.kill(&mut pace, &mut out.floor()).await?;
            lab.quiet().await?;
        }
        let (process, begun) = (lab.pods.process(name)?, Instant::now());
        kill(process.id(), Signal::SIGKILL)?;
        let patience = Duration::from_secs(30);
        let noticed =
            lab.pods.wait(name, "shown as not Ready", patience, |pod| pod.unready_at).await?;
        lab.pods.last(slice::from_ref(name), begun, "Ready again", |pod| pod.ready_at).await?;
        pace.record(out, Measure::Kill, (noticed - begun).as_secs_f64()).await;
    }
    Ok(())
}

/// How long an edit took, once it has arrived.
type Edit = watch::Receiver<Option<Duration>>;

async fn edit_config_maps(lab: &Lab<'_>, names: &[String]) -> Result<Vec<Edit>> {
    for name in names {
        lab.api.create("configmaps", &manifests::config_map(name)).await?;
    }
    lab.start_pods(names, manifests::configured_pod).await?;
    // The kubelet syncs a pod again just after it starts, which would carry the edit along.
    sleep(lab.scale.settle).await;

    let mut edits = Vec::new();
    for name in names {
        let file = format!("/proc/{}/root/config/value", lab.pods.process(name)?.id());
        ensure!(fs::read(&file).context("the pod has no ConfigMap")? == b"first", "wrong content");
        let (arrival, mut edit) = watch::channel(None);
        let begun = Instant::now();
        thread::spawn(move || {
            while begun.elapsed() < PATIENCE && !arrival.is_closed() {
                if fs::read(&file).is_ok_and(|content| content == b"second") {
                    arrival.send_replace(Some(begun.elapsed()));
                    return;
                }
                // Exact to 1%, at a cost that falls as the wait goes on.
                thread::sleep((begun.elapsed() / 100).max(Duration::from_micros(200)));
            }
        });
        lab.api
            .patch(&api::path("configmaps", name), &json!({"data": {"value": "second"}}))
            .await?;
        let _or_later = timeout(Duration::from_millis(300), edit.changed()).await;
        sleep(Duration::from_millis(100)).await;
        edits.push(edit);
    }
    Ok(edits)
}
