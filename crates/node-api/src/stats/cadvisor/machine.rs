//! The `machine_*` metrics.

use std::{collections::HashSet, path::Path};

use podwright_host::{MachineInfo, node_swap, topology::Topology};

use crate::stats::{Exposition, Kind::Gauge};

/// As of the first scrape.
pub(super) struct Machine {
    info: Option<MachineInfo>,
    cores_and_sockets: Option<[usize; 2]>,
}

impl Machine {
    /// Blocks.
    pub(super) fn read(root_dir: &Path) -> Self {
        let cores_and_sockets =
            Topology::read(Path::new("/sys")).ok().map(|Topology { cpus, .. }| {
                let cores: HashSet<_> = cpus.iter().map(|cpu| cpu.core).collect();
                let sockets: HashSet<_> = cpus.iter().map(|cpu| cpu.socket).collect();
                [cores.len(), sockets.len()]
            });
        Self { info: MachineInfo::read(root_dir).ok(), cores_and_sockets }
    }

    /// With the two metrics that tell of failures.
    pub(super) fn page(&self, lacks_pods: bool) -> Exposition {
        let mut page = Exposition::default();
        page.family("container_scrape_error", Gauge, "1 if the pods' cgroups cannot be found")
            .sample(&[], lacks_pods.into());
        page.family("machine_scrape_error", Gauge, "1 if the machine cannot be described")
            .sample(&[], self.info.is_none().into());
        let Some(info) = &self.info else { return page };
        page.family("cadvisor_version_info", Gauge, "The kernel and the distribution, as labels")
            .sample(&[("kernelVersion", &info.kernel_version), ("osVersion", &info.os_image)], 1.0);
        let labels = [
            ("boot_id", &*info.boot_id),
            ("machine_id", &info.machine_id),
            ("system_uuid", &info.system_uuid),
        ];
        let [cores, sockets] = [0, 1].map(|index| Some(self.cores_and_sockets?[index] as f64));
        let swap = node_swap().and_then(|swap| swap.limit).map(|bytes| bytes as f64);
        for (name, help, value) in [
            ("machine_cpu_cores", "Its logical CPUs", Some(info.cpus as f64)),
            ("machine_cpu_physical_cores", "Its physical cores", cores),
            ("machine_cpu_sockets", "Its CPU sockets", sockets),
            ("machine_memory_bytes", "Its memory", Some(info.memory as f64)),
            ("machine_swap_bytes", "Its swap", swap),
        ] {
            if let Some(value) = value {
                page.family(name, Gauge, help).sample(&labels, value);
            }
        }
        page
    }
}
