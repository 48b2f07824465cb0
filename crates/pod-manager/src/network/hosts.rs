//! The host name and the hosts file.

use std::{
    fs::{self, Permissions},
    io,
    net::IpAddr,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{
    file::at,
    pod::{PodExt, items},
};

use crate::{Config, runtime::Mount};

const ETC_HOSTS: &str = "/etc/hosts";
const MAX_LABEL: usize = 63;
const MAX_KERNEL_HOSTNAME: usize = 64;

const PREAMBLE: &str = "# Kubernetes-managed hosts file.
127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
fe00::0\tip6-localnet
fe00::0\tip6-mcastprefix
fe00::1\tip6-allnodes
fe00::2\tip6-allrouters
";

#[derive(Debug, thiserror::Error)]
#[error(
    "failed to construct FQDN from pod hostname and cluster domain, FQDN {0} is too long \
     ({MAX_KERNEL_HOSTNAME} characters is the max, {length} characters requested)",
    length = .0.len()
)]
pub(crate) struct FqdnTooLong(String);

/// What `hostname` prints in the pod. Empty on the host's network.
pub(crate) fn hostname(pod: &Pod, config: &Config) -> Result<String, FqdnTooLong> {
    if pod.uses_host_network() {
        return Ok(String::new());
    }
    let (short, full) = names(pod, config);
    match full.filter(|_| pod.spec().set_hostname_as_fqdn == Some(true)) {
        Some(full) if full.len() > MAX_KERNEL_HOSTNAME => Err(FqdnTooLong(full)),
        Some(full) => Ok(full),
        None => Ok(short.to_owned()),
    }
}

/// The pod's short name and, if it has a subdomain, its full one.
fn names<'a>(pod: &'a Pod, config: &Config) -> (&'a str, Option<String>) {
    let spec = pod.spec();
    let overridden: Option<&str> = podwright_core::since!(1.34, spec.hostname_override.as_deref());
    if let Some(name) = overridden.filter(|name| !name.is_empty()) {
        return (name, None);
    }
    let mut short = spec.hostname.as_deref().filter(|name| !name.is_empty()).unwrap_or(pod.name());
    if short.len() > MAX_LABEL {
        short = short[..short.floor_char_boundary(MAX_LABEL)].trim_end_matches(['-', '.']);
    }
    let full = spec.subdomain.as_deref().filter(|name| !name.is_empty()).map(|subdomain| {
        format!("{short}.{subdomain}.{}.svc.{}", pod.namespace(), config.cluster_domain)
    });
    (short, full)
}

/// Writes the pod's hosts file, unless the container brings its own. It blocks.
pub(crate) fn hosts_mount(
    pod: &Pod,
    container: &Container,
    pod_ips: &[IpAddr],
    config: &Config,
) -> io::Result<Option<Mount>> {
    let mounts = items(&container.volume_mounts);
    if mounts.iter().any(|mount| Path::new("/").join(&mount.mount_path) == Path::new(ETC_HOSTS)) {
        return Ok(None);
    }
    let mut content = if pod.uses_host_network() {
        let of_host = fs::read(ETC_HOSTS).map_err(at(ETC_HOSTS.as_ref()))?;
        [b"# Kubernetes-managed hosts file (host network).\n", &*of_host].concat()
    } else {
        own_entries(pod, pod_ips, config).into_bytes()
    };
    content.extend(alias_entries(pod).bytes());

    // Running containers have this very inode mounted, so it is written in place, and only if
    // needed. They may also have made it huge.
    let host_path = config.hosts_file(pod.uid());
    let is_current = fs::metadata(&host_path).is_ok_and(|file| file.len() == content.len() as u64)
        && fs::read(&host_path).map_err(at(&host_path))? == content;
    if !is_current {
        fs::write(&host_path, content).map_err(at(&host_path))?;
    }
    fs::set_permissions(&host_path, Permissions::from_mode(0o644)).map_err(at(&host_path))?;
    let container_path = ETC_HOSTS.into();
    Ok(Some(Mount { host_path, container_path, selinux_relabel: true, ..Mount::default() }))
}

fn own_entries(pod: &Pod, pod_ips: &[IpAddr], config: &Config) -> String {
    let names = match names(pod, config) {
        (short, Some(full)) => format!("{full}\t{short}"),
        (short, None) => short.to_owned(),
    };
    pod_ips.iter().fold(PREAMBLE.to_owned(), |entries, ip| format!("{entries}{ip}\t{names}\n"))
}

fn alias_entries(pod: &Pod) -> String {
    let mut entries = String::new();
    for alias in items(&pod.spec().host_aliases) {
        if entries.is_empty() {
            entries += "\n# Entries added by HostAliases.\n";
        }
        entries += &format!("{}\t{}\n", alias.ip, items(&alias.hostnames).join("\t"));
    }
    entries
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_cluster::{self, test_pod};

    fn config() -> Config {
        Config { cluster_domain: "cluster.local".into(), ..test_cluster::config() }
    }

    #[test]
    fn chooses_the_host_name() {
        let name = |mut spec: serde_json::Value| {
            spec["containers"] = json!([]);
            hostname(&test_pod(spec), &config()).map_err(|error| error.to_string())
        };
        assert_eq!(name(json!({"subdomain": "db"})).unwrap(), "web");
        assert_eq!(name(json!({"hostNetwork": true, "hostname": "a"})).unwrap(), "");
        assert_eq!(name(json!({"hostname": "a", "hostnameOverride": "b.c"})).unwrap(), "b.c");
        assert_eq!(name(json!({"hostname": "a".repeat(62) + "-b"})).unwrap(), "a".repeat(62));
        let full = |host: &str| {
            name(json!({"hostname": host, "subdomain": "db", "setHostnameAsFQDN": true}))
        };
        assert_eq!(full("a").unwrap(), "a.db.default.svc.cluster.local");
        assert!(full(&"a".repeat(36)).unwrap_err().ends_with("65 characters requested)"));
    }

    #[test]
    fn writes_the_hosts_file_unless_the_container_has_one_and_names_a_full_disk() {
        let root = tempfile::tempdir().unwrap();
        let config = Config { root_dir: root.path().into(), ..config() };
        fs::create_dir_all(config.pod_dir("uid-1")).unwrap();
        let pod = test_pod(json!({
            "subdomain": "db",
            "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a", "b"]}],
            "containers": [
                {"name": "plain"},
                {"name": "own", "volumeMounts": [{"name": "v", "mountPath": "/etc//hosts"}]},
            ],
        }));
        let ips = ["10.0.0.2".parse().unwrap(), "fd00::2".parse().unwrap()];
        let mount = |i: usize| hosts_mount(&pod, &pod.spec().containers[i], &ips, &config).unwrap();
        assert_eq!(mount(1), None);
        let content = fs::read_to_string(mount(0).unwrap().host_path).unwrap();
        assert_eq!(
            content.strip_prefix(PREAMBLE).unwrap(),
            "10.0.0.2\tweb.db.default.svc.cluster.local\tweb\n\
             fd00::2\tweb.db.default.svc.cluster.local\tweb\n\
             \n# Entries added by HostAliases.\n192.0.2.1\ta\tb\n"
        );

        let path = config.pod_dir("uid-1").join("etc-hosts");
        fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink("/dev/full", &path).unwrap();
        let error = hosts_mount(&pod, &pod.spec().containers[0], &[], &config).unwrap_err();
        assert!(error.to_string().starts_with(&format!("{}: No space", path.display())), "{error}");
    }
}
