//! `/metrics`, `/metrics/probes` and `/metrics/slis`: those of the kubelet's metrics that mean the
//! same here.

use std::fs;

use pod_manager::{
    PodSnapshot,
    runtime::{Operation, Refusal, RunState},
    usage::{PodUsage, VolumeUsage, volume_counts},
};
use podwright_core::{
    pod::PodExt,
    status::{self, is_finished},
};
use podwright_host::Cgroup;
use rustix::time::{ClockId, clock_gettime};

use super::{
    Exposition,
    Kind::{Counter, Gauge, Histogram},
    Stats, identity, proc, unix_seconds,
};

impl Stats {
    pub(super) fn metrics(&self, usages: &[PodUsage]) -> Exposition {
        let (all, mut page) = (self.all_pods(), Exposition::default());
        page.family("kubelet_node_name", Gauge, "The node's name, as a label")
            .sample(&[("node", &self.config.node_name)], 1.0);
        page.family("kubelet_cgroup_version", Gauge, "The version of cgroups on the machine")
            .sample(&[], if Cgroup::new("/").is_v2() { 2.0 } else { 1.0 });
        pods(&mut page, &all);
        self.config.metrics.all().into_iter().for_each(|metric| page.metric(metric));
        if let Some(runtime) = self.runtime.stats() {
            operations(&mut page, &runtime.operations());
            runtime.metrics().into_iter().for_each(|metric| page.metric(metric));
        }

        storage(&mut page, usages);
        page.family("volume_manager_total_volumes", Gauge, "Pods' volumes, wanted and set up");
        for (plugin, count) in volume_counts(&self.config, &all) {
            for (state, count) in
                [("actual_state_of_world", count.actual), ("desired_state_of_world", count.desired)]
            {
                page.sample(&[("plugin_name", &plugin), ("state", state)], count.into());
            }
        }
        page.metric(&self.config.metrics.storage_operations);
        self.config.csi.iter().for_each(|csi| page.series(csi.operations(), &[]));

        self.more_metrics.iter().for_each(|add| add(&mut page));
        process(&mut page);
        self.start_time(&mut page);
        page
    }

    /// `/metrics/probes`
    pub(super) fn probes(&self) -> Exposition {
        let mut pods = self.all_pods();
        pods.retain(|pod| !is_finished(&pod.status));
        let mut page = Exposition::default();
        pods.first().inspect(|any| page.begin_metric(&any.probes.durations));
        for PodSnapshot { pod, probes, .. } in &pods {
            page.series(&probes.durations, &[("namespace", pod.namespace()), ("pod", pod.name())]);
        }
        pods.first().inspect(|any| page.begin_metric(&any.probes.results));
        for PodSnapshot { pod, probes, .. } in &pods {
            let labels =
                [("namespace", pod.namespace()), ("pod", pod.name()), ("pod_uid", pod.uid())];
            page.series(&probes.results, &labels);
        }
        self.start_time(&mut page);
        page
    }

    /// `/metrics/slis`
    pub(super) fn slis(&self) -> Exposition {
        let mut page = Exposition::default();
        self.health.write(&mut page);
        self.start_time(&mut page);
        page
    }

    fn start_time(&self, page: &mut Exposition) {
        page.family("process_start_time_seconds", Gauge, "When the agent started, in Unix time")
            .sample(&[], unix_seconds(self.started_at));
    }
}

fn pods(page: &mut Exposition, pods: &[PodSnapshot]) {
    let count =
        |holds: &dyn Fn(&PodSnapshot) -> bool| pods.iter().filter(|it| holds(it)).count() as f64;
    let is_static = |pod: &PodSnapshot| {
        let annotations = pod.pod.metadata.annotations.as_ref();
        let source = annotations.and_then(|all| all.get("kubernetes.io/config.source"));
        source.is_some_and(|source| source != "api")
    };
    for (name, help, counts_finished) in [
        ("kubelet_desired_pods", "Pods that the node has been given", true),
        ("kubelet_active_pods", "Pods that the node has been given and that are not over", false),
    ] {
        page.family(name, Gauge, help);
        for (label, wanted) in [("", false), ("true", true)] {
            let is_counted = |pod: &PodSnapshot| {
                is_static(pod) == wanted && (counts_finished || !is_finished(&pod.status))
            };
            page.sample(&[("static", label)], count(&is_counted));
        }
    }
    page.family("kubelet_running_pods", Gauge, "Pods that have a running sandbox")
        .sample(&[], count(&|pod| pod.observed.ready_sandbox().is_some()));
    let is_refused = |pod: &PodSnapshot| {
        let waits =
            status::containers(&pod.status).filter_map(|it| it.state.as_ref()?.waiting.as_ref());
        !is_finished(&pod.status)
            && waits.filter_map(|it| it.reason.as_ref()).any(|it| it == Refusal::REASON)
    };
    page.family("podwright_pods_refused", Gauge, "Pods that wait for what this node cannot give")
        .sample(&[], count(&is_refused));

    page.family("kubelet_running_containers", Gauge, "Containers, by their state");
    let states = pods.iter().flat_map(|pod| &pod.observed.runs).map(|run| match run.state {
        RunState::Created => "created",
        RunState::Running => "running",
        RunState::Exited(_) | RunState::Aborted => "exited",
        _ => "unknown",
    });
    for state in ["created", "exited", "running", "unknown"] {
        let containers = states.clone().filter(|it| *it == state).count();
        page.sample(&[("container_state", state)], containers as f64);
    }
}

