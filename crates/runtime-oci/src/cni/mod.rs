//! A sandbox's place in the pod network, which CNI plugins give and take. It all blocks.

mod network;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File, TryLockError},
    io,
    net::IpAddr,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use podwright_core::{
    file::{at, found},
    pod::{PodExt, text},
    quantity,
    sync::lock,
};
use podwright_runtime::SandboxSpec;
use podwright_supervisor::{Entry, Record};
use rustix::fs::statfs;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::network::Call;
pub(crate) use self::network::Network;
use crate::node::Node;

const INTERFACE: &str = "eth0";
/// The last plugin's result, which DEL passes on if it is there.
const RESULT: &str = "network-result.json";
/// The error with which a plugin has refused ADD.
const REFUSAL: &str = "network-refusal";
/// The plugins' standard error.
const LOG: &str = "network.log";
const LOCK_PATIENCE: Duration = Duration::from_secs(60);
const NSFS_MAGIC: u32 = 0x6e73_6673;

/// All that DEL needs, whatever has become of the configuration since. It is on record from before
/// ADD until DEL has worked.
#[derive(Serialize, Deserialize)]
pub(crate) struct Attachment {
    id: String,
    network: Network,
    arguments: String,
    capabilities: Map<String, Value>,
}

impl Record for Attachment {
    const FILE: &str = "network.json";
}

impl Node {
    pub(crate) fn network(&self, handler: &str) -> io::Result<Network> {
        let own = self.config.handlers.get(handler).and_then(|it| it.cni_conf_dir.as_ref());
        Network::load(own.unwrap_or(&self.config.cni_conf_dir), &self.config.cni_bin_dirs)
    }
}

impl Attachment {
    pub(crate) fn new(node: &Node, entry: &Entry, spec: &SandboxSpec) -> io::Result<Self> {
        let (pod, linux) = (&spec.pod, &node.config.linux);
        let mut capabilities = capabilities(spec, &lock(&node.pod_cidrs))?;
        let cgroup = linux.pod_cgroup(linux.cgroup_driver, spec.qos_class, pod.uid());
        capabilities.insert("cgroupPath".into(), cgroup.into());
        let arguments = [
            ("IgnoreUnknown", "1"),
            ("K8S_POD_NAMESPACE", pod.namespace()),
            ("K8S_POD_NAME", pod.name()),
            ("K8S_POD_INFRA_CONTAINER_ID", &entry.id),
            ("K8S_POD_UID", pod.uid()),
        ];
        if arguments.iter().any(|(_, value)| value.contains([';', '='])) {
            return Err(io::Error::other("CNI cannot carry a name or UID with `;` or `=`"));
        }
        let arguments = arguments.map(|(name, value)| format!("{name}={value}")).join(";");
        let network = node.network(&spec.handler)?;
        Ok(Self { id: entry.id.clone(), network, arguments, capabilities })
    }

    /// Returns the sandbox's addresses. No plugin runs past the deadline. After a failure, DEL is
    /// still due.
    pub(crate) fn add(
        &self,
        folder: &Path,
        namespace: &Path,
        deadline: Instant,
    ) -> io::Result<Vec<IpAddr>> {
        self.write(folder)?;
        let result = self.in_turn(folder, "ADD", &namespace.to_string_lossy(), |call| {
            self.network.plugins.iter().try_fold(None, |previous, plugin| {
                let output = self.network.call(plugin, previous.as_ref(), call, Some(deadline))?;
                let result = serde_json::from_str::<Value>(&output);
                result.map(Some).map_err(|it| io::Error::other(format!("a CNI result: {it}")))
            })
        });
        if let Err(error) = &result
            && error.kind() == io::ErrorKind::InvalidInput
        {
            let _else_del_must_work = fs::write(folder.join(REFUSAL), error.to_string());
        }
        let result = result?;
        let (result, path) = (result.unwrap_or_default(), folder.join(RESULT));
        fs::write(&path, result.to_string()).map_err(at(&path))?;
        match addresses(&result) {
            none if none.is_empty() => Err(io::Error::other("the CNI plugins gave no address")),
            addresses => Ok(addresses),
        }
    }

