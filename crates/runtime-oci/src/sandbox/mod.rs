//! A pod's sandbox: namespaces that are held by mounts, a network, and the files that its
//! containers share. It all blocks.

pub(crate) mod namespaces;
pub(crate) mod pause;

use std::{
    fs::{self, File, Permissions},
    io,
    net::{IpAddr, TcpStream},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use podwright_core::{
    file::{about, at, found, replace},
    pod::PodExt,
};
use podwright_host::loopback;
use podwright_runtime::{Dns, SandboxSpec};
use podwright_supervisor::{Entry, PATIENCE, Record, SandboxRecord, Store};
use rustix::{
    mount::{MountFlags, mount},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use self::namespaces::{Kind, Request};
use crate::{
    cni::Attachment,
    node::{Node, READY, make_private_dir, wipe},
};

/// In a sandbox's own folder.
pub(crate) const HOSTNAME: &str = "hostname";
pub(crate) const RESOLV_CONF: &str = "resolv.conf";
/// In its run folder.
pub(crate) const SHM: &str = "shm";
/// Likewise. It holds the path of the pod's cgroup, for a process that lacks the agent's settings.
const CGROUP: &str = "cgroup";

/// For a start with all its plugins. It must end before its caller gives up, or a DEL would overtake
/// the ADD and leave an address behind.
const START_TIME: Duration = PATIENCE.saturating_sub(Duration::from_secs(20));

/// Where CNI plugins that run in pods look for network namespaces.
const NETNS_DIR: &str = "/var/run/netns";
/// As under containerd 2, any user of a pod with its own network may listen on any port, and ping.
/// A user namespace does not have all those groups.
const LOW_PORTS: (&str, &str) = ("net.ipv4.ip_unprivileged_port_start", "0");
const PING: (&str, &str) = ("net.ipv4.ping_group_range", "0 2147483647");

impl Node {
    /// The namespaces that a pod does not share with the host.
    pub(crate) fn namespaces_of(&self, spec: &SandboxSpec) -> Vec<Kind> {
        let (pod, on_host) = (spec.pod.spec(), spec.pod.uses_host_network());
        let shares_processes =
            pod.share_process_namespace == Some(true) && pod.host_pid != Some(true);
        let all = [
            (Kind::User, spec.user_namespace.is_some()),
            (Kind::Network, !on_host && !self.config.is_rootless()),
            (Kind::Uts, !on_host),
            (Kind::Ipc, pod.host_ipc != Some(true)),
            (Kind::Pid, shares_processes),
        ];
        all.into_iter().filter_map(|(kind, is_own)| is_own.then_some(kind)).collect()
    }

    /// The mount that holds one of a sandbox's namespaces.
    pub(crate) fn pin(&self, sandbox: &str, kind: Kind) -> PathBuf {
        match kind {
            Kind::Network => Path::new(NETNS_DIR).join(format!("cni-{sandbox}")),
            _ => self.run_dir(sandbox).join(kind.file_name()),
        }
    }

    /// It is on record before anything of it exists, so that a crash leaves nothing unknown.
    pub(crate) fn start_sandbox(&self, store: &Store, spec: &SandboxSpec) -> io::Result<()> {
        self.tool(&spec.handler)?;
        let (entry, mut record) = (store.create(spec.pod.uid())?, SandboxRecord::new(spec));
        let mut start = || {
            record.stopped = true;
            record.write(&entry.folder)?;
            (record.ips, record.stopped) = (self.set_up(&entry, spec)?, false);
            record.write(&entry.folder)
        };
        start().inspect_err(|_| {
            // What cannot be undone now stays on record, for the manager to stop.
            if self.tear_down(&entry).is_ok() {
                let _removed_with_the_pod = store.discard(&entry);
            }
        })
    }

    fn set_up(&self, entry: &Entry, spec: &SandboxSpec) -> io::Result<Vec<IpAddr>> {
        let deadline = Instant::now() + START_TIME;
        let (run_dir, kinds) = (self.run_dir(&entry.id), self.namespaces_of(spec));
        let has = |kind| kinds.contains(&kind);
        let network = has(Kind::Network).then(|| Attachment::new(self, entry, spec)).transpose()?;
        make_private_dir(&run_dir, spec.user_namespace)?;
        write_shared(&entry.folder.join(HOSTNAME), &format!("{}\n", hostname(spec)))?;
        write_shared(&entry.folder.join(RESOLV_CONF), &resolv_conf(&spec.dns))?;
        if has(Kind::Ipc) {
            let (path, flags) =
                (run_dir.join(SHM), MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC);
            fs::create_dir(&path).map_err(at(&path))?;
            let mounted = mount("shm", &path, "tmpfs", flags, c"mode=1777,size=65536k");
            mounted.map_err(|error| at(&path)(error.into()))?;
        }
        if has(Kind::Network) {
            fs::create_dir_all(NETNS_DIR).map_err(about(NETNS_DIR))?;
        }

        let linux = &self.config.linux;
        let pod_cgroup = linux.pod_cgroup(linux.cgroup_driver, spec.qos_class, spec.pod.uid());
        let pod_cgroup = (!self.config.is_rootless()).then_some(pod_cgroup);
        if let Some(path) = &pod_cgroup {
            replace(&run_dir.join(CGROUP), path.as_bytes(), 0o600).map_err(at(&run_dir))?;
        }
        let mut sysctls = linux.sysctls(spec.pod.spec());
        for (name, value) in [LOW_PORTS].into_iter().chain((!has(Kind::User)).then_some(PING)) {
            sysctls.entry(name.into()).or_insert(value.into());
        }
        sysctls.retain(|name, _| has(Kind::Network) || !name.starts_with("net."));
        let request = Request {
            kinds: kinds.clone(),
            hostname: spec.hostname.clone(),
            sysctls,
            pause_cgroup: pod_cgroup.map(|path| (path, entry.id.clone())),
        };
        let made = request.send(&self.forker, spec.user_namespace)?;
        kinds.iter().try_for_each(|kind| made.pin(*kind, &self.pin(&entry.id, *kind)))?;
        let ips = match network {
            Some(network) => {
                network.add(&entry.folder, &self.pin(&entry.id, Kind::Network), deadline)?
            }
            None if spec.pod.uses_host_network() => Vec::new(),
            None => self.config.node_ips.borrow().clone(),
        };
        // The pause process ends with this one until it is kept.
        let (pause, ready) = (has(Kind::Pid).then_some(made.process), run_dir.join(READY));
        fs::write(&ready, serde_json::to_vec(&pause)?).map_err(at(&ready))?;
        made.keep().map(|()| ips)
    }

    /// The pod's cgroup, until this sandbox is torn down.
    pub(crate) fn pod_cgroup(&self, sandbox: &str) -> io::Result<Option<String>> {
        let path = self.run_dir(sandbox).join(CGROUP);
        found(fs::read_to_string(&path)).map_err(at(&path))
    }

    /// Frees all that a sandbox has on the host, once its containers have ended. It may be repeated.
    pub(crate) fn tear_down(&self, entry: &Entry) -> io::Result<()> {
        self.readiness(&entry.id).flatten().into_iter().for_each(|pause| pause.kill());
        let network = self.pin(&entry.id, Kind::Network);
        Attachment::delete(&entry.folder, &network)?;
        if !self.config.is_rootless() {
            wipe(&network)?;
        }
        wipe(&self.run_dir(&entry.id))
    }

    /// Connects to a port of the sandbox's loopback address.
    pub(crate) fn connect(&self, entry: &Entry, port: u16) -> io::Result<TcpStream> {
        let record = SandboxRecord::read(&entry.folder)?.filter(|it| !it.stopped);
        let record = record.ok_or_else(|| io::Error::other("the sandbox is not running"))?;
        if record.ips.is_empty() || self.config.is_rootless() {
            return loopback::connect(port);
        }
        let pin = self.pin(&entry.id, Kind::Network);
        let namespace = found(File::open(&pin)).map_err(at(&pin))?;
        let namespace = namespace.ok_or_else(|| io::Error::other("the sandbox has no network"))?;
        // On a thread of its own, which takes the namespace with it.
        let connect = move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            loopback::connect(port)
        };
        let thread = thread::Builder::new().spawn(connect)?;
        thread.join().map_err(|_| io::Error::other("the connection's thread has panicked"))?
    }
}

pub(crate) fn hostname(spec: &SandboxSpec) -> String {
    match spec.hostname.is_empty() {
        true => rustix::system::uname().nodename().to_string_lossy().into_owned(),
        false => spec.hostname.clone(),
    }
}

/// Any user of a container may read it, whatever the agent's umask.
fn write_shared(path: &Path, text: &str) -> io::Result<()> {
    let written = fs::write(path, text);
    written
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
        .map_err(at(path))
}

fn resolv_conf(Dns { servers, searches, options }: &Dns) -> String {
    let line = |name: &str, words: &[String]| {
        (!words.is_empty()).then(|| format!("{name} {}\n", words.join(" ")))
    };
    let servers = servers.chunks(1).map(|server| line("nameserver", server));
    let lines = [line("search", searches)].into_iter().chain(servers);
    lines.chain([line("options", options)]).flatten().collect()
}