fn operations(page: &mut Exposition, operations: &[Operation]) {
    let label = |operation: &Operation| ("operation_type", operation.name);
    page.family("kubelet_runtime_operations_total", Counter, "Calls to the container runtime");
    for operation in operations {
        page.sample(&[label(operation)], operation.durations.count as f64);
    }
    page.family("kubelet_runtime_operations_errors_total", Counter, "Those calls that failed");
    for operation in operations {
        page.sample(&[label(operation)], operation.errors as f64);
    }
    page.family(
        "kubelet_runtime_operations_duration_seconds",
        Histogram(&[]),
        "How long those calls took",
    );
    for operation in operations {
        page.histogram(&[label(operation)], &operation.durations);
    }
    if let Some(starts) = operations.iter().find(|operation| operation.name == "run_podsandbox") {
        page.family("kubelet_started_pods_total", Counter, "Attempts to start a sandbox")
            .sample(&[], starts.durations.count as f64);
        page.family("kubelet_started_pods_errors_total", Counter, "Those attempts that failed")
            .sample(&[], starts.errors as f64);
    }
}

fn storage(page: &mut Exposition, pods: &[PodUsage]) {
    let mut claims = Vec::new();
    page.family(
        "kubelet_container_log_filesystem_used_bytes",
        Gauge,
        "The size of a container's logs",
    );
    for pod in pods {
        let [namespace, name, uid] = identity(pod);
        for container in &pod.containers {
            let labels = [
                ("container", &*container.name),
                ("namespace", namespace),
                ("pod", name),
                ("uid", uid),
            ];
            page.sample(&labels, container.logs.bytes as f64);
        }
        claims.extend(
            pod.volumes.iter().filter_map(|it| Some(((namespace, it.claim.as_deref()?), it))),
        );
    }
    // Pods may share a claim.
    claims.sort_unstable_by_key(|(claim, _)| *claim);
    claims.dedup_by_key(|(claim, _)| *claim);
    type Figure = fn(&VolumeUsage) -> Option<f64>;
    let figures: [(_, Figure); 7] = [
        ("kubelet_volume_stats_available_bytes", |it| Some(it.disk.bytes.free as f64)),
        ("kubelet_volume_stats_capacity_bytes", |it| Some(it.disk.bytes.total as f64)),
        ("kubelet_volume_stats_used_bytes", |it| Some(it.used.bytes as f64)),
        ("kubelet_volume_stats_inodes", |it| Some(it.disk.inodes.total as f64)),
        ("kubelet_volume_stats_inodes_free", |it| Some(it.disk.inodes.free as f64)),
        ("kubelet_volume_stats_inodes_used", |it| Some(it.used.inodes as f64)),
        ("kubelet_volume_stats_health_status_abnormal", |it| it.is_abnormal.map(f64::from)),
    ];
    for (name, figure) in figures {
        page.family(name, Gauge, "Of the file system of a claim's volume");
        for ((namespace, claim), volume) in &claims {
            if let Some(value) = figure(volume) {
                page.sample(&[("namespace", namespace), ("persistentvolumeclaim", claim)], value);
            }
        }
    }
}

fn process(page: &mut Exposition) {
    let first = |file, key| proc::numbers(file, key).first().map(|number| *number as f64);
    let bytes = |key| Some(first("/proc/self/status", key)? * 1024.0);
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    page.family("process_cpu_seconds_total", Counter, "The agent's CPU time")
        .sample(&[], cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
    for (name, help, value) in [
        (
            "process_max_fds",
            "Its limit of open files",
            first("/proc/self/limits", "Max open files"),
        ),
        ("process_open_fds", "Its open files", open_files),
        ("process_resident_memory_bytes", "Its resident memory", bytes("VmRSS:")),
        ("process_virtual_memory_bytes", "Its virtual memory", bytes("VmSize:")),
    ] {
        if let Some(value) = value {
            page.family(name, Gauge, help).sample(&[], value);
        }
    }
}
