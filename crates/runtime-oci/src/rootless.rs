//! Running without root, as the root of a user namespace. It all blocks.

use std::{
    env, fs, io,
    ops::Range,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
};

use k8s_openapi::api::core::v1::{ContainerPort, Pod};
use nix::{
    sched::{CloneFlags, setns, unshare},
    unistd::{self, getegid, geteuid},
};
use podwright_core::{
    file::about,
    pod::{PodExt, items},
};
use podwright_host::subordinate_ids;
use podwright_runtime::{Refusal, Source};
use podwright_supervisor::{Store, User};
use rustix::mount::{MountPropagationFlags, mount_change};

use crate::{Config, forker, program};

pub(crate) const MORE_IDS: &str = "install newuidmap (the package uidmap), and give this user a range in /etc/subuid and /etc/subgid";

/// Makes this process the root of a user namespace, with mounts of its own, for a runtime with
/// [rootless](Config::rootless) settings. If containers of that runtime still run, it joins theirs.
///
/// The process must have no other thread. It gets the user's subordinate IDs too, if `newuidmap`
/// is installed and the user has any.
pub fn enter_user_namespace(config: &Config) -> io::Result<()> {
    let folder = env::current_dir();
    if let Some(supervisor) = Store(config.pods_dir()).any_supervisor() {
        let joined = setns(supervisor, CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS);
        joined.map_err(|it| about("cannot join the namespaces of the pods that run")(it.into()))?;
        return folder.map_or(Ok(()), env::set_current_dir);
    }
    let enter = || {
        setns(new_user_namespace(config)?, CloneFlags::CLONE_NEWUSER)?;
        unshare(CloneFlags::CLONE_NEWNS)?;
        Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    };
    enter().map_err(|error: io::Error| {
        let cure = "run as root, or allow user namespaces: see user.max_user_namespaces, and \
                    kernel.apparmor_restrict_unprivileged_userns on Ubuntu";
        io::Error::new(error.kind(), format!("cannot enter a user namespace: {error}; {cure}"))
    })
}

/// Only a process outside a namespace can give it more than one ID, so a child makes it.
fn new_user_namespace(config: &Config) -> io::Result<fs::File> {
    // A forker that is asked for nothing waits until its socket closes.
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(&config.helper);
    command.arg(forker::VERB).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
    #[expect(unsafe_code, reason = "the standard library cannot make namespaces")]
    // SAFETY: it makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| Ok(unshare(CloneFlags::CLONE_NEWUSER)?));
    }
    let mut child = command.spawn()?;
    let namespace =
        map_ids(child.id()).and_then(|()| fs::File::open(format!("/proc/{}/ns/user", child.id())));
    drop(ours);
    child.wait()?;
    namespace
}

fn map_ids(pid: u32) -> io::Result<()> {
    let own = [geteuid().as_raw(), getegid().as_raw()];
    if let Some(ranges) = subordinate_ranges() {
        return ranges.into_iter().zip(own).try_for_each(|((program, range), own)| {
            let numbers = [pid.into(), 0, own.into(), 1, 1, range.start, range.end - range.start];
            program::run(program::command(&program).args(numbers.map(|it| it.to_string())), &[])
                .map(drop)
        });
    }
    fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
    let mut maps = ["uid_map", "gid_map"].into_iter().zip(own);
    maps.try_for_each(|(name, own)| fs::write(format!("/proc/{pid}/{name}"), format!("0 {own} 1")))
}

/// For users and for groups: the program that maps them, and this user's range.
fn subordinate_ranges() -> Option<[(std::path::PathBuf, Range<u64>); 2]> {
    let user = unistd::User::from_uid(geteuid()).ok()??;
    let find = |program, file| {
        let text = fs::read_to_string(file).ok()?;
        let range =
            subordinate_ids::from_file(&text, [&user.name, &user.uid.to_string()]).ok()??;
        Some((program::find(program)?, range))
    };
    Some([find("newuidmap", "/etc/subuid")?, find("newgidmap", "/etc/subgid")?])
}

/// Whether this process's user namespace has an ID, by one of its maps.
fn is_mapped(map: &str, id: u32) -> bool {
    let text = fs::read_to_string(format!("/proc/self/{map}")).unwrap_or_default();
    text.lines().any(|line| {
        let numbers =
            Vec::from_iter(line.split_whitespace().filter_map(|it| it.parse::<u64>().ok()));
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&id.into()))
    })
}

pub(crate) fn has_group(gid: u32) -> bool {
    is_mapped("gid_map", gid)
}

/// Fails for a user that the namespace lacks. With one ID, no groups can be set at all.
/// Groups that the image gives are then left out, but none that the pod has `asked` for.
pub(crate) fn fit(user: &mut User, asked: &[u32]) -> io::Result<()> {
    if let Some(gid) = asked.iter().find(|gid| !has_group(**gid)) {
        return Err(io::Error::other(format!(
            "cannot give the group {gid} without root; {MORE_IDS}"
        )));
    }
    if !is_mapped("uid_map", user.uid) || !has_group(user.gid) {
        let User { uid, gid, .. } = user;
        return Err(io::Error::other(format!(
            "cannot run as {uid}:{gid} without root; {MORE_IDS}"
        )));
    }
    let can_set_groups = has_group(1);
    user.groups.retain(|gid| can_set_groups && has_group(*gid));
    Ok(())
}

/// What a pod cannot have on the host's network. One from an API server must ask for that network,
/// where Pod Security admission sees it.
pub(crate) fn refusal(pod: &Pod, source: Source) -> Option<Refusal> {
    const WHY: &str = "without root, pods are on the host's network";
    if source == Source::Api && !pod.uses_host_network() {
        return Some(Refusal::new("spec.hostNetwork", format!("it must be true: {WHY}")));
    }
    // Only the owner of such a namespace may mount its `/proc` or `/dev/mqueue`.
    let shared = [("spec.hostPID", pod.spec().host_pid), ("spec.hostIPC", pod.spec().host_ipc)];
    if let Some((field, _)) = shared.into_iter().find(|(_, value)| *value == Some(true)) {
        return Some(Refusal::new(field, "it needs an agent with root"));
    }
    let is_mapped = |port: &ContainerPort| {
        port.host_port.is_some_and(|it| ![0, port.container_port].contains(&it))
    };
    let mut sysctls = pod.spec().security_context.iter().flat_map(|it| items(&it.sysctls));
    if runtime_linux::host_ports(pod).any(is_mapped) {
        Some(Refusal::new("spec.containers[].ports[].hostPort", WHY))
    } else {
        sysctls
            .any(|it| it.name.starts_with("net"))
            .then(|| Refusal::new("spec.securityContext.sysctls", WHY))
    }
}

pub(crate) fn has_limits(pod: &Pod) -> bool {
    pod.all_containers().any(|it| it.resources.as_ref().is_some_and(|it| it.limits.is_some()))
}
