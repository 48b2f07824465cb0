use podwright_runtime::{IdRange, Source};
use runtime_linux::CgroupDriver;
use serde_json::{Value, json};

use super::*;

/// Its default handler has user namespaces, and the handler `vm` has none.
fn runtime(name: &str, version: &str, config: &Config) -> Features {
    let handler = |name: &str, user_namespaces| cri::RuntimeHandler {
        name: name.into(),
        features: Some(cri::RuntimeHandlerFeatures { user_namespaces, ..Default::default() }),
    };
    let status = cri::StatusResponse {
        runtime_handlers: vec![handler("", true), handler("vm", false)],
        features: Some(cri::RuntimeFeatures { mount_options: true, ..Default::default() }),
        ..Default::default()
    };
    let version =
        cri::VersionResponse { runtime_name: name.into(), runtime_version: version.into() };
    Features::new(version, status, CgroupDriver::Cgroupfs, config)
}

fn config() -> Config {
    Config::new("/unused.sock").unwrap()
}

fn sandbox(spec: Value, handler: &str) -> SandboxSpec {
    SandboxSpec {
        unthrottled: Vec::new(),
        user_namespace: (spec["hostUsers"] == false)
            .then_some(IdRange { host_id: 1 << 20, length: 1 << 16 }),
        pod: std::sync::Arc::new(serde_json::from_value(json!({"spec": spec})).unwrap()),
        source: Source::Api,
        attempt: 0,
        qos_class: "BestEffort",
        hostname: String::new(),
        dns: podwright_runtime::Dns::default(),
        log_dir: "/logs".into(),
        handler: handler.into(),
    }
}

#[test]
fn a_feature_that_cannot_be_announced_goes_by_the_runtimes_version() {
    let features = [Feature::ImageVolumes, Feature::ImageVolumeSubPaths, Feature::StopSignals];
    for (name, version, expected) in [
        ("containerd", "1.6.20~ds1", [false; 3]),
        ("containerd", "v2.1.4-k3s1", [true, false, false]),
        ("containerd", "2.2.0", [true, true, false]),
        ("containerd", "2.10.0+unknown", [true; 3]),
        ("cri-o", "1.32.1", [true, false, false]),
        ("cri-o", "1.33.0", [true; 3]),
        ("docker", "28.0.0", [false; 3]),
        ("containerd", "", [false; 3]),
    ] {
        let runtime = runtime(name, version, &config());
        assert_eq!(features.map(|it| runtime.has(it, None)), expected, "{name} {version}");
    }
}

#[test]
fn a_default_sysctl_is_set_only_in_a_namespace_of_the_pods_own() {
    let mut config = config();
    let names = ["kernel.domainname", "kernel.shmall", "net.a", "user.a"];
    config.linux.default_sysctls = names.map(|name| (name.into(), "1".into())).into();
    let own = json!({"sysctls": [{"name": "net/a", "value": "2"}]});
    for (spec, expected) in [
        (json!({"hostNetwork": true}), json!({"kernel.shmall": "1"})),
        (
            json!({"hostIPC": true, "hostUsers": false, "securityContext": own}),
            json!({"kernel.domainname": "1", "net.a": "2", "user.a": "1"}),
        ),
    ] {
        let sandbox = sandbox(spec, "");
        assert_eq!(json!(config.linux.sysctls(sandbox.pod.spec())), expected);
    }
}

#[test]
fn a_user_namespace_is_never_left_to_a_runtime_that_would_ignore_it() {
    let failure = |config: &Config, on_host: bool, handler| {
        let sandbox = sandbox(json!({"hostUsers": false, "hostNetwork": on_host}), handler);
        let features = runtime("containerd", "2.0.0", config);
        let error = Translator::new(config, &features, &sandbox).err()?;
        error.to_string().split(':').next().map(String::from)
    };
    assert_eq!(failure(&config(), false, ""), None);
    assert_eq!(failure(&config(), false, "vm").unwrap(), "spec.hostUsers");
    assert_eq!(failure(&config(), true, "").unwrap(), "spec.hostNetwork");
    let mut gated = config();
    gated.linux.user_namespaces = false;
    assert_eq!(failure(&gated, false, "").unwrap(), "spec.hostUsers");
}

#[test]
fn a_mount_gets_the_pods_ids_and_its_own_options() {
    let mounts = json!([{"name": "v", "mountPath": "data", "bindMountOptions": ["noexec"]}]);
    let spec = json!({"hostUsers": false, "containers": [{"name": "c", "volumeMounts": mounts}]});
    let (config, sandbox) = (config(), sandbox(spec, ""));
    let features = runtime("containerd", "2.0.0", &config);
    let translator = Translator::new(&config, &features, &sandbox).unwrap();
    let at = |path: &str| {
        let mount = Mount { container_path: path.into(), ..Mount::default() };
        translator.mount(&translator.spec.containers[0], &mount).unwrap()
    };
    assert_eq!(at("/data").mount_options, ["noexec"]);
    let hosts = at("/etc/hosts");
    assert!(hosts.mount_options.is_empty());
    let expected = [cri::IdMapping { host_id: 1 << 20, container_id: 0, length: 1 << 16 }];
    assert!(hosts.uid_mappings == expected && hosts.gid_mappings == expected);
}
