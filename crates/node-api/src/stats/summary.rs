//! `/stats/summary`, in the kubelet's JSON.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use pod_manager::{
    Config,
    runtime::RuntimeError,
    usage::{PodUsage, Scope},
};
use podwright_core::{
    pod::PodExt,
    usage::{FsUsage, Memory},
};
use podwright_host::{
    Cgroup, Disk,
    cgroup::{Stall, Swap},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Stats, identity, proc, rates::Reading};
use crate::reply::Problem;

/// With no earlier request to compare with, CPU is read twice, this far apart.
const FIRST_WINDOW: Duration = Duration::from_millis(250);
const NODE: &str = "node";

pub(super) fn scope(query: &str) -> Result<Scope, Problem> {
    let mut pairs = form_urlencoded::parse(query.as_bytes());
    match pairs.find(|(key, _)| key == "only_cpu_and_memory").map(|(_, value)| value).as_deref() {
        Some("true") => Ok(Scope::Compute),
        None | Some("false" | "") => Ok(Scope::All),
        Some(_) => Err(Problem::bad_request("only_cpu_and_memory must be true or false")),
    }
}

impl Stats {
    pub(super) async fn summary(&self, scope: Scope) -> Result<String, RuntimeError> {
        let mut history = self.cpu_history.lock().await;
        let own = Cgroup::own().filter(|own| *own != Cgroup::new("/"));
        let system =
            [("kubelet", own), ("pods", self.runtime.cgroup_of(None).await.map(Cgroup::new))];
        let system = Vec::from_iter(system.into_iter().filter_map(|(name, it)| Some((name, it?))));
        if history.is_stale() {
            history.restart(reading(&self.measure(Scope::Compute).await?, &system));
            sleep(FIRST_WINDOW).await;
        }
        // Apart from the files, whose walk may take long enough to skew a rate.
        let mut pods = self.measure(Scope::Compute).await?;
        let (rates, mut store) = (history.rates(reading(&pods, &system)), None);
        let now = Timestamp::now();
        if scope == Scope::All {
            self.meter.add_files(&mut pods).await;
            store = self.runtime.image_store().await?;
        }
        let (config, started_at) = (self.config.clone(), self.started_at);
        let write = move || {
            let is_full = scope == Scope::All;
            let [root_disk, log_disk] = [&config.root_dir, &config.pod_logs_dir]
                .map(|path| is_full.then(|| Disk::holding(path)).flatten());
            let images = store.and_then(|store| Some((Disk::holding(&store.path)?, store.used)));
            let writer = Writer { config, is_full, now, rates, root_disk, log_disk, images };
            let mut text =
                format!(r#"{{"node":{},"pods":["#, pruned(writer.node(&system, started_at)));
            for (index, pod) in pods.iter().enumerate() {
                text.extend([
                    if index > 0 { "," } else { "" },
                    &pruned(writer.pod(pod)).to_string(),
                ]);
            }
            text + "]}\n"
        };
        let written = tokio::task::spawn_blocking(write).await;
        written.map_err(|error| RuntimeError::Failed(error.to_string()))
    }
}

fn reading(pods: &[PodUsage], system: &[(&str, Cgroup)]) -> Reading {
    let containers = pods.iter().flat_map(|pod| &pod.containers);
    let all = (containers.map(|it| (&*it.usage.id, it.usage.cpu_time)))
        .chain(pods.iter().map(|pod| (identity(pod)[2], pod.cpu_time)))
        .chain(system.iter().map(|(name, cgroup)| (*name, cgroup.cpu_time())))
        .chain([(NODE, proc::node_cpu_time())]);
    let cpu_times = all.filter_map(|(key, time)| Some((key.to_owned(), time?))).collect();
    Reading { taken: Instant::now(), cpu_times }
}

/// Its methods block.
struct Writer {
    config: Arc<Config>,
    is_full: bool,
    now: Timestamp,
    rates: HashMap<String, u64>,
    root_disk: Option<Disk>,
    log_disk: Option<Disk>,
    images: Option<(Disk, FsUsage)>,
}

impl Writer {
    fn node(&self, system: &[(&str, Cgroup)], agent_started_at: Timestamp) -> Value {
        let memory = podwright_host::node_memory();
        let system = system.iter().filter_map(|(name, cgroup)| {
            let mut used = cgroup.memory()?;
            // All pods together are bound by the machine, if by nothing else.
            let total = memory.and_then(|node| Some(node.available? + node.working_set));
            let room =
                total.filter(|_| *name == "pods").map(|it| it.saturating_sub(used.working_set));
            used.available = used.available.or(room);
            let part = json!({
                "name": name,
                "startTime": time(agent_started_at),
                "cpu": self.cpu(name, cgroup.cpu_time(), None),
                "memory": self.memory(Some(used)),
            });
            Some(self.with_swap_and_pressure(part, Some(cgroup)))
        });
        let node = json!({
            "nodeName": self.config.node_name,
            "systemContainers": Vec::from_iter(system),
            "startTime": proc::boot_time().map(time),
            "cpu": self.cpu(NODE, proc::node_cpu_time(), None),
            "memory": self.memory(memory),
        });
        let mut node = self.with_swap_and_pressure(node, Some(&Cgroup::new("/")));
        node["swap"] = self.swap(podwright_host::node_swap());
        if self.is_full {
            let images = self.images.map(|(disk, used)| files(disk, used, self.now));
            node["runtime"] = json!({"imageFs": images, "containerFs": images});
            node["fs"] = self.root_disk.map(|disk| files(disk, disk.used(), self.now)).into();
            node["network"] = self.network(Some("self".into()));
            node["rlimit"] = json!(podwright_host::process_ids().map(|pids| {
                json!({"time": time(self.now), "maxpid": pids.total, "curproc": pids.total - pids.free})
            }));
        }
        node
    }

