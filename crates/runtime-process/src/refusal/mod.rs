//! What a host process cannot honour, and which pods of a cluster may have the host.

use std::path::Path;

use k8s_openapi::api::core::v1::{
    Container, Pod, PodSpec, ResourceRequirements, SELinuxOptions, SecurityContext, Toleration,
    VolumeMount,
};
use podwright_core::pod::items;
use podwright_runtime::{Refusal, Source};

use crate::rights::Rights;

/// The key of the `NoSchedule` taint that a Node with this runtime carries. A pod from the API
/// server runs only if it tolerates the taint by this key, and sets `hostNetwork` and `hostPID`.
pub const TAINT_KEY: &str = "podwright.io/process-runtime";

/// Where the API server mounts a token in every pod.
pub(crate) const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

const NO_ISOLATION: &str = "the process runtime does not isolate, so it cannot enforce this";
const NEEDS_ROOT: &str = "the process runtime can grant this only when it runs as root";
const NEEDS_MOUNT: &str = "the process runtime can mount only as root, with CAP_SYS_ADMIN";
const CLOSED_ACCOUNT: &str = "without CAP_SYS_ADMIN, the process runtime cannot show the service \
    account to another user; remove runAsUser, or set automountServiceAccountToken: false";
const NO_POD_CGROUP: &str = "the process runtime limits containers, and not a pod as a whole";
const NO_HUGE_PAGES: &str = "the process runtime cannot limit huge pages";
const HOST_NETWORK: &str = "a host process has the host's name, ports and resolver";

/// Whether a field is refused, its path and why.
type Rule = (bool, &'static str, &'static str);

fn check(prefix: &str, rules: &[Rule]) -> Result<(), Refusal> {
    let broken = rules.iter().find(|(is_broken, ..)| *is_broken);
    broken.map_or(Ok(()), |(_, field, why)| Err(Refusal::new(format!("{prefix}.{field}"), *why)))
}

fn is_set(text: &Option<String>) -> bool {
    text.as_ref().is_some_and(|text| !text.is_empty())
}

/// The resources of which any amount is asked for.
fn amounts(resources: &Option<ResourceRequirements>) -> impl Iterator<Item = &String> {
    let lists = resources.iter().flat_map(|it| it.limits.iter().chain(&it.requests));
    lists.flatten().filter(|(_, amount)| amount.0 != "0").map(|(name, _)| name)
}

pub(crate) fn check_pod(pod: &Pod, source: Source, rights: &Rights) -> Result<(), Refusal> {
    let Some(spec) = &pod.spec else { return Ok(()) };
    // Whoever writes a manifest file owns the host already.
    if source == Source::Api {
        check_consent(spec)?;
    }
    for (key, profile) in pod.metadata.annotations.iter().flatten() {
        if key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && profile != "unconfined"
        {
            return Err(Refusal::new(format!("metadata.annotations[{key}]"), NO_ISOLATION));
        }
    }
    check_settings(spec, rights)?;
    for (list, containers) in
        [("initContainers", items(&spec.init_containers)), ("containers", &spec.containers)]
    {
        for (index, container) in containers.iter().enumerate() {
            check_container(&format!("spec.{list}[{index}]"), container, spec, rights)?;
        }
    }
    Ok(())
}

/// Without this, anyone who may create a pod would own the host, unseen by Pod Security admission.
fn check_consent(spec: &PodSpec) -> Result<(), Refusal> {
    const WHY: &str = "it must be true, since this node runs pods as processes of the host";
    let names_the_taint = |it: &Toleration| {
        it.key.as_deref() == Some(TAINT_KEY)
            && (it.operator.as_deref() == Some("Exists") || !is_set(&it.value))
            && matches!(it.effect.as_deref(), None | Some("" | "NoSchedule"))
    };
    if !items(&spec.tolerations).iter().any(names_the_taint) {
        let why = format!(
            "this node runs pods as processes of the host, and only those that tolerate \
             {TAINT_KEY} by its key"
        );
        return Err(Refusal::new("spec.tolerations", why));
    }
    check(
        "spec",
        &[
            (spec.host_network != Some(true), "hostNetwork", WHY),
            (spec.host_pid != Some(true), "hostPID", WHY),
        ],
    )
}

fn check_settings(spec: &PodSpec, rights: &Rights) -> Result<(), Refusal> {
    let own_resolver =
        matches!(spec.dns_policy.as_deref(), Some("None" | "ClusterFirstWithHostNet"));
    check(
        "spec",
        &[
            (is_set(&spec.runtime_class_name), "runtimeClassName", NO_ISOLATION),
            (is_set(&spec.hostname) && spec.host_network != Some(true), "hostname", HOST_NETWORK),
            (own_resolver, "dnsPolicy", HOST_NETWORK),
            (amounts(&spec.resources).next().is_some(), "resources", NO_POD_CGROUP),
            (spec.dns_config.iter().any(|it| *it != Default::default()), "dnsConfig", HOST_NETWORK),
            (
                !items(&spec.host_aliases).is_empty() && !rights.can_mount,
                "hostAliases",
                NEEDS_MOUNT,
            ),
        ],
    )?;
    let Some(shared) = spec.security_context.clone() else { return Ok(()) };
    let is_foreign = |gid: &i64| !rights.is_root() && !rights.is_in_group(*gid);
    let is_strict = shared.supplemental_groups_policy.as_deref() == Some("Strict");
    check(
        "spec.securityContext",
        &[
            (!items(&shared.sysctls).is_empty(), "sysctls", NO_ISOLATION),
            (shared.fs_group.iter().any(is_foreign), "fsGroup", NEEDS_ROOT),
            (
                items(&shared.supplemental_groups).iter().any(is_foreign),
                "supplementalGroups",
                NEEDS_ROOT,
            ),
            (is_strict && !rights.is_root(), "supplementalGroupsPolicy", NEEDS_ROOT),
        ],
    )?;
    let inherited = SecurityContext {
        run_as_user: shared.run_as_user,
        run_as_group: shared.run_as_group,
        se_linux_options: shared.se_linux_options,
        seccomp_profile: shared.seccomp_profile,
        app_armor_profile: shared.app_armor_profile,
        ..SecurityContext::default()
    };
    check_security("spec", &inherited, rights)
}

