//! Counts an agent's API requests and bytes, with nothing put in their way.
//!
//! Only agents reach the API server at the node's address, so two firewall rules with no action
//! count their packets. The server itself counts the requests of nodes, in two priority levels.

use std::{
    fs, mem,
    ops::{Add, Sub},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::{Lab, NODE_IP, api::Api};
use crate::process::output;

const CHAIN: &str = "BENCH";
const LEVELS_OF_NODES: [&str; 2] = ["system", "node-high"];

#[derive(Clone, Copy)]
pub(super) struct Traffic {
    pub(super) requests: f64,
    /// Both ways, with TLS, TCP and IP.
    pub(super) bytes: f64,
}

pub(super) fn kubeconfig(lab: &str) -> String {
    format!("{lab}/counted.kubeconfig")
}

pub(super) fn start_counting(lab: &str) -> Result<()> {
    let usual = fs::read_to_string(format!("{lab}/node.kubeconfig"))?;
    // The lab has a network of its own. Anywhere else, these rules would be the machine's.
    let here = fs::read_to_string("/proc/sys/kernel/hostname")?;
    ensure!(here.trim() == super::NODE_NAME, "this runs inside a lab: use scripts/bench");
    fs::write(kubeconfig(lab), usual.replace("127.0.0.1", NODE_IP))?;
    iptables(&format!("-N {CHAIN}"))?;
    iptables(&format!("-A {CHAIN} -p tcp -d {NODE_IP} --dport 6443"))?;
    iptables(&format!("-A {CHAIN} -p tcp -s {NODE_IP} --sport 6443"))?;
    iptables(&format!("-A OUTPUT -j {CHAIN}")).map(drop)
}

impl Traffic {
    /// Agents hold events back, and send them at a bounded rate. Waits, for 30 s at most, for a
    /// second with no more requests than a Lease takes.
    pub(super) async fn once_quiet(Lab { api, scale, .. }: &Lab<'_>) -> Result<Self> {
        let mut latest = Self::so_far(api).await?;
        for _ in 0..30 {
            sleep(scale.settle.min(Duration::from_secs(1))).await;
            let earlier = mem::replace(&mut latest, Self::so_far(api).await?);
            if latest.requests - earlier.requests <= 1.0 {
                break;
            }
        }
        Ok(latest)
    }

    pub(super) async fn so_far(api: &Api) -> Result<Self> {
        let levels = api.get("/debug/api_priority_and_fairness/dump_priority_levels").await?;
        let requests =
            dispatched(&levels).context("cannot read the API server's priority levels")?;
        let rules = iptables(&format!("-nvxL {CHAIN}"))?;
        let bytes =
            rules.lines().skip(2).map(|rule| rule.split_whitespace().nth(1)?.parse::<f64>().ok());
        Ok(Self {
            requests,
            bytes: bytes.sum::<Option<_>>().context("cannot read iptables' counters")?,
        })
    }
}

fn dispatched(table: &str) -> Option<f64> {
    let rows: Vec<Vec<_>> =
        table.lines().map(|row| row.split(',').map(str::trim).collect()).collect();
    let column = rows.first()?.iter().position(|&title| title == "DispatchedRequests")?;
    let count = |level| rows.iter().find(|row| row[0] == level)?.get(column)?.parse::<f64>().ok();
    LEVELS_OF_NODES.into_iter().map(count).sum()
}

fn iptables(arguments: &str) -> Result<String> {
    output(Command::new("iptables").args(arguments.split(' ')))
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { requests: self.requests + other.requests, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { requests: self.requests - other.requests, bytes: self.bytes - other.bytes }
    }
}
