//! Turns the manager's specs into records.

use std::{io, path::Path};

use k8s_openapi::api::core::v1::PodSpec;
use podwright_core::{
    compute::Compute,
    pod::{PodExt, items},
};
use podwright_host::cgroup::{Hierarchy, Leaf, Limits};
use podwright_runtime::{ContainerSpec, Mount, SandboxSpec};
use podwright_supervisor::{ContainerRecord, Entry, ID_VARIABLE, LogLimits, Record, User};

use crate::{
    Config,
    record::{Bind, Footprint, Launch},
    refusal::{SERVICE_ACCOUNT_DIR, check_container},
    rights::Rights,
};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Fills a new container's folder. It blocks.
pub(crate) fn write_container(
    entry: &Entry,
    sandbox: &SandboxSpec,
    spec: &ContainerSpec,
    config: &Config,
    rights: &Rights,
) -> io::Result<()> {
    let (name, pod) = (&spec.container.name, sandbox.pod.spec());
    // An ephemeral container is first checked here, so that its refusal holds up no other.
    check_container(name, &spec.container, pod, rights).map_err(io::Error::other)?;
    let (user, home) = user(spec, pod, rights)?;
    let working_dir = spec.container.working_dir.clone().filter(|dir| !dir.is_empty());
    let launch = Launch {
        command: [&spec.command[..], &spec.args].concat(),
        env: environment(&entry.id, spec, home, rights),
        working_dir: working_dir.unwrap_or_else(|| "/".into()),
        switch_user: rights.is_root(),
        no_new_privileges: spec.security.allow_privilege_escalation == Some(false),
        binds: if rights.can_mount { binds(spec, pod) } else { Vec::new() },
        options: podwright_supervisor::Options {
            stdin: spec.container.stdin == Some(true),
            stdin_once: spec.container.stdin_once == Some(true),
            tty: spec.container.tty == Some(true),
            ..Default::default()
        },
    };
    launch.write(&entry.folder)?;

    let limits = Limits::of(Compute::of_container(&spec.container));
    let cgroups = match &config.cgroup_root {
        Some(root) => Leaf::create(&Hierarchy::mounted(), root, &entry.id, limits)?,
        None => Leaf::default(),
    };
    let has_ceiling = limits.memory.is_some() || limits.cpu_quota.is_some();
    if config.cgroup_root.is_none() && has_ceiling && spec.attempt == 0 {
        let pod = sandbox.pod.name();
        tracing::warn!(?pod, container = ?name, "resources.limits is not enforced without a cgroupRoot");
    }
    let mount_points = launch.binds.into_iter().map(|bind| bind.target).collect();
    let log_limits = LogLimits { size: config.log_max_size, files: config.log_max_files };
    let footprint = Footprint { cgroups, mount_points };
    let record = ContainerRecord::new(sandbox, spec, user, log_limits, footprint);
    record.write(&entry.folder).inspect_err(|_| record.own.cgroups.remove())
}

/// Who the container runs as, and that user's home folder.
fn user(spec: &ContainerSpec, pod: &PodSpec, rights: &Rights) -> io::Result<(User, String)> {
    // The largest 32-bit value would mean "leave it as it is", which is root.
    let id = |id: i64| {
        let valid = i32::try_from(id).ok().and_then(|id| u32::try_from(id).ok());
        valid.ok_or_else(|| io::Error::other(format!("{id} is no user or group ID")))
    };
    let uid = spec.security.run_as_user.map_or(Ok(rights.user.uid), id)?;
    let account = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    let home = account.as_ref().and_then(|it| it.dir.to_str()).unwrap_or("/").to_owned();
    if !rights.is_root() {
        return Ok((rights.user.clone(), home));
    }
    let own_group = account.map_or(uid, |account| account.gid.as_raw());
    let gid = spec.security.run_as_group.map_or(Ok(own_group), id)?;
    let extra = (pod.security_context.iter())
        .flat_map(|it| it.fs_group.iter().chain(items(&it.supplemental_groups)));
    let groups = extra.copied().map(id).collect::<io::Result<_>>()?;
    Ok((User { uid, gid, groups }, home))
}

/// Of the agent's own environment, only `PATH` is passed on. A later entry wins.
fn environment(
    id: &str,
    spec: &ContainerSpec,
    home: String,
    rights: &Rights,
) -> Vec<(String, String)> {
    let path = std::env::var("PATH").unwrap_or_else(|_| DEFAULT_PATH.into());
    let mut env = vec![("PATH".into(), path), ("HOME".into(), home)];
    env.extend(spec.env.iter().cloned());
    env.push((ID_VARIABLE.into(), id.into()));
    for Mount { host_path, container_path, .. } in &spec.mounts {
        let name = if Path::new(container_path) == Path::new(SERVICE_ACCOUNT_DIR) {
            "PODWRIGHT_SERVICE_ACCOUNT_DIR"
        } else if spec.termination_log.as_ref() == Some(host_path) {
            "PODWRIGHT_TERMINATION_LOG"
        } else {
            continue;
        };
        let place = if rights.can_mount { Path::new(container_path) } else { host_path };
        env.push((name.into(), place.display().to_string()));
    }
    env
}

/// Outer mounts come first. The host's own hosts file serves, unless the pod adds to it.
fn binds(spec: &ContainerSpec, pod: &PodSpec) -> Vec<Bind> {
    let is_needed = |mount: &&Mount| {
        mount.container_path != "/etc/hosts"
            || !items(&pod.host_aliases).is_empty()
            || items(&spec.container.volume_mounts).iter().any(|it| it.mount_path == "/etc/hosts")
    };
    let bind = |mount: &Mount| Bind {
        source: mount.host_path.clone(),
        target: mount.container_path.clone().into(),
        read_only: mount.read_only,
    };
    let mut binds: Vec<_> = spec.mounts.iter().filter(is_needed).map(bind).collect();
    binds.sort_by_key(|bind| bind.target.components().count());
    binds
}
