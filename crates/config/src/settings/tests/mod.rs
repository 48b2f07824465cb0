mod configz;
mod distributions;
mod gates;
mod input;
mod other_keys;
mod pinning;
mod pod_features;

use serde_json::{Value, json};

use super::{keys::parse_duration, *};

const HEADER: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

fn flags(args: &str) -> Flags {
    Flags::parse(["--node-ip=192.0.2.7"].into_iter().chain(args.split_whitespace()))
}

fn machine() -> MachineInfo {
    MachineInfo {
        host_name: "Worker-1".into(),
        cpus: 4,
        memory: 8 << 30,
        disk: 100 << 30,
        sysctls: ["0", "0", "10", "1", "1000000", ""].map(String::from),
        cgroup_v2: true,
        ..MachineInfo::default()
    }
}

fn load(file: &str, args: &str) -> Result<Settings, Vec<String>> {
    load_on(&machine(), file, args)
}

fn load_on(machine: &MachineInfo, file: &str, args: &str) -> Result<Settings, Vec<String>> {
    let flags = flags(args);
    let file = file::parse(format!("{HEADER}{file}").as_bytes()).unwrap();
    let keys = Keys::new(file, "/etc/node".into(), flags.overrides());
    let settings = Settings::new(keys, &flags, machine, "/data".into())?;
    if settings.problems.is_empty() { Ok(settings) } else { Err(settings.problems) }
}

fn good(file: &str, args: &str) -> Settings {
    load(file, args).unwrap()
}

fn node(file: &str, args: &str) -> Value {
    json!(good(file, args).sync.node)
}

/// The setting that each line is about.
fn named(lines: &[String]) -> Vec<&str> {
    let mut names: Vec<_> = lines.iter().filter_map(|line| line.split([' ', ':']).next()).collect();
    names.sort_unstable();
    names
}

#[test]
fn flags_win_over_the_file_whose_paths_start_from_its_folder() {
    let file = "maxPods: 5.0\nport: 1\nresolvConf: resolv.conf\nclusterDomain: a.test";
    let from_file = good(file, "");
    assert_eq!(from_file.pods.resolv_conf, Some("/etc/node/resolv.conf".into()));
    assert_eq!(from_file.pods.allocatable().pods, 5);

    let from_flags = good(file, "--max-pods=7 --port=2 --resolv-conf=");
    assert_eq!((from_flags.pods.allocatable().pods, from_flags.pods.resolv_conf), (7, None));
    assert_eq!(from_flags.pods.cluster_domain, "a.test");
    assert_eq!(
        json!(from_flags.sync.node)["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"],
        2
    );
    assert!(from_flags.warnings.is_empty());
}

#[test]
fn every_bad_value_is_named_at_once() {
    let file = "\
maxPods: many
clusterDNS: [10.0.0.300]
cgroupDriver: runit
runtimeRequestTimeout: 30
kubeReserved: {memory: 1GB}
registerWithTaints: [{key: a, effect: Never}]
cpuManagerPolicy: static
podPidsLimit: -2
authentication: {anonymous: {enabled: maybe}, webook: {enabled: false}}
authorization: Webhook
";
    let args = "--port=70000 --hostname-override=a_b --node-labels=no-value --node-ip=::1,::2 \
                --container-runtime-endpoint=ftp://x";
    let expected = "--container-runtime-endpoint --hostname-override --node-ip --node-labels --port \
        authentication.anonymous.enabled authentication.webook.enabled authorization cgroupDriver \
        clusterDNS cpuManagerPolicy kubeReserved.memory maxPods podPidsLimit registerWithTaints \
        runtimeRequestTimeout";
    assert_eq!(named(&load(file, args).err().unwrap()).join(" "), expected);
}

#[test]
fn a_key_that_is_not_honoured_is_named_unless_its_value_is_what_happens() {
    let quiet = "cpuManagerPolicy: none\npodPidsLimit: -1\nmakeIPTablesUtilChains: false\ncgroupsPerQOS: true";
    assert_eq!(good(quiet, "").warnings, [""; 0]);
    let loud = "cgroupsPerQOS: false\nfeatureGates: {A: false}\nmaxpods: 3\nmemorySwap: {x: 1}\n\"\\e[2J\": 1";
    assert_eq!(
        named(&good(loud, "").warnings),
        ["\\u{1b}[2J", "cgroupsPerQOS", "featureGates.A", "maxpods", "memorySwap.x"]
    );
}

