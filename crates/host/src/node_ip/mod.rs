//! The node's addresses, which may come late and may change.

mod netlink;
mod network;

use std::{
    net::{IpAddr, Ipv4Addr, ToSocketAddrs},
    time::Duration,
};

use tokio::{
    sync::{oneshot, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

use self::{netlink::Changes, network::Network};

/// How long static pods wait for a name server that does not answer.
const FIRST_ANSWER: Duration = Duration::from_secs(3);
/// Each pod's interface is a change too, so a node that has an address looks no more often.
const PERIOD: Duration = Duration::from_secs(10);
const PAUSE_WHILE_WAITING: Duration = Duration::from_millis(200);

/// What `--node-ip` asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeIp {
    /// The primary address, then at most one of the other family.
    Given(Vec<IpAddr>),
    /// That of the node's name, or else of the default route.
    Detected {
        /// Which family wins if there are both.
        prefer_v6: bool,
        /// Whether 127.0.0.1 will do on a machine with no other.
        or_loopback: bool,
    },
}

/// Looks for the addresses among those of the machine.
pub struct Detector {
    wanted: NodeIp,
    node_name: String,
    /// The last answer for the node's name, and the machine's addresses when it was asked for.
    named: Vec<IpAddr>,
    named_with: Option<Vec<IpAddr>>,
}

/// The outcome of one look at the machine.
#[derive(Default)]
pub struct Detection {
    ips: Vec<IpAddr>,
    /// What is still to come.
    pub missing: Option<String>,
}

impl Detector {
    /// `node_name` is resolved if no address is given.
    pub fn new(wanted: NodeIp, node_name: String) -> Self {
        Self { wanted, node_name, named: Vec::new(), named_with: None }
    }

    /// Follows the machine's addresses from now on. One that goes away stays until there is another.
    pub async fn start(self) -> watch::Receiver<Vec<IpAddr>> {
        let (sender, ips) = watch::channel(Vec::new());
        let (has_looked, first_look) = oneshot::channel();
        tokio::spawn(self.follow(sender, has_looked));
        if timeout(FIRST_ANSWER, first_look).await.is_err() {
            warn!("starting without an address, since the node's name is slow to resolve");
        }
        ips
    }

    async fn follow(mut self, ips: watch::Sender<Vec<IpAddr>>, has_looked: oneshot::Sender<()>) {
        let changes = Changes::subscribe()
            .inspect_err(|error| debug!("the network will be polled, for lack of netlink: {error}"))
            .ok();
        let (mut has_looked, mut has_warned) = (Some(has_looked), false);
        loop {
            let Ok((found, detector)) = spawn_blocking(move || (self.detect(), self)).await else {
                return;
            };
            self = detector;
            let Detection { ips: found, missing } = found;
            if !found.is_empty() && publish(&ips, found) && has_looked.is_none() {
                info!("the node's addresses are now {:?}", *ips.borrow());
            }
            if let Some(why) = missing.as_ref().filter(|_| !has_warned) {
                warn!("waiting for the node's address: {why}");
            }
            has_warned = missing.is_some();
            drop(has_looked.take());

            let is_waiting = missing.is_some();
            if !is_waiting && matches!(self.wanted, NodeIp::Given(_)) {
                return;
            }
            sleep(if is_waiting { PAUSE_WHILE_WAITING } else { PERIOD }).await;
            match &changes {
                Some(changes) if !is_waiting => changes.next().await,
                // A name server may come up with no change on this machine.
                Some(changes) => drop(timeout(PERIOD, changes.next()).await),
                None => sleep(PERIOD).await,
            }
        }
    }

    /// Blocks, for as long as a name server may take.
    pub fn detect(&mut self) -> Detection {
        let network = match Network::read() {
            Ok(network) => network,
            Err(error) => {
                let missing = Some(format!("cannot list the network interfaces: {error}"));
                return Detection { missing, ..Detection::default() };
            }
        };
        match self.wanted {
            NodeIp::Given(ref given) => {
                let up = given.iter().take_while(|ip| network.has(**ip)).count();
                let missing = given.get(up).map(|ip| {
                    format!(
                        "no network interface has {ip}, which --node-ip names; see `ip address`"
                    )
                });
                Detection { ips: given[..up].into(), missing }
            }
            NodeIp::Detected { prefer_v6, or_loopback } => {
                self.resolve(network.usable());
                let ip = network.default_ip(&self.named, prefer_v6);
                let ip = ip.or(or_loopback.then_some(Ipv4Addr::LOCALHOST.into()));
                let missing = ip.is_none().then(|| {
                    self.named_with = None;
                    "the machine has no default route; add one, or set --node-ip".into()
                });
                Detection { ips: ip.into_iter().collect(), missing }
            }
        }
    }

    /// Asks only when the answer could matter anew. A failure leaves the last answer.
    fn resolve(&mut self, usable: Vec<IpAddr>) {
        if !usable.is_empty()
            && self.named_with.as_ref() != Some(&usable)
            && let Ok(answer) = (&*self.node_name, 0).to_socket_addrs()
        {
            self.named = answer.map(|socket| socket.ip()).collect();
        }
        self.named_with = Some(usable);
    }
}

/// Sends the addresses only if they differ, since each change wakes every pod. Returns whether it did.
pub fn publish(sender: &watch::Sender<Vec<IpAddr>>, ips: Vec<IpAddr>) -> bool {
    sender.send_if_modified(|old| std::mem::replace(old, ips) != *old)
}
