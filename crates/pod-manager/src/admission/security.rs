//! Security settings that this node forbids or cannot enforce.

use std::{fs, path::Path};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    containers,
    names::dotted_sysctl,
    pod::{PodExt, items},
    sysctl::{Namespace, matches},
};
use podwright_resources::Rejection;

/// The sysctls that cannot affect another pod, from this version of Linux on.
const SAFE_SYSCTLS: [(&str, [u32; 2]); 14] = [
    ("kernel.shm_rmid_forced", [0, 0]),
    ("net.ipv4.ip_local_port_range", [0, 0]),
    ("net.ipv4.ip_local_reserved_ports", [3, 16]),
    ("net.ipv4.ip_unprivileged_port_start", [0, 0]),
    ("net.ipv4.ping_group_range", [0, 0]),
    ("net.ipv4.tcp_fin_timeout", [4, 6]),
    ("net.ipv4.tcp_keepalive_intvl", [4, 5]),
    ("net.ipv4.tcp_keepalive_probes", [4, 5]),
    ("net.ipv4.tcp_keepalive_time", [4, 5]),
    ("net.ipv4.tcp_notsent_lowat", [4, 6]),
    ("net.ipv4.tcp_rmem", [4, 15]),
    ("net.ipv4.tcp_slow_start_after_idle", [4, 15]),
    ("net.ipv4.tcp_syncookies", [0, 0]),
    ("net.ipv4.tcp_wmem", [4, 15]),
];

pub(super) fn check_sysctls(
    pod: &Pod,
    allowed_unsafe: &[String],
    kernel_release: fn() -> String,
) -> Result<(), Rejection> {
    let spec = pod.spec();
    for sysctl in spec.security_context.iter().flat_map(|context| items(&context.sysctls)) {
        let name = dotted_sysctl(&sysctl.name);
        let is_safe = |(safe, since)| safe == name && version(&kernel_release()) >= since;
        let is_listed = SAFE_SYSCTLS.into_iter().any(is_safe)
            || allowed_unsafe.iter().any(|pattern| matches(&dotted_sysctl(pattern), &name));
        // One that belongs to no namespace would change the whole node, so no list can allow it.
        let namespace = match Namespace::of(&name) {
            Some(Namespace::Net) => Some(("Net", spec.host_network)),
            Some(Namespace::Ipc) => Some(("IPC", spec.host_ipc)),
            Some(Namespace::Uts | Namespace::User) | None => None,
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

/// The first two numbers of a release such as `6.1.0-18-amd64`.
fn version(release: &str) -> [u32; 2] {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    [(); 2].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

/// Reads only procfs, which does not block.
pub(super) fn kernel_release() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default()
}

pub(super) fn check_app_armor(pod: &Pod, is_enabled: fn() -> bool) -> Result<(), Rejection> {
    let of_pod = pod.spec().security_context.as_ref().and_then(|it| it.app_armor_profile.clone());
    let mut profiles = containers::with_roles(pod)
        .filter_map(|(_, it)| it.security_context.as_ref()?.app_armor_profile.clone())
        .chain(of_pod);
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
