//! Makes a sandbox's namespaces. Only a process with one thread can make a user namespace, so a
//! forked one makes them all, and holds them until the agent has mounted them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    time::Duration,
};

use nix::{
    sched::{CloneFlags, unshare},
    unistd::{self, ForkResult, Gid, Uid},
};
use podwright_core::file::{about, at};
use podwright_host::{loopback, sysctl};
use podwright_runtime::IdRange;
use podwright_supervisor::Process;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::pause::Pause;
use crate::forker::{Forker, Job, fork_alone};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    User,
    Network,
    Uts,
    Ipc,
    Pid,
}

impl Kind {
    /// In `/proc/PID/ns`.
    pub(crate) fn file_name(self) -> &'static str {
        ["user", "net", "uts", "ipc", "pid"][self as usize]
    }

    fn flag(self) -> CloneFlags {
        use CloneFlags as F;
        [F::CLONE_NEWUSER, F::CLONE_NEWNET, F::CLONE_NEWUTS, F::CLONE_NEWIPC, F::CLONE_NEWPID]
            [self as usize]
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) kinds: Vec<Kind>,
    pub(super) hostname: String,
    pub(super) sysctls: BTreeMap<String, String>,
    /// The parent and the name of a cgroup for the pause process.
    pub(super) pause_cgroup: Option<(String, String)>,
}

/// The agent's end of the talk. The forked process writes a line with a PID whenever it waits for
/// the agent, which answers with an empty line. Any other line is an error. It ends if the agent
/// hangs up before the last answer.
struct Talk(BufReader<UnixStream>);

/// Namespaces that a process holds.
pub(super) struct Made {
    talk: Talk,
    pub(super) process: Process,
}

impl Talk {
    fn next_process(&mut self) -> io::Result<Process> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let process = line.trim().parse().ok().and_then(Pid::from_raw).and_then(Process::of);
        process.ok_or_else(|| failure(&line))
    }

    fn go_on(&mut self) -> io::Result<()> {
        self.0.get_mut().write_all(b"\n")
    }
}

fn failure(said: &str) -> io::Error {
    let why = if said.is_empty() { "its helper has ended" } else { said.trim() };
    io::Error::other(format!("cannot make the pod's namespaces: {why}"))
}

impl Request {
    pub(super) fn send(&self, forker: &Forker, users: Option<IdRange>) -> io::Result<Made> {
        let (mut ours, theirs) = UnixStream::pair()?;
        forker.fork(&Job::MakeNamespaces, [theirs.as_fd(), theirs.as_fd()])?;
        drop(theirs);
        ours.set_read_timeout(Some(PATIENCE))?;
        ours.write_all(&podwright_supervisor::encode(self)?)?;
        let mut talk = Talk(BufReader::with_capacity(512, ours));
        if let Some(IdRange { host_id, length }) = users {
            let pid = talk.next_process()?.pid();
            for map in ["uid_map", "gid_map"].map(|name| format!("/proc/{pid}/{name}")) {
                fs::write(&map, format!("0 {host_id} {length}")).map_err(about(&map))?;
            }
            talk.go_on()?;
        }
        Ok(Made { process: talk.next_process()?, talk })
    }
}

impl Made {
    pub(super) fn pin(&self, kind: Kind, path: &Path) -> io::Result<()> {
        pin(self.process, kind, path)
    }

    /// Lets the pause process begin, if there is one, and waits until it has no rights left.
    pub(super) fn keep(mut self) -> io::Result<()> {
        self.talk.go_on()?;
        let mut said = String::new();
        self.talk.0.read_to_string(&mut said)?;
        if said.is_empty() { Ok(()) } else { Err(failure(&said)) }
    }
}

/// Mounts a process's namespace at a new file.
pub(crate) fn pin(process: Process, kind: Kind, path: &Path) -> io::Result<()> {
    let pin = || {
        let namespace = File::open(format!("/proc/{}/ns/{}", process.pid(), kind.file_name()))?;
        // Asked once the namespace is held, so that it cannot be a later process's.
        process.open().ok_or_else(|| io::Error::other("its process has ended"))?;
        File::create_new(path)?;
        Ok(rustix::mount::mount_bind(podwright_host::mount::fd_path(namespace.as_fd()), path)?)
    };
    pin().map_err(at(path))
}

/// The forked process's end.
pub(crate) fn make(agent: UnixStream) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new(&agent).read_until(b'\n', &mut line)?;
    let request: Request = podwright_supervisor::decode(&line)?;
    let has = |kind| request.kinds.contains(&kind);
    let tell = |pid: unistd::Pid| writeln!(&agent, "{pid}");
    let wait = || (&agent).read_exact(&mut [0]);
    let pause =
        has(Kind::Pid).then(|| Pause::prepare(request.pause_cgroup.as_ref())).transpose()?;
    if has(Kind::User) {
        unshare(Kind::User.flag()).map_err(|error| about("unshare")(error.into()))?;
        tell(unistd::getpid()).and_then(|()| wait())?;
        unistd::setgid(Gid::from_raw(0))?;
        unistd::setuid(Uid::from_raw(0))?;
    }
    let others = request.kinds.iter().filter(|kind| **kind != Kind::User);
    unshare(others.map(|kind| kind.flag()).collect()).map_err(|it| about("unshare")(it.into()))?;
    if has(Kind::Uts) {
        rustix::system::sethostname(request.hostname.as_bytes())?;
    }
    if has(Kind::Network) {
        loopback::bring_up().map_err(about("lo"))?;
    }
    for (name, value) in &request.sysctls {
        sysctl::set(name, value).map_err(about(format_args!("the sysctl {name}")))?;
    }
    let Some(pause) = pause else { return tell(unistd::getpid()).and_then(|()| wait()) };
    match fork_alone()? {
        ForkResult::Parent { child } => tell(child),
        ForkResult::Child => wait().and_then(|()| pause.exec()),
    }
}
