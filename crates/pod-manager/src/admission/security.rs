//! Security settings that this node forbids or cannot enforce.

use std::{fs, path::Path};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    names::dotted_sysctl,
    pod::{PodExt, items},
};
use podwright_resources::Rejection;

/// The sysctls that cannot affect another pod.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

const IPC_SYSCTLS: [&str; 4] = ["kernel.sem", "kernel.shm*", "kernel.msg*", "fs.mqueue.*"];

pub(super) fn check_sysctls(pod: &Pod, allowed_unsafe: &[String]) -> Result<(), Rejection> {
    let spec = pod.spec();
    for sysctl in spec.security_context.iter().flat_map(|context| items(&context.sysctls)) {
        let name = dotted_sysctl(&sysctl.name);
        let matches = |pattern: &str| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == pattern,
        };
        let is_listed = SAFE_SYSCTLS.into_iter().any(matches)
            || allowed_unsafe.iter().any(|pattern| matches(&dotted_sysctl(pattern)));
        // One that belongs to no namespace would change the whole node, so no list can allow it.
        let namespace = if matches("net.*") {
            Some(("Net", spec.host_network))
        } else {
            IPC_SYSCTLS.into_iter().any(matches).then_some(("IPC", spec.host_ipc))
        };
        let problem = match namespace.filter(|_| is_listed) {
            None => "not allowlisted".to_owned(),
            Some((namespace, Some(true))) => format!("not allowed with host {namespace} enabled"),
            Some(_) => continue,
        };
        let message = format!("forbidden sysctl: {name:?} {problem}");
        return Err(Rejection::new("SysctlForbidden", message));
    }
    Ok(())
}

pub(super) fn check_app_armor(pod: &Pod, is_enabled: fn() -> bool) -> Result<(), Rejection> {
    let spec = pod.spec();
    let contexts = pod
        .all_containers()
        .map(|container| &container.security_context)
        .chain(items(&spec.ephemeral_containers).iter().map(|c| &c.security_context));
    let mut profiles = contexts
        .flatten()
        .map(|context| &context.app_armor_profile)
        .chain(spec.security_context.iter().map(|context| &context.app_armor_profile))
        .flatten();
    let is_required = profiles.any(|profile| profile.type_ != "Unconfined")
        || pod.metadata.annotations.iter().flatten().any(|(key, value)| {
            key.starts_with("container.apparmor.security.beta.kubernetes.io/")
                && value != "unconfined"
        });
    if is_required && !is_enabled() {
        let message = "Cannot enforce AppArmor: AppArmor is not enabled on the host";
        return Err(Rejection::new("AppArmor", message));
    }
    Ok(())
}

/// Reads only sysfs, which does not block.
pub(super) fn host_has_app_armor() -> bool {
    Path::new("/sys/kernel/security/apparmor").exists()
        && fs::read("/sys/module/apparmor/parameters/enabled").is_ok_and(|on| on.starts_with(b"Y"))
}