fn check_security(owner: &str, context: &SecurityContext, rights: &Rights) -> Result<(), Refusal> {
    let is_other =
        |id: Option<i64>, own: u32| !rights.is_root() && id.is_some_and(|id| id != i64::from(own));
    let changes_capabilities = (context.capabilities.iter())
        .any(|it| !items(&it.add).is_empty() || !items(&it.drop).is_empty());
    let has_label = context.se_linux_options.iter().any(|it| *it != SELinuxOptions::default());
    let has_filter = context.seccomp_profile.iter().any(|it| it.type_ != "Unconfined");
    let has_profile = context.app_armor_profile.iter().any(|it| it.type_ != "Unconfined");
    check(
        &format!("{owner}.securityContext"),
        &[
            (is_other(context.run_as_user, rights.user.uid), "runAsUser", NEEDS_ROOT),
            (is_other(context.run_as_group, rights.user.gid), "runAsGroup", NEEDS_ROOT),
            (context.privileged == Some(true) && !rights.is_root(), "privileged", NEEDS_ROOT),
            (
                context.read_only_root_filesystem == Some(true),
                "readOnlyRootFilesystem",
                NO_ISOLATION,
            ),
            (changes_capabilities, "capabilities", NO_ISOLATION),
            (has_label, "seLinuxOptions", NO_ISOLATION),
            (has_filter, "seccompProfile", NO_ISOLATION),
            (has_profile, "appArmorProfile", NO_ISOLATION),
        ],
    )
}

pub(crate) fn check_container(
    path: &str,
    container: &Container,
    pod: &PodSpec,
    rights: &Rights,
) -> Result<(), Refusal> {
    const NO_IMAGE: &str = "it must be set, since the process runtime reads no image";
    let maps_port = (items(&container.ports).iter())
        .any(|it| it.host_port.is_some_and(|port| port != 0 && port != it.container_port));
    check(
        path,
        &[
            (items(&container.command).is_empty(), "command", NO_IMAGE),
            (maps_port, "ports", HOST_NETWORK),
            (!items(&container.volume_devices).is_empty(), "volumeDevices", NO_ISOLATION),
            (
                amounts(&container.resources).any(|it| it.starts_with("hugepages-")),
                "resources",
                NO_HUGE_PAGES,
            ),
        ],
    )?;
    if let Some(context) = &container.security_context {
        check_security(path, context, rights)?;
    }
    let user = (container.security_context.as_ref().and_then(|it| it.run_as_user))
        .or_else(|| pod.security_context.as_ref()?.run_as_user);
    // Unmounted, a volume lies in a folder that only the agent's user can open.
    let is_shut_out = !rights.can_mount && user.is_some_and(|id| id != i64::from(rights.user.uid));
    for (index, mount) in items(&container.volume_mounts).iter().enumerate() {
        let is_shared = mount.mount_propagation.as_deref() == Some("Bidirectional");
        let is_recursive = mount.recursive_read_only.as_deref() == Some("Enabled");
        check(
            &format!("{path}.volumeMounts[{index}]"),
            &[
                (!rights.can_mount && needs_mounting(mount, pod), "mountPath", NEEDS_MOUNT),
                (is_shut_out && is_account(mount, pod), "mountPath", CLOSED_ACCOUNT),
                (
                    is_shared,
                    "mountPropagation",
                    "the process runtime hands no mount back to the host",
                ),
                (is_recursive, "recursiveReadOnly", NO_ISOLATION),
            ],
        )?;
    }
    Ok(())
}

/// The service account's files are found through a variable, and a host path may be in place.
fn needs_mounting(mount: &VolumeMount, pod: &PodSpec) -> bool {
    let Some(volume) = items(&pod.volumes).iter().find(|it| it.name == mount.name) else {
        return true;
    };
    let at = Path::new(&mount.mount_path);
    let is_in_place = volume.host_path.as_ref().is_some_and(|host| at == Path::new(&host.path))
        && mount.read_only != Some(true);
    is_set(&mount.sub_path)
        || is_set(&mount.sub_path_expr)
        || !(is_account(mount, pod) || is_in_place)
}

fn is_account(mount: &VolumeMount, pod: &PodSpec) -> bool {
    Path::new(&mount.mount_path) == Path::new(SERVICE_ACCOUNT_DIR)
        && items(&pod.volumes).iter().any(|it| it.name == mount.name && it.projected.is_some())
}

#[cfg(test)]
mod tests;