    fn pod(&self, usage: &PodUsage) -> Value {
        let [namespace, name, uid] = identity(usage);
        let sandbox = usage.snapshot.observed.ready_sandbox();
        let started_at = sandbox.map(|sandbox| sandbox.created_at);
        let cgroups = usage.container_cgroups();
        let containers = usage.containers.iter().zip(cgroups).map(|(container, cgroup)| {
            let (used, layers) = (&container.usage, self.images.map(|(disk, _)| disk));
            let part = json!({
                "name": container.name,
                "startTime": container.started_at.map(time),
                "cpu": self.cpu(&used.id, used.cpu_time, container.started_at),
                "memory": self.memory(used.memory),
                "rootfs": layers.map(|disk| files(disk, container.root_fs(), self.now)),
                "logs": self.log_disk.map(|disk| files(disk, container.logs, self.now)),
            });
            self.with_swap_and_pressure(part, cgroup.as_ref())
        });
        let mut pod = json!({
            "podRef": {"name": name, "namespace": namespace, "uid": uid},
            "startTime": started_at.map(time),
            "containers": Vec::from_iter(containers),
            "cpu": self.cpu(uid, usage.cpu_time, started_at),
            "memory": self.memory(usage.memory),
            "ephemeral-storage": self.root_disk.map(|it| files(it, usage.ephemeral_storage(), self.now)),
        });
        let volumes = Vec::from_iter(usage.volumes.iter().map(|volume| {
            let mut figures = files(volume.disk, volume.used, volume.time);
            figures["name"] = volume.name.as_str().into();
            figures["volumeHealthStats"] =
                volume.is_abnormal.map(|it| json!({"abnormal": it})).into();
            let claim = volume.claim.as_ref();
            figures["pvcRef"] =
                claim.map(|name| json!({"name": name, "namespace": namespace})).into();
            figures
        }));
        pod["volume"] = Some(volumes).filter(|volumes| !volumes.is_empty()).into();
        if let Some(cgroup) = usage.cgroup.as_ref().filter(|_| self.is_full) {
            let members = cgroup.members(sandbox.map(|sandbox| sandbox.id.as_str()));
            pod["network"] = self.network(if usage.snapshot.pod.uses_host_network() {
                Some("self".into())
            } else {
                proc::in_own_network(&cgroup.members(None))
            });
            pod["process_stats"] = json!({"process_count": members.len()});
        }
        self.with_swap_and_pressure(pod, usage.cgroup.as_ref())
    }

    fn with_swap_and_pressure(&self, mut part: Value, cgroup: Option<&Cgroup>) -> Value {
        let Some(cgroup) = cgroup else { return part };
        part["swap"] = self.swap(cgroup.swap());
        let stall = |Stall { averages: [avg10, avg60, avg300], total }| json!({"total": total, "avg10": avg10, "avg60": avg60, "avg300": avg300});
        let resources = ["cpu", "memory", "io"].into_iter().take(if self.is_full { 3 } else { 2 });
        for (resource, pressure) in resources.zip(cgroup.pressure()) {
            if let Some(pressure) = pressure {
                part[resource]["time"] = time(self.now);
                part[resource]["psi"] =
                    json!({"full": stall(pressure.full), "some": stall(pressure.some)});
            }
        }
        part
    }

    fn swap(&self, swap: Option<Swap>) -> Value {
        let Some(Swap { used, limit }) = swap else { return Value::Null };
        let available = limit.map(|limit| limit.saturating_sub(used));
        json!({"time": time(self.now), "swapAvailableBytes": available, "swapUsageBytes": used})
    }

    /// What has started since the last reading gets the average of its life.
    fn cpu(&self, key: &str, used: Option<Duration>, started_at: Option<Timestamp>) -> Value {
        let Some(used) = used else { return Value::Null };
        let average = || {
            let life = self.now.duration_since(started_at?).as_secs_f64();
            (life > 0.0).then(|| (used.as_secs_f64() / life * 1e9) as u64)
        };
        json!({
            "time": time(self.now),
            "usageNanoCores": self.rates.get(key).copied().or_else(average),
            "usageCoreNanoSeconds": u64::try_from(used.as_nanos()).ok(),
        })
    }

    fn memory(&self, memory: Option<Memory>) -> Value {
        let Some(memory) = memory else { return Value::Null };
        json!({
            "time": time(self.now),
            "availableBytes": memory.available,
            "usageBytes": memory.usage,
            "workingSetBytes": memory.working_set,
            "rssBytes": memory.rss,
            "pageFaults": memory.page_faults,
            "majorPageFaults": memory.major_page_faults,
        })
    }

    fn network(&self, process: Option<String>) -> Value {
        let Some(mut network) = process.and_then(|it| proc::network(&it)) else {
            return Value::Null;
        };
        network["time"] = time(self.now);
        network
    }
}

fn files(disk: Disk, used: FsUsage, measured: Timestamp) -> Value {
    json!({
        "time": time(measured),
        "availableBytes": disk.bytes.free,
        "capacityBytes": disk.bytes.total,
        "usedBytes": used.bytes,
        "inodesFree": disk.inodes.free,
        "inodes": disk.inodes.total,
        "inodesUsed": used.inodes,
    })
}

fn time(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

/// What is not known is left out.
fn pruned(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = pruned(item.take())),
        Value::Object(fields) => fields.retain(|_, field| {
            *field = pruned(field.take());
            !field.is_null()
        }),
        _ => {}
    }
    value
}
