//! How the machine's CPUs and memory are laid out.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use podwright_core::id_set::{self, IdSet};

use crate::pseudo_file::Meminfo;

/// The online CPUs and NUMA nodes, each in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// The hardware threads.
    pub cpus: Vec<Cpu>,
    /// There is always one.
    pub nodes: Vec<NumaNode>,
}

/// One hardware thread. A group of CPUs has the number of its first CPU, but for a NUMA node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: u32,
    /// Its physical core.
    pub core: u32,
    /// Its last-level cache.
    pub cache: u32,
    /// Its socket.
    pub socket: u32,
    /// Its NUMA node.
    pub node: u32,
}

/// Memory that is equally close to some of the CPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NumaNode {
    /// The kernel's number for it.
    pub id: u32,
    /// In bytes, huge pages included.
    pub memory: u64,
    /// The number of huge pages, by their size in bytes.
    pub huge_pages: BTreeMap<u64, u64>,
    /// To each of [`Topology::nodes`]. Its own memory is at 10.
    pub distances: Vec<u32>,
}

/// A file of sysfs is missing or makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the machine's topology from {path}")]
pub struct TopologyError {
    path: PathBuf,
    source: io::Error,
}

impl Topology {
    /// Blocks. `sysfs` is `/sys`.
    pub fn read(sysfs: &Path) -> Result<Self, TopologyError> {
        let system = sysfs.join("devices/system");
        let online = list(system.join("cpu/online"))?;
        let mut topology = Self::default();
        for id in online {
            topology.cpus.push(cpu(id, &system.join(format!("cpu/cpu{id}")))?);
        }
        if !system.join("node").exists() {
            // A kernel without NUMA.
            let memory = Meminfo::read().bytes("MemTotal").unwrap_or(0);
            let huge_pages = huge_pages(&sysfs.join("kernel/mm/hugepages"));
            topology.nodes.push(NumaNode { id: 0, memory, huge_pages, distances: vec![10] });
            return Ok(topology);
        }
        for id in list(system.join("node/online"))? {
            let folder = system.join(format!("node/node{id}"));
            let cpus = list(folder.join("cpulist"))?;
            topology.cpus.iter_mut().filter(|it| cpus.contains(&it.id)).for_each(|it| it.node = id);
            topology.nodes.push(node(id, &folder)?);
        }
        Ok(topology)
    }

    /// The numbers of all its CPUs.
    pub fn cpu_ids(&self) -> IdSet {
        self.cpus.iter().map(|cpu| cpu.id).collect()
    }

    /// The numbers of the NUMA nodes that have memory.
    pub fn memory_node_ids(&self) -> IdSet {
        self.nodes.iter().filter(|node| node.memory > 0).map(|node| node.id).collect()
    }

    /// A made-up machine, for simulations. As on x86, the first threads of all cores come first.
    /// Each NUMA node has `cores` cores, two last-level caches and `memory` bytes.
    pub fn uniform(sockets: u32, nodes: u32, cores: u32, threads: u32, memory: u64) -> Self {
        let socket_of = |node: u32| node * sockets / nodes;
        let cpu = |id: u32| {
            let core = id % (nodes * cores);
            let (node, half) = (core / cores, cores.div_ceil(2));
            let cache = node * cores + core % cores / half * half;
            let socket = (socket_of(node) * nodes).div_ceil(sockets) * cores;
            Cpu { id, core, cache, socket, node }
        };
        let node = |id| {
            let distance = |other| match other == id {
                true => 10,
                false if socket_of(other) == socket_of(id) => 12,
                false => 32,
            };
            let distances = (0..nodes).map(distance).collect();
            NumaNode { id, memory, huge_pages: BTreeMap::new(), distances }
        };
        Self {
            cpus: (0..nodes * cores * threads).map(cpu).collect(),
            nodes: (0..nodes).map(node).collect(),
        }
    }
}

fn cpu(id: u32, folder: &Path) -> Result<Cpu, TopologyError> {
    let first = |file| list(folder.join(file)).map(|group| group.first().copied().unwrap_or(id));
    let socket = first("topology/core_siblings_list")?;
    let cache = first("cache/index3/shared_cpu_list").unwrap_or(socket);
    Ok(Cpu { id, core: first("topology/thread_siblings_list")?, cache, socket, node: 0 })
}

fn node(id: u32, folder: &Path) -> Result<NumaNode, TopologyError> {
    let memory = parsed(folder.join("meminfo"), |text| {
        let kib = text.split_once("MemTotal:")?.1.split_whitespace().next()?;
        kib.parse::<u64>().ok()?.checked_mul(1024)
    })?;
    let distances = parsed(folder.join("distance"), |text| {
        text.split_whitespace().map(|distance| distance.parse().ok()).collect()
    })?;
    Ok(NumaNode { id, memory, huge_pages: huge_pages(&folder.join("hugepages")), distances })
}

/// Each pool is a folder such as `hugepages-2048kB`.
pub(crate) fn huge_pages(pools: &Path) -> BTreeMap<u64, u64> {
    let pool = |pool: fs::DirEntry| {
        let name = pool.file_name();
        let kib: u64 =
            name.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let pages = parsed(pool.path().join("nr_hugepages"), |text| text.trim().parse().ok());
        Some((kib.checked_mul(1024)?, pages.ok()?))
    };
    fs::read_dir(pools).into_iter().flatten().flatten().filter_map(pool).collect()
}

fn list(path: PathBuf) -> Result<IdSet, TopologyError> {
    parsed(path, |text| id_set::parse(text).ok())
}

fn parsed<T>(path: PathBuf, parse: fn(&str) -> Option<T>) -> Result<T, TopologyError> {
    let value = fs::read_to_string(&path)
        .and_then(|text| parse(&text).ok_or_else(|| io::ErrorKind::InvalidData.into()));
    value.map_err(|source| TopologyError { path, source })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sysfs_gives_the_online_cpus_and_a_node_without_any() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = sysfs.path().join("devices/system").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("cpu/online", "0-2");
        for (id, siblings) in [(0, "0,2"), (1, "1"), (2, "0,2")] {
            write(&format!("cpu/cpu{id}/topology/thread_siblings_list"), siblings);
            write(&format!("cpu/cpu{id}/topology/core_siblings_list"), siblings);
        }
        assert_eq!(Topology::read(sysfs.path()).unwrap().nodes.len(), 1);

        write("node/online", "0,2-3");
        for (id, cpus) in [(0, "0,2"), (2, "1"), (3, "")] {
            write(&format!("node/node{id}/cpulist"), cpus);
            write(&format!("node/node{id}/distance"), "10 21 21");
            write(&format!("node/node{id}/meminfo"), &format!("Node {id} MemTotal:  {id} kB"));
        }
        write("node/node2/hugepages/hugepages-2048kB/nr_hugepages", "5");
        let topology = Topology::read(sysfs.path()).unwrap();
        let places: Vec<_> = topology.cpus.iter().map(|it| (it.core, it.cache, it.node)).collect();
        assert_eq!(places, [(0, 0, 0), (1, 1, 2), (0, 0, 0)]);
        let (huge_pages, distances) = ([(2 << 20, 5)].into(), vec![10, 21, 21]);
        assert_eq!(topology.nodes[1], NumaNode { id: 2, memory: 2048, huge_pages, distances });
        assert_eq!(topology.memory_node_ids(), [2, 3].into());

        write("node/node3/distance", "far");
        let error = Topology::read(sysfs.path()).unwrap_err().to_string();
        assert!(error.ends_with("node/node3/distance"), "{error}");
    }
}
