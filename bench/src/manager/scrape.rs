//! Scrapes of simulated pods. Their cgroups are real, but hold no process.

use std::{
    convert::Infallible,
    env,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, Config};
use node_api::ReadOnlyServer;
use pod_manager::runtime::Runtime;
use podwright_host::cgroup::{Driver, Hierarchy, Limits, Manager};
use tokio::{net::TcpListener, time::sleep};

use super::simulated::InstantRuntime;
use crate::{
    cluster::scrape::{check_pods, scrape},
    process::Process,
    results::{Measure, Recorder},
};

const TICK: Duration = Duration::from_millis(1);

pub(super) async fn measure(
    server: ReadOnlyServer,
    runtime: &InstantRuntime,
    pods: &[Arc<Pod>],
    samples: usize,
    out: &mut Recorder<'_>,
) -> Result<()> {
    let lab = env::var("LAB_CGROUP").context("this runs inside a lab: use scripts/bench")?;
    let root = format!("{lab}/simulated");
    let mut cgroups = Manager::new(Hierarchy::mounted(), Driver::Cgroupfs);
    for uid in pods.iter().filter_map(|pod| pod.metadata.uid.as_ref()) {
        for id in runtime.observe(uid, &Default::default()).await?.live() {
            cgroups.create(&format!("{root}/{uid}/{id}"), Limits::default()).await?;
        }
    }
    runtime.cgroup.get_or_init(|| root.as_str().into());

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let node =
        Client::try_from(Config::new(format!("http://{}", listener.local_addr()?).parse()?))?;
    let (count, cpu) = (pods.len(), || Process::this().own_cpu());
    let scrapes = async {
        check_pods(&node, count).await?;
        for _ in 0..samples {
            let before = cpu()?;
            scrape(&node).await?;
            out.add(Measure::ManagerScrape, count, (cpu()? - before).as_secs_f64() / count as f64);
            // Apart, since the timer's own CPU would count.
            let mut longest = Duration::ZERO;
            tokio::select! {
                scraped = scrape(&node) => scraped?,
                never = watch_timer(&mut longest) => match never {},
            };
            out.add(Measure::ManagerStall, count, longest.as_secs_f64());
        }
        anyhow::Ok(())
    };
    let outcome = tokio::select! {
        outcome = scrapes => outcome,
        never = server.serve(listener) => match never {},
    };
    cgroups.remove(&[root]).await?;
    outcome
}

/// Keeps the most by which a timer was late. Probes and the Lease wait on this thread's timers.
async fn watch_timer(longest: &mut Duration) -> Infallible {
    loop {
        let due = Instant::now() + TICK;
        sleep(TICK).await;
        *longest = due.elapsed().max(*longest);
    }
}
