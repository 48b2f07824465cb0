//! The chains that the kubelet makes.

use std::{io, process::Stdio, time::Duration};

use tokio::{
    process::Command,
    time::{sleep, timeout},
};
use tracing::{info, warn};

/// Add-ons use the mode of iptables, legacy or nft, in which they find this chain.
const HINT: &str = "KUBE-IPTABLES-HINT";
const FIREWALL: &str = "KUBE-FIREWALL";
/// With `route_localnet`, which kube-proxy sets, neighbours could reach what listens on loopback.
#[rustfmt::skip]
const GUARD_LOOPBACK: &[&str] = &[
    "-m", "comment", "--comment", "block incoming localnet connections",
    "--dst", "127.0.0.0/8", "!", "--src", "127.0.0.0/8",
    "-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "DROP",
];
const IPV4: Iptables = Iptables("iptables");
const IPV6: Iptables = Iptables("ip6tables");
const CHECK_PERIOD: Duration = Duration::from_secs(60);
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// For the exit codes by which a check says no, unlike one that could not be made.
const ABSENT: io::ErrorKind = io::ErrorKind::InvalidInput;

/// Makes them, and again after a firewall's reload has flushed them. Ends if there is no iptables.
pub async fn keep_chains() {
    tokio::join!(IPV4.keep_chains(), IPV6.keep_chains());
}

#[derive(Clone, Copy, PartialEq)]
struct Iptables(&'static str);

impl Iptables {
    async fn keep_chains(self) {
        let (Self(program), mut has_warned) = (self, false);
        loop {
            match self.make_chains().await {
                Ok(()) => {
                    has_warned = false;
                    sleep(CHECK_PERIOD).await;
                    while self.run("mangle", "-S", HINT, &[]).await.is_ok() {
                        sleep(CHECK_PERIOD).await;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return info!("{program} is not installed, so it gets no {HINT} chain");
                }
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("cannot make the chains of {program}, and will keep trying: {error}");
                    }
                    sleep(CHECK_PERIOD).await;
                }
            }
        }
    }

    async fn make_chains(self) -> io::Result<()> {
        self.ensure("mangle", ["-S", "-N"], HINT, &[]).await?;
        if self == IPV4 {
            self.ensure("filter", ["-S", "-N"], FIREWALL, &[]).await?;
            self.ensure("filter", ["-C", "-A"], FIREWALL, GUARD_LOOPBACK).await?;
            for chain in ["INPUT", "OUTPUT"] {
                self.ensure("filter", ["-C", "-I"], chain, &["-j", FIREWALL]).await?;
            }
        }
        Ok(())
    }

    async fn ensure(
        self,
        table: &str,
        [check, add]: [&str; 2],
        chain: &str,
        rule: &[&str],
    ) -> io::Result<()> {
        match self.run(table, check, chain, rule).await {
            Err(error) if error.kind() == ABSENT => self.run(table, add, chain, rule).await,
            outcome => outcome,
        }
    }

    async fn run(self, table: &str, verb: &str, chain: &str, rule: &[&str]) -> io::Result<()> {
        let mut command = Command::new(self.0);
        command.args(["-w", "-t", table, verb, chain]).args(rule);
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = timeout(TIME_LIMIT, output).await??;
        if output.status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let kind =
            if matches!(output.status.code(), Some(1 | 2)) { ABSENT } else { io::ErrorKind::Other };
        Err(io::Error::new(kind, format!("{}: {:?}", output.status, complaint.trim())))
    }
}
