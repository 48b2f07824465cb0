//! What a full node costs while Prometheus scrapes it.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use http::{Request, header::ACCEPT_ENCODING};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use tokio::time::{sleep, sleep_until, timeout};

use super::{Lab, NODE_IP, PATIENCE, api, manifests};
use crate::{
    process::Process,
    results::{Measure, Recorder},
};

const CADVISOR: &str = "/metrics/cadvisor";
/// Those that kube-prometheus and metrics-server ask for.
const PAGES: [&str; 4] = [CADVISOR, "/metrics", "/metrics/probes", "/metrics/resource"];
const SCRAPES: u32 = 4;

pub(super) async fn measure(lab: &Lab<'_>, agent: Process, out: &mut Recorder<'_>) -> Result<()> {
    out.announce("scrapes");
    let (count, mut config) = (lab.scale.pods, api::admin_config(&lab.folder).await?);
    (config.cluster_url, config.accept_invalid_certs) =
        (format!("https://{NODE_IP}:10250").parse()?, true);
    let node = Client::try_from(config)?;
    let names = lab.names(count);
    lab.start_pods(&names, manifests::plain_pod).await?;
    sleep(lab.scale.settle).await;
    check_pods(&node, count).await?;

    let (before, begun) = (agent.cpu()?, Instant::now());
    for round in 1..=SCRAPES {
        out.add(Measure::ScrapeTime, count, scrape(&node).await?);
        out.add(Measure::ScrapeRss, count, agent.rss()?);
        sleep_until((begun + lab.scale.scrape_interval * round).into()).await;
    }
    out.add(Measure::ScrapeCpu, count, (agent.cpu()? - before).div_duration_f64(begun.elapsed()));
    lab.delete_pods(&names).await.map(drop)
}

/// A page that lacks pods would be cheap. This also opens the connection, and fills the caches.
pub(crate) async fn check_pods(node: &Client, pods: usize) -> Result<()> {
    let page = node.request_text(Request::get(CADVISOR).body(Vec::new())?).await?;
    let is_container = |line: &&str| {
        line.starts_with("container_memory_working_set_bytes{") && !line.contains("container=\"\"")
    };
    let found = page.lines().filter(is_container).count();
    ensure!(found >= pods, "{CADVISOR} has {found} of {pods} containers");
    scrape(node).await.map(drop)
}

/// Takes each page as Prometheus does, and returns the seconds that cAdvisor's took.
pub(crate) async fn scrape(node: &Client) -> Result<f64> {
    let mut times = Vec::new();
    for page in PAGES {
        let (request, begun) = (Request::get(page).header(ACCEPT_ENCODING, "gzip"), Instant::now());
        let get = async {
            let response = node.send(request.body(Body::empty())?).await?;
            ensure!(response.status().is_success(), "the status is {}", response.status());
            Ok(response.collect().await?)
        };
        timeout(PATIENCE, get).await.context(page)?.context(page)?;
        times.push(begun.elapsed().as_secs_f64());
    }
    Ok(times[0])
}
