//! The agent, the runtime and all their helpers, taken together.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::{Lab, eventually, manifests};
use crate::{
    process::Process,
    results::{Measure, Recorder},
};

/// Few enough that their probes do not wait for each other.
const PROBED_PODS: usize = 10;

pub(super) struct WholeNode(Vec<Process>);

impl WholeNode {
    /// The processes that there are now. Pause containers are not among them.
    pub(super) fn of(lab: &Lab<'_>, agent: Process) -> Result<Self> {
        let names: &[_] = if lab.is_built_in.get() {
            &["podwright-fork", "podwright-sup"]
        } else {
            &["containerd"]
        };
        let mut all = vec![agent];
        for name in names {
            all.extend(Process::named(name)?);
        }
        Ok(Self(all))
    }

    pub(super) fn pss(&self) -> Result<f64> {
        self.0.iter().map(|process| process.pss()).sum()
    }

    /// A shim or a supervisor reaps both the OCI runtime and the command that this leaves behind,
    /// so their times are in its own.
    fn cpu(&self) -> Result<Duration> {
        self.0.iter().map(|process| process.cpu()).sum()
    }

    pub(super) async fn cores_over(&self, window: Duration) -> Result<f64> {
        let (before, begun) = (self.cpu()?, Instant::now());
        sleep(window).await;
        Ok((self.cpu()? - before).div_duration_f64(begun.elapsed()))
    }
}

/// What a node with exec probes uses beyond the same node without, for each probe that ran.
pub(super) async fn probes(lab: &Lab<'_>, agent: Process, out: &mut Recorder<'_>) -> Result<()> {
    out.announce("exec probes");
    let count = PROBED_PODS.min(lab.scale.pods);
    let names = lab.names(count);
    lab.start_pods(&names, manifests::plain_pod).await?;
    sleep(lab.scale.settle).await;
    let at_rest = WholeNode::of(lab, agent)?.cores_over(lab.scale.probing).await?;
    lab.delete_pods(&names).await?;

    let names = lab.names(count);
    lab.start_pods(&names, manifests::probed_pod).await?;
    sleep(lab.scale.settle).await;
    let tally = |name: &String| -> Result<u64> {
        Ok(fs::metadata(format!("/proc/{}/root/tmp/probes", lab.pods.process(name)?.id()))?.len())
    };
    let (node, so_far) =
        (WholeNode::of(lab, agent)?, || names.iter().map(tally).sum::<Result<u64>>());
    let (earlier, before, begun) = (so_far()?, node.cpu()?, Instant::now());
    sleep(lab.scale.probing).await;
    let probes = eventually(async || {
        let probes = so_far()? - earlier;
        ensure!(probes > 0, "no probe ran");
        Ok(probes)
    })
    .await?;
    let extra = (node.cpu()? - before).as_secs_f64() - at_rest * begun.elapsed().as_secs_f64();
    out.add(Measure::ProbeCpu, 1, extra / probes as f64);
    lab.delete_pods(&names).await.map(drop)
}