    /// Undoes the ADD that is on record in a sandbox's folder, if any is.
    pub(crate) fn delete(folder: &Path, namespace: &Path) -> io::Result<()> {
        let Some(this) = Self::read(folder)? else { return Ok(()) };
        let result = fs::read(folder.join(RESULT)).ok();
        let result: Option<Value> = result.and_then(|it| serde_json::from_slice(&it).ok());
        // After a reboot, only the address is left to free.
        let is_pinned = statfs(namespace).is_ok_and(|it| it.f_type as u32 == NSFS_MAGIC);
        let namespace = if is_pinned { namespace.to_string_lossy() } else { "".into() };
        this.in_turn(folder, "DEL", &namespace, |call| {
            let first_failure = |network: &Network| {
                // One that fails does not keep the others from freeing what they hold.
                let plugins = network.plugins.iter().rev();
                let outcomes =
                    plugins.map(|it| network.call(it, result.as_ref(), call, None).map(drop));
                Vec::from_iter(outcomes).into_iter().rev().find_map(Result::err)
            };
            let Some(first) = first_failure(&this.network) else { return Ok(()) };
            // Plugins that have been replaced may never work again. Their successors then take over.
            if this.network.successor().is_some_and(|it| first_failure(&it).is_none()) {
                return Ok(());
            }
            // A plugin that refuses both calls in the same words, as for a mistake in the
            // configuration, never got to work, nor did those after it. It would refuse for good.
            let refusal = fs::read_to_string(folder.join(REFUSAL));
            if refusal.is_ok_and(|it| it == first.to_string()) { Ok(()) } else { Err(first) }
        })
        .and_then(|()| found(fs::remove_file(folder.join(Self::FILE))).map(drop))
    }

    /// A plugin outlives an agent that is killed. It holds the lock through its standard error, so
    /// that the next agent's DEL comes after its ADD.
    fn in_turn<T>(
        &self,
        folder: &Path,
        command: &str,
        namespace: &str,
        work: impl FnOnce(&Call<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let (path, began) = (folder.join(LOG), Instant::now());
        let log = File::options().read(true).append(true).create(true).open(&path);
        let log = log.map_err(at(&path))?;
        // A plugin's daemon may have kept the file for good, so the wait has an end.
        while matches!(log.try_lock(), Err(TryLockError::WouldBlock))
            && began.elapsed() < LOCK_PATIENCE
        {
            thread::sleep(Duration::from_millis(20));
        }
        log.set_len(0).map_err(at(&path))?;
        let variables = [
            ("CNI_COMMAND", command),
            ("CNI_CONTAINERID", &self.id),
            ("CNI_NETNS", namespace),
            ("CNI_IFNAME", INTERFACE),
            ("CNI_ARGS", &self.arguments),
        ];
        let outcome = work(&Call { variables, capabilities: &self.capabilities, stderr: &log });
        let _closed_anyway = log.unlock();
        outcome
    }
}

/// What plugins may ask for, by CNI's conventions.
fn capabilities(spec: &SandboxSpec, pod_cidrs: &[String]) -> io::Result<Map<String, Value>> {
    let mapped = runtime_linux::host_ports(&spec.pod).filter(|port| port.host_port > Some(0));
    let ports = Vec::from_iter(mapped.map(|port| {
        let protocol = port.protocol.as_deref().unwrap_or("TCP").to_lowercase();
        json!({
            "hostPort": port.host_port, "containerPort": port.container_port,
            "protocol": protocol, "hostIP": text(&port.host_ip),
        })
    }));
    let annotations = spec.pod.metadata.annotations.clone().unwrap_or_default();
    let mut bandwidth = Map::new();
    for direction in ["ingress", "egress"] {
        let key = format!("kubernetes.io/{direction}-bandwidth");
        let Some(asked) = annotations.get(&key) else { continue };
        let rate = quantity::value(asked).ok().filter(|it| (1000..=10_i64.pow(15)).contains(it));
        let wrong = || format!("{key}: {asked:?} is not between 1k and 1P bits a second");
        let rate = rate.ok_or_else(|| io::Error::other(wrong()))?;
        bandwidth.insert(format!("{direction}Rate"), rate.into());
        // Kubernetes has no word for the burst, which the plugin demands.
        bandwidth.insert(format!("{direction}Burst"), u32::MAX.into());
    }
    let ranges = Vec::from_iter(pod_cidrs.iter().map(|subnet| json!([{"subnet": subnet}])));
    let dns = &spec.dns;
    let dns = json!({"servers": dns.servers, "searches": dns.searches, "options": dns.options});
    let all = [
        ("portMappings", (!ports.is_empty()).then(|| ports.into())),
        ("bandwidth", (!bandwidth.is_empty()).then(|| bandwidth.into())),
        ("ipRanges", (!ranges.is_empty()).then(|| ranges.into())),
        ("dns", Some(dns)),
        ("io.kubernetes.cri.pod-annotations", Some(json!(annotations))),
    ];
    Ok(all.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
}

/// Those of the pod's own interface, IPv4 first, from a result of any version.
fn addresses(result: &Value) -> Vec<IpAddr> {
    let is_ours = |ip: &&Value| {
        let index = ip["interface"].as_u64().and_then(|it| usize::try_from(it).ok());
        index.is_none_or(|index| result["interfaces"][index]["name"] == INTERFACE)
    };
    let ips = result["ips"].as_array().into_iter().flatten().filter(is_ours);
    let ranges = ips.map(|ip| &ip["address"]).chain([&result["ip4"]["ip"], &result["ip6"]["ip"]]);
    let parse = |range: &Value| range.as_str()?.split('/').next()?.parse::<IpAddr>().ok();
    let mut addresses = Vec::from_iter(ranges.filter_map(parse));
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses
}
