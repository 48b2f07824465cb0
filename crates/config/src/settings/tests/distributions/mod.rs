//! What each distribution starts the kubelet with.
//!
//! The first document of a file here has the flags, in which `$FILE` is that file. `$FOLDER` has it
//! as a drop-in, and a credential provider.

use std::{fs, os::unix::fs::symlink};

use podwright_host::sysctl::KERNEL_DEFAULTS;

use super::*;

/// Starts with `more` flags too.
fn start(text: &str, more: &[&str]) -> Settings {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("00.conf");
    fs::write(&file, text).unwrap();
    symlink("/bin/sh", folder.path().join("provider")).unwrap();
    let first = text.split("\n---\n").next().unwrap();
    let first = first.replace("$FILE", file.to_str().unwrap());
    let first = first.replace("$FOLDER", folder.path().to_str().unwrap());
    let first: BTreeMap<String, Vec<String>> = serde_saphyr::from_str(&first).unwrap();
    let flags = Flags::parse(first["flags"].iter().map(String::as_str).chain(more.iter().copied()));

    let sysctls = KERNEL_DEFAULTS.map(|(_, value)| value.into());
    let root_dir = resolve_root_dir(flags.root_dir.as_deref()).unwrap();
    let keys = gather_keys(&flags, &root_dir).unwrap();
    let settings = Settings::new(keys, &flags, &MachineInfo { sysctls, ..machine() }, root_dir);
    let settings = settings.unwrap();
    assert_eq!(settings.problems, [""; 0]);
    settings
}

/// `ignored` is all that gets a warning, and `shown` a part of `/configz`.
#[track_caller]
fn accepts(text: &str, ignored: &str, shown: Value) -> Settings {
    let settings = start(text, &[]);
    assert_eq!(named(&settings.warnings), Vec::from_iter(ignored.split_whitespace()));
    let configz = settings.configz();
    for (key, value) in shown.as_object().unwrap() {
        assert_eq!(&configz[key], value, "{key}");
    }
    let server = &settings.server;
    assert!(server.client_ca_file.is_some() && server.token_review && server.access_review);
    settings
}

/// In thousandths of a core, MiB and pods, of 4 cores and 8,192 MiB.
fn allocatable(settings: &Settings) -> [i64; 3] {
    let left = settings.pods.allocatable();
    [left.cpu_millis, left.memory >> 20, left.pods]
}

#[test]
fn kubeadm() {
    let shown = json!({
        "cgroupDriver": "systemd", "clusterDNS": ["10.96.0.10"], "rotateCertificates": true,
        "resolvConf": "/run/systemd/resolve/resolv.conf", "fileCheckFrequency": "20s",
    });
    let settings = accepts(include_str!("kubeadm.yaml"), "--pod-infra-container-image", shown);
    assert_eq!(allocatable(&settings), [4000, 8092, 110]);
    assert!(settings.manifests.is_some() && settings.credentials.bootstrap_kubeconfig.is_some());

    // It writes a zero or an empty text for what it leaves at its default.
    assert_eq!(settings.sync.report_period, 300 * SECOND);
    assert_eq!(settings.housekeeping, pod_manager::Housekeeping::default());
    assert_eq!(good("containerRuntimeEndpoint: ''", "").warnings, [""; 0]);
    let client_ca_file = Some("/etc/kubernetes/pki/ca.crt".into());
    assert_eq!(settings.server, ServerSettings { client_ca_file, ..good("", "").server });
}

#[test]
fn kind() {
    let shown =
        json!({"address": "::", "cgroupRoot": "/kubelet", "imageGCHighThresholdPercent": 100});
    let settings = accepts(include_str!("kind.yaml"), "--runtime-cgroups", shown);
    assert!(settings.pods.eviction.thresholds.is_empty());
    assert_eq!(json!(settings.sync.node)["spec"]["providerID"], "kind://docker/kind/kind-worker");
}

#[test]
fn k3s() {
    let ignored = "--containerd cpuManagerReconcilePeriod logging streamingConnectionIdleTimeout syncFrequency";
    let shown = json!({
        "containerRuntimeEndpoint": "unix:///run/k3s/containerd/containerd.sock",
        "tlsCertFile": "/var/lib/rancher/k3s/agent/serving-kubelet.crt",
        "evictionHard": {"imagefs.available": "5%", "nodefs.available": "5%"},
    });
    let settings = accepts(include_str!("k3s.yaml"), ignored, shown);
    assert_eq!(allocatable(&settings), [4000, 8192, 110]);
    assert!(settings.sync.external_cloud);
    assert!(matches!(settings.node_ip, NodeIp::Given(both) if both.len() == 2));
}

#[test]
fn rke2() {
    let ignored = "--cloud-config --containerd --sync-frequency --volume-plugin-dir \
                   cpuManagerReconcilePeriod logging streamingConnectionIdleTimeout";
    let shown = json!({
        "staticPodPath": "/var/lib/rancher/rke2/agent/pod-manifests", "fileCheckFrequency": "5s",
    });
    let settings = accepts(include_str!("rke2.yaml"), ignored, shown);
    assert!(!settings.kernel.sets_defaults);
    let node = json!(settings.sync.node);
    assert_eq!(node["metadata"]["labels"]["rke.cattle.io/machine"], "m-1");
    assert_eq!(node["spec"]["taints"][0]["key"], "node-role.kubernetes.io/etcd");
}

