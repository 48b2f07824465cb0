//! Pods with a claim on the lab's CSI driver, which attaches and stages.

use std::{
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use super::{
    Lab, PATIENCE, agent::Agent, api, each, full_node, manifests, pace::Pace,
    volume_status::VolumeStatus,
};
use crate::{
    options::Row,
    process::{Owned, lab_plugin},
    results::{Measure, Recorder},
};

const STORAGE: &str = "/apis/storage.k8s.io/v1";

struct Driver<'a> {
    lab: &'a Lab<'a>,
    name: String,
    folder: String,
    status: VolumeStatus,
    _process: Owned,
}

pub(super) async fn measure(
    lab: &Lab<'_>,
    agent: &Agent<'_>,
    out: &mut Recorder<'_>,
) -> Result<()> {
    let driver = Driver::start(lab).await?;
    if lab.options.wants(Row::Csi) {
        out.announce("one claim at a time");
        driver.create_and_delete(out).await?;
        out.announce("slow attaches");
        driver.attach(out).await?;
    }
    if lab.options.wants(Row::CsiLoad) {
        out.announce("many claims");
        driver.load(agent, out).await?;
    }
    let ledger = fs::read_to_string(format!("{}/ledger", driver.folder))?;
    let violation = ledger.lines().find(|line| line.starts_with("VIOLATION"));
    ensure!(violation.is_none(), "the driver saw a {}", violation.unwrap_or_default());
    Ok(())
}

impl<'a> Driver<'a> {
    /// Each column has a driver of its own, so that none meets another's volumes.
    async fn start(lab: &'a Lab<'a>) -> Result<Self> {
        let name = lab.names(1).concat();
        let folder = format!("{}/csi/{name}", lab.folder);
        let object = json!({"metadata": {"name": name}, "spec": {}});
        lab.api.post(&format!("{STORAGE}/csidrivers"), &object.to_string()).await?;
        let program = lab_plugin("lab-csi-driver")?;
        let mut command = Command::new(program);
        command.args(["--name", &name, "--folder", &folder, "--attach", "--stage", "--stats"]);
        let process = Owned(command.stdin(Stdio::null()).spawn()?);
        until("the driver is registered", async |_| {
            Ok(lab.api.get(&format!("{STORAGE}/csinodes")).await?.contains(&format!("\"{name}\"")))
        })
        .await?;
        Ok(Self { lab, name, folder, status: VolumeStatus::watch(&lab.api), _process: process })
    }

    /// Names of pods, each of which is that of a bound claim and of its volume too.
    async fn claims(&self, count: usize) -> Result<Vec<String>> {
        let (lab, names) = (self.lab, self.lab.names(count));
        each(&names, api::PARALLEL, async |name| {
            let volume = manifests::csi_volume(&self.name, name);
            lab.api.post("/api/v1/persistentvolumes", &volume).await?;
            lab.api.create("persistentvolumeclaims", &manifests::claim(name)).await?;
            let path = api::path("persistentvolumeclaims", name);
            until(&format!("claim {name} is bound"), async |look| {
                // After a conflict, the controller waits 15 s unless the claim changes.
                let nudge = json!({"metadata": {"annotations": {"look": look.to_string()}}});
                lab.api.patch(&path, &nudge).await?;
                Ok(lab.api.get(&path).await?.contains("\"Bound\""))
            })
            .await
        })
        .await?;
        Ok(names)
    }

    async fn create_and_delete(&self, out: &mut Recorder<'_>) -> Result<()> {
        let mut pace = Pace::new(self.lab.scale);
        while pace.wants_more() {
            let pod = self.claims(1).await?;
            let seconds = self.lab.start_pods(&pod, manifests::stateful_pod).await?;
            pace.record(out, Measure::ClaimCreate, seconds).await;
            spread(&pace, seconds).await;
            let seconds = self.release(&pod).await?;
            pace.record(out, Measure::ClaimDelete, seconds).await;
            spread(&pace, seconds).await;
        }
        Ok(())
    }

    /// A real attach takes seconds, so the agent has done all else and is waiting for it.
    async fn attach(&self, out: &mut Recorder<'_>) -> Result<()> {
        let (lab, faults) = (self.lab, format!("{}/faults", self.folder));
        let (mut pace, mut pods) = (Pace::new(lab.scale), Vec::new());
        while pace.wants_more() {
            let pod = self.claims(1).await?;
            fs::write(&faults, "ControllerPublishVolume hang")?;
            lab.api.create("pods", &manifests::stateful_pod(&pod[0]).to_string()).await?;
            self.status.wait(&pod[0], "in use", |it| it.in_use.since).await?;
            sleep(lab.scale.settle.mul_f64(0.2 + pace.phase())).await;
            fs::remove_file(&faults)?;
            let reported = self.status.wait(&pod[0], "attached", |it| it.attached.since).await?;
            let seconds = lab.pods.last(&pod, reported, "Ready", |pod| pod.ready_at).await?;
            pace.record(out, Measure::ClaimAttach, seconds).await;
            pods.extend(pod);
        }
        self.release(&pods).await.map(drop)
    }

    async fn load(&self, agent: &Agent<'_>, out: &mut Recorder<'_>) -> Result<()> {
        let (lab, count, process) = (self.lab, self.lab.scale.claims, agent.process());
        let pods = self.claims(count).await?;
        let start = full_node::cost(lab, agent, lab.start_pods(&pods, manifests::stateful_pod));
        out.add(Measure::ClaimsStartCpu, count, start.await?.cpu.as_secs_f64());
        sleep(lab.scale.settle).await;
        let (before, begun) = (process.cpu()?, Instant::now());
        sleep(lab.scale.idle).await;
        let cores = (process.cpu()? - before).div_duration_f64(begun.elapsed());
        out.add(Measure::ClaimsIdleCpu, count, cores);
        self.release(&pods).await.map(drop)
    }

    /// Deletes pods. Seconds from the first request until none of their volumes is in use.
    async fn release(&self, pods: &[String]) -> Result<f64> {
        let begun = Instant::now();
        self.lab.delete_pods(pods).await?;
        let mut last = begun;
        for name in pods {
            last = last.max(self.status.wait(name, "released", |it| it.in_use.until).await?);
            self.status.wait(name, "detached", |it| it.attached.until).await?;
        }
        Ok((last - begun).as_secs_f64())
    }
}

/// The kubelet writes `volumesInUse` every ten seconds, and a sample ends just after such a write.
/// Without a rest of up to that long, the next would always wait for nearly the whole period.
async fn spread(pace: &Pace<'_>, last_sample: f64) {
    if last_sample > 1.0 {
        sleep(Duration::from_secs(9).mul_f64(pace.phase())).await;
    }
}

/// Polls, so it is only for what is not being timed.
async fn until(what: &str, holds: impl AsyncFn(u32) -> Result<bool>) -> Result<()> {
    let (begun, mut look) = (Instant::now(), 0);
    loop {
        sleep(Duration::from_millis(100)).await;
        if holds(look).await? {
            return Ok(());
        }
        ensure!(begun.elapsed() < PATIENCE, "timed out waiting until {what}");
        look += 1;
    }
}
