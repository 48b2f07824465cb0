//! `/metrics/resource`, which metrics-server reads.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use pod_manager::usage::PodUsage;
use podwright_core::usage::Memory;
use podwright_host::{Cgroup, cgroup::Swap};

use super::{Exposition, Kind, identity, proc, unix_seconds};

struct Row<'a> {
    labels: Vec<(&'static str, &'a str)>,
    time: Timestamp,
    cpu_time: Option<Duration>,
    memory: Option<Memory>,
    swap: Option<Swap>,
    started_at: Option<Timestamp>,
}

/// Blocks. `pods` is `None` if they could not be measured.
pub(super) fn page(pods: Option<&[PodUsage]>) -> Exposition {
    let (mut page, time) = (Exposition::default(), Timestamp::now());
    let row = |labels, cpu_time, memory, swap| Row {
        labels,
        time,
        cpu_time,
        memory,
        swap,
        started_at: None,
    };
    let node_swap = podwright_host::node_swap();
    // On a machine without swap, each cgroup has what the machine has, and need not be read.
    let has_swap = node_swap.is_some_and(|swap| swap.limit > Some(0));
    let swap = |cgroup: Option<&Cgroup>| if has_swap { cgroup?.swap() } else { node_swap };
    let (mut of_pods, mut of_containers) = (Vec::new(), Vec::new());
    for pod in pods.unwrap_or_default() {
        let [namespace, name, _] = identity(pod);
        let labels = vec![("namespace", namespace), ("pod", name)];
        of_pods.push(row(labels, pod.cpu_time, pod.memory, swap(pod.cgroup.as_ref())));
        let mut cgroups = if has_swap { pod.container_cgroups() } else { Vec::new() }.into_iter();
        for container in &pod.containers {
            let labels =
                vec![("container", &*container.name), ("namespace", namespace), ("pod", name)];
            let (usage, started_at) = (&container.usage, container.started_at);
            let swap = swap(cgroups.next().flatten().as_ref());
            let figures = row(labels, usage.cpu_time, usage.memory, swap);
            of_containers.push(Row { time: usage.time, started_at, ..figures });
        }
    }
    let node_memory = podwright_host::node_memory();
    let of_node = vec![row(Vec::new(), proc::node_cpu_time(), node_memory, node_swap)];

    for (cpu, memory, rows) in [
        ("container_cpu_usage_seconds_total", "container_memory_working_set_bytes", &of_containers),
        ("node_cpu_usage_seconds_total", "node_memory_working_set_bytes", &of_node),
        ("pod_cpu_usage_seconds_total", "pod_memory_working_set_bytes", &of_pods),
    ] {
        page.family(cpu, Kind::Counter, "CPU time used, on all cores together");
        for (row, used) in rows.iter().filter_map(|row| Some((row, row.cpu_time?))) {
            page.line("", &row.labels, used.as_secs_f64(), Some(row.time));
        }
        page.family(memory, Kind::Gauge, "Memory in use, less the inactive file cache");
        for (row, used) in rows.iter().filter_map(|row| Some((row, row.memory?))) {
            page.line("", &row.labels, used.working_set as f64, Some(row.time));
        }
    }
    for (name, rows) in [
        ("container_swap_usage_bytes", &of_containers),
        ("node_swap_usage_bytes", &of_node),
        ("pod_swap_usage_bytes", &of_pods),
    ] {
        page.family(name, Kind::Gauge, "Swap in use");
        for (row, swap) in rows.iter().filter_map(|row| Some((row, row.swap?))) {
            page.line("", &row.labels, swap.used as f64, Some(row.time));
        }
    }
    page.family("container_swap_limit_bytes", Kind::Gauge, "The most swap that it may use, or 0");
    for (row, swap) in of_containers.iter().filter_map(|row| Some((row, row.swap?))) {
        page.line("", &row.labels, swap.limit.unwrap_or(0) as f64, Some(row.time));
    }
    page.family("container_start_time_seconds", Kind::Gauge, "When it started, in Unix time");
    for (row, started_at) in of_containers.iter().filter_map(|row| Some((row, row.started_at?))) {
        page.sample(&row.labels, unix_seconds(started_at));
    }
    page.family("resource_scrape_error", Kind::Gauge, "1 if the pods could not be measured")
        .sample(&[], u8::from(pods.is_none()).into());
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_is_reported_even_if_its_pods_cannot_be() {
        let text = page(None).text;
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        let samples: Vec<Vec<_>> = samples.map(|line| line.split(' ').collect()).collect();
        let [cpu, memory, swap, error] = &samples[..] else { panic!("{text}") };
        assert_eq!((cpu[0], cpu.len()), ("node_cpu_usage_seconds_total", 3));
        assert_eq!((memory[0], memory.len()), ("node_memory_working_set_bytes", 3));
        assert_eq!((swap[0], swap.len()), ("node_swap_usage_bytes", 3));
        assert_eq!(*error, ["resource_scrape_error", "1"]);
    }
}