#[test]
fn k0s() {
    let ignored = "--containerd --runtime-cgroups kubeletCgroups volumePluginDir";
    let shown = json!({
        "staticPodURL": "http://127.0.0.1:40507/manifests", "serverTLSBootstrap": true,
        "containerRuntimeEndpoint": "unix:///run/k0s/containerd.sock", "eventRecordQPS": 0,
    });
    let settings = accepts(include_str!("k0s.yaml"), ignored, shown);
    assert_eq!(settings.pods.root_dir, Path::new("/var/lib/k0s/kubelet"));
    assert_eq!(settings.credentials.cert_dir, Path::new("/var/lib/k0s/kubelet/pki"));
}

#[test]
fn eks() {
    let ignored = "--runtime-cgroups featureGates.MutableCSINodeAllocatableCount hairpinMode";
    let shown = json!({"serverTLSBootstrap": true, "maxParallelImagePulls": null});
    let settings = accepts(include_str!("eks.yaml"), ignored, shown);
    assert_eq!(allocatable(&settings), [3920, 8192 - 893 - 100, 58]);
    assert_eq!(settings.pods.credential_providers.len(), 1);
    assert_eq!(settings.shutdown_periods[&0], 120 * SECOND);
    let node = json!(settings.sync.node);
    assert_eq!(node["spec"]["providerID"], "aws:///eu-west-1a/i-0123456789abcdef0");
}

#[test]
fn bottlerocket() {
    let ignored =
        "--containerd --pod-infra-container-image --runtime-cgroups hairpinMode volumePluginDir";
    let shown = json!({
        "podPidsLimit": 1_048_576, "runtimeRequestTimeout": "15m0s", "registryPullQPS": 20,
        "registryBurst": 40, "resolvConf": "/run/netdog/resolv.conf",
    });
    let settings = accepts(include_str!("bottlerocket.yaml"), ignored, shown);
    assert_eq!(allocatable(&settings), [3920, 8192 - 574 - 100, 29]);
    assert_eq!((settings.pods.credential_providers.len(), settings.service.verbosity), (1, 2));
}

#[test]
fn aks() {
    let ignored = "--cloud-config --pod-infra-container-image --runtime-cgroups \
                   --streaming-connection-idle-timeout --volume-plugin-dir";
    let shown = json!({"containerLogMaxSize": "50000000", "podPidsLimit": -1, "eventRecordQPS": 0});
    let settings = accepts(include_str!("aks.yaml"), ignored, shown);
    assert_eq!(allocatable(&settings), [3860, 8192 - 1638 - 750, 250]);
    assert!(settings.sync.external_cloud && !settings.publishes_ips);
}

#[test]
fn kubespray() {
    let shown = json!({"address": "192.0.2.7", "clusterDNS": ["169.254.25.10"], "maxParallelImagePulls": 1});
    let settings =
        accepts(include_str!("kubespray.yaml"), "--runtime-cgroups kubeletCgroups", shown);
    assert_eq!(allocatable(&settings), [3400, 8192 - 768 - 100, 110]);
    assert_eq!(settings.shutdown_periods[&0], 40 * SECOND);
}

#[test]
fn microk8s() {
    let shown =
        json!({"containerRuntimeEndpoint": "unix:///var/snap/microk8s/common/run/containerd.sock"});
    let settings = accepts(include_str!("microk8s.yaml"), "--containerd", shown);
    assert_eq!(settings.pods.allocatable().ephemeral_storage, 99 << 30);
    assert_eq!(json!(settings.sync.node)["metadata"]["labels"]["microk8s.io/cluster"], "true");
}

#[test]
fn talos() {
    let ignored = "kubeletCgroups streamingConnectionIdleTimeout systemCgroups";
    let shown = json!({
        "staticPodURL": "http://127.0.0.1:43117/", "staticPodPath": null, "seccompDefault": true,
        "oomScoreAdj": -450, "tlsMinVersion": "VersionTLS13",
    });
    let settings = accepts(include_str!("talos.yaml"), ignored, shown);
    assert_eq!(allocatable(&settings), [3950, 8192 - 512 - 100, 110]);
    assert!(settings.service.logs_json && settings.has_static_pods());
}

#[test]
fn gke() {
    let ignored = "--experimental-mounter-path --runtime-cgroups --version --volume-plugin-dir \
                   kernelMemcgNotification kubeAPIBurst kubeAPIQPS";
    let sysctls = json!({
        "net.core.somaxconn": "1024", "net.ipv4.tcp_rmem": "4096 87380 6291456",
        "net.netfilter.nf_conntrack_tcp_be_liberal": "1",
    });
    let shown = json!({
        "defaultPodSysctls": sysctls, "registryPullQPS": 10, "registryBurst": 20,
        "nodeStatusMaxImages": 25,
    });
    let settings = accepts(include_str!("gke.yaml"), ignored, shown);
    assert_eq!(allocatable(&settings), [2940, 8192 - 1019 - 100, 110]);
    assert!(!settings.pods.enforces_exec_probe_timeout);
}

/// Older GKE clusters have the read-only port, and a standalone Bottlerocket admits anyone.
#[test]
fn a_node_may_be_opened_to_anonymous_clients() {
    let gke = start(include_str!("gke.yaml"), &["--read-only-port=10255"]);
    assert_eq!(gke.configz()["readOnlyPort"], 10255);
    let open = ["--address=127.0.0.1", "--anonymous-auth", "--authorization-mode=AlwaysAllow"];
    let standalone = start(include_str!("bottlerocket.yaml"), &open);
    assert_eq!(standalone.configz()["authentication"]["anonymous"]["enabled"], true);
}