#[test]
fn the_node_api_is_open_to_strangers_only_as_far_as_is_asked() {
    let closed = good("readOnlyPort: 0", "").server;
    assert!(!closed.anonymous && closed.read_only.is_none() && !closed.system_log_query);
    let asked = good("address: 127.0.0.1", "--anonymous-auth --read-only-port=10255");
    assert!(asked.server.anonymous && asked.server.access_review && asked.warnings.is_empty());
    assert_eq!(asked.server.read_only, "127.0.0.1:10255".parse().ok());
    let open =
        good("authentication: {anonymous: {enabled: true}}", "--authorization-mode=AlwaysAllow");
    assert_eq!(named(&open.warnings), ["authentication.anonymous.enabled"]);
}

#[test]
fn the_manual_lists_every_key_that_is_not_honoured() {
    let manual = include_str!("../../../../../docs/reference/configuration.md");
    for (names, _) in unsupported::REFUSED.iter().chain(unsupported::IGNORED) {
        for key in names.split_whitespace().filter_map(|name| name.split('=').next()) {
            assert!(manual.contains(&format!("`{key}`")), "{key} is missing");
        }
    }
}

#[test]
fn allocatable_is_capacity_less_reservations_and_thresholds() {
    let allocatable = |file| node(file, "")["status"]["allocatable"].clone();
    assert_eq!(
        allocatable(""),
        json!({"cpu": "4000m", "memory": "8286208Ki", "ephemeral-storage": "94371840Ki", "pods": "110"})
    );
    let file = "kubeReserved: {cpu: 0.5, memory: 1Gi}\nsystemReserved: {cpu: 100m}\npodsPerCore: 10\n\
                evictionHard: {memory.available: 25%}";
    assert_eq!(
        allocatable(file),
        json!({"cpu": "3400m", "memory": "5242880Ki", "ephemeral-storage": "104857600Ki", "pods": "40"})
    );
    assert!(load("kubeReserved: {cpu: 5}", "").err().unwrap()[0].contains("more cpu"));
}

#[test]
fn eviction_has_the_kubelets_defaults_and_its_mistakes_are_named() {
    use pod_manager::eviction::{Amount, Signal};
    let signals =
        |file| Vec::from_iter(good(file, "").pods.eviction.thresholds.iter().map(|it| it.signal));
    assert_eq!(signals("").len(), 5);
    assert_eq!(
        signals("mergeDefaultEvictionSettings: true\nevictionHard: {nodefs.available: 0%}").len(),
        4
    );
    assert_eq!(
        signals(
            "evictionHard: {memory.available: 1Gi, pid.available: 100%}\nkubeReserved: {memory: 1Gi}"
        ),
        [Signal::Memory, Signal::PodsMemory]
    );
    let file = "evictionHard: {}\nevictionSoft: {pid.available: 500}\nevictionMaxPodGracePeriod: -1\n\
                evictionSoftGracePeriod: {pid.available: 1m}\nevictionMinimumReclaim: {pid.available: 2%}";
    let eviction = good(file, "").pods.eviction;
    let [soft] = eviction.thresholds[..] else { panic!("{eviction:?}") };
    assert_eq!((soft.least, soft.minimum_reclaim), (Amount::Fixed(500), Amount::Percent(2.0)));
    assert_eq!((soft.grace_period, eviction.max_pod_grace), (Some(60 * SECOND), None));

    let wrong =
        "evictionHard: {memory.free: 1, nodefs.available: 101%}\nevictionSoft: {pid.available: 1}";
    assert_eq!(
        named(&load(wrong, "").err().unwrap()),
        ["evictionHard.memory.free", "evictionHard.nodefs.available", "evictionSoftGracePeriod"]
    );
}

#[test]
fn shutdown_periods_are_given_in_one_of_two_ways() {
    let periods = |file| {
        Vec::from_iter(good(file, "").shutdown_periods.iter().map(|(key, it)| (*key, it.as_secs())))
    };
    let simple = "shutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10s\n";
    let groups = "shutdownGracePeriodByPodPriority: [{priority: 9, shutdownGracePeriodSeconds: 5}, {priority: -1}]";
    assert_eq!(periods("shutdownGracePeriod: 0s"), []);
    assert_eq!(periods(simple), [(0, 20), (2_000_000_000, 10)]);
    assert_eq!(periods(groups), [(-1, 0), (9, 5)]);
    let misspelt = groups.replace("Seconds", "");
    for wrong in [&format!("{simple}{groups}"), &misspelt, "shutdownGracePeriodCriticalPods: 1s"] {
        assert_eq!(load(wrong, "").err().unwrap().len(), 1, "{wrong}");
    }
}

#[test]
fn reservations_become_the_limits_of_cgroups() {
    let reserved =
        "kubeReserved: {cpu: 1, memory: 1Gi}\nsystemReserved: {cpu: 500m, memory: 1Gi}\n";
    let runtime = |more: &str| good(&format!("{reserved}{more}"), "").runtime.linux;
    let amounts = |it: runtime_linux::Budget| (it.cpu_millis, it.memory);
    assert_eq!(amounts(runtime("").pods_budget), (Some(2500), Some(6 << 30)));
    let other = runtime(
        "enforceNodeAllocatable: [system-reserved-compressible]\nsystemReservedCgroup: /system.slice",
    );
    assert_eq!(amounts(other.pods_budget), (Some(4000), Some(8 << 30)));
    assert_eq!(amounts(other.reserved_cgroups[0].1), (Some(500), None));
    for (list, key) in
        [("kube-reserved", "kubeReservedCgroup"), ("none, pods", "enforceNodeAllocatable")]
    {
        assert_eq!(
            named(&load(&format!("enforceNodeAllocatable: [{list}]"), "").err().unwrap()),
            [key]
        );
    }
}

#[test]
fn the_node_has_its_name_addresses_labels_and_taints() {
    let plain = node(
        "",
        "--node-ip=192.0.2.7,2001:db8::7 --node-labels=a.test/disk=ssd --register-with-taints=db:NoExecute",
    );
    assert_eq!(plain["metadata"]["name"], "worker-1");
    assert_eq!(plain["metadata"]["labels"]["a.test/disk"], "ssd");
    assert_eq!(plain["spec"]["taints"], json!([{"key": "db", "effect": "NoExecute"}]));
    let both = ["192.0.2.7", "2001:db8::7"].map(|ip| ip.parse().unwrap());
    assert_eq!(good("", "--node-ip=192.0.2.7,2001:db8::7").node_ip, NodeIp::Given(both.into()));
    for (flag, publishes) in [("192.0.2.7", true), ("::", true), ("", false)] {
        let settings = good("", &format!("--cloud-provider=external --node-ip={flag}"));
        assert_eq!((settings.sync.external_cloud, settings.publishes_ips), (true, publishes));
    }

    let cloud = node("", "--cloud-provider=external");
    assert_eq!(
        cloud["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"],
        "192.0.2.7"
    );
    assert_eq!(cloud["spec"]["taints"][0]["key"], "node.cloudprovider.kubernetes.io/uninitialized");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = format!("# réglages\n{}", include_str!("distributions/kubeadm.yaml"));
    let clean = file::parse(text.as_bytes()).unwrap();
    let marked = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    for saved in [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("---\nkind: JoinConfiguration\n---\n{text}---\n").into_bytes(),
    ] {
        assert_eq!(file::parse(&saved).unwrap(), clean);
    }
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    let bomb =
        (0..40).map(|n| format!("k{}: &a{} [*a{n}, *a{n}]\n", n + 1, n + 1)).collect::<String>();
    for (text, expected) in [
        (String::new(), "kind: KubeletConfiguration"),
        (HEADER.replace("v1beta1", "v2"), "apiVersion"),
        (format!("{HEADER}---\n{HEADER}"), "more than one"),
        (format!("{HEADER}maxPods: 1\nmaxPods: 2"), "line 4"),
        (format!("{HEADER}#{}", "x".repeat(1 << 20)), "1 MiB"),
        (format!("{HEADER}k: {}", "[".repeat(100_000)), "line 3"),
        (format!("{HEADER}k0: &a0 x\n{bomb}"), "line"),
    ] {
        let message = file::parse(text.as_bytes()).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn durations_are_written_as_in_go() {
    let millis = |text| parse_duration(text).map(|duration| duration.as_millis());
    assert_eq!(["0", "1h2m0.5s", "250ms"].map(millis), [Some(0), Some(3_720_500), Some(250)]);
    assert_eq!(
        ["", "5", "s", "-1s", "1d", "1 s", &format!("{}h", "9".repeat(30))].map(millis),
        [None; 7]
    );
}

#[test]
fn a_node_may_not_give_itself_the_labels_of_kubernetes() {
    for key in [
        "node-role.kubernetes.io/worker",
        "kubernetes.io/role",
        "k8s.io/a",
        "xnode.kubernetes.io/a",
    ] {
        let problems = load("", &format!("--node-labels={key}=")).err().unwrap();
        assert!(problems[0].contains(key), "{problems:?}");
    }
    for key in ["topology.kubernetes.io/zone", "a.node.kubernetes.io/b", "x-k8s.io/a", "k8s.io"] {
        assert_eq!(node("", &format!("--node-labels={key}=v"))["metadata"]["labels"][key], "v");
    }
}

#[test]
fn protected_kernel_defaults_that_differ_are_refused_by_name() {
    assert_eq!(
        load("protectKernelDefaults: true", "").err().unwrap(),
        [
            "protectKernelDefaults: vm.overcommit_memory is 0; run `sysctl vm.overcommit_memory=1`",
            "protectKernelDefaults: kernel.keys.root_maxbytes is unreadable; \
             run `sysctl kernel.keys.root_maxbytes=25000000`",
        ]
    );
    assert_eq!(
        named(&good("protectKernelDefaults: false", "").warnings),
        ["protectKernelDefaults"]
    );
}

#[test]
fn only_a_clusters_node_with_containers_changes_the_kernel() {
    let setup = |file, args| {
        let KernelSettings { sets_defaults, makes_chains } = good(file, args).kernel;
        (sets_defaults, makes_chains)
    };
    assert_eq!(setup("", "--kubeconfig=k"), (true, true));
    assert_eq!(setup("makeIPTablesUtilChains: false", "--kubeconfig=k"), (true, false));
    let asking = "protectKernelDefaults: false\nmakeIPTablesUtilChains: true";
    for args in ["", "--kubeconfig=", "--kubeconfig=k --runtime=process"] {
        assert_eq!(setup(asking, args), (false, false), "{args}");
    }
    let sysctls = podwright_host::sysctl::KERNEL_DEFAULTS.map(|(_, value)| value.into());
    let protected = "--kubeconfig=k --protect-kernel-defaults";
    let kernel = load_on(&MachineInfo { sysctls, ..machine() }, "", protected).unwrap().kernel;
    assert_eq!(kernel, KernelSettings { sets_defaults: false, makes_chains: true });
}

#[test]
fn pods_get_swap_only_if_it_is_limited_on_cgroup_v2() {
    for (behavior, cgroup_v2, given, warnings) in
        [("LimitedSwap", true, 4096, 0), ("LimitedSwap", false, 0, 1), ("NoSwap", true, 0, 0)]
    {
        let machine = MachineInfo { swaps: true, swap: 4096, cgroup_v2, ..machine() };
        let file = format!("failSwapOn: false\nmemorySwap: {{swapBehavior: {behavior}}}");
        let Settings { runtime, sync, warnings: seen, .. } = load_on(&machine, &file, "").unwrap();
        assert_eq!((runtime.linux.swap_capacity, seen.len()), (given, warnings));
        assert_eq!(serde_json::json!(sync.node)["status"]["nodeInfo"]["swap"]["capacity"], 4096);
    }
}

#[test]
fn huge_pages_are_not_allocatable_as_memory() {
    for (bytes, left) in [(2 << 30, (6 << 30) - (100 << 20)), (8 << 30, 0)] {
        let huge_pages = [(2 << 20, bytes)].into();
        let settings = load_on(&MachineInfo { huge_pages, ..machine() }, "", "").unwrap();
        assert_eq!(settings.pods.allocatable().memory, left);
        for offered in settings.pods.capacity.borrow().quantities() {
            assert_eq!(offered["hugepages-2Mi"].0, format!("{}Ki", bytes >> 10));
        }
        assert_eq!(json!(settings.sync.node)["status"]["capacity"]["memory"], "8388608Ki");
    }
}

/// Each count is what `/configz` of kubelet 1.34.3 shows.
#[test]
fn a_drop_in_adds_to_the_thresholds_that_the_file_has_or_defaults_to() {
    let one = "evictionHard: {memory.available: 7Mi}";
    for (main, drop_in, count) in [
        (Some(""), one, 5),
        (Some(""), "evictionHard: {}", 5),
        (Some("evictionHard: {pid.available: 5}"), one, 2),
        (None, one, 1),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut args = format!("--config-dir={}", folder.path().display());
        std::fs::write(folder.path().join("1.conf"), format!("{HEADER}{drop_in}")).unwrap();
        if let Some(main) = main {
            std::fs::write(folder.path().join("main"), format!("{HEADER}{main}")).unwrap();
            args += &format!(" --config={}/main", folder.path().display());
        }
        let thresholds = Settings::read(&flags(&args)).unwrap().pods.eviction.thresholds;
        assert_eq!(thresholds.len(), count, "{main:?}, then {drop_in}");
    }
}
