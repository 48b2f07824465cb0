//! The keys of URLs, sysctls and pulls, and the flags and keys that only some kubelets have.

use super::*;

fn problems(file: &str, args: &str) -> String {
    load(file, args).err().unwrap_or_default().join("; ")
}

#[test]
fn a_url_and_its_headers_are_never_quoted() {
    let file = "staticPodURL: https://me:secret@host/pods?key=secret\nhttpCheckFrequency: 90s\n\
                staticPodURLHeader: {Authorization: [Bearer secret], X-Rack: secret}";
    let shown = good(file, "").configz();
    assert!(!shown.to_string().contains("secret"), "{shown}");
    assert_eq!(
        [&shown["staticPodURL"], &shown["httpCheckFrequency"]],
        ["https://host/pods", "1m30s"]
    );
    assert_eq!(shown["staticPodURLHeader"]["Authorization"], json!(["[redacted]"]));
    let shown = good(file, "--manifest-url-header=a:1,b:2:3 --manifest-url-header=a:4").configz();
    assert_eq!(shown["staticPodURLHeader"], json!({"a": ["[redacted]"], "b": ["[redacted]"]}));

    for (file, args, key) in [
        ("staticPodURL: ftp://secret", "", "staticPodURL:"),
        ("staticPodURL: [secret]", "", "staticPodURL:"),
        ("staticPodURLHeader: secret", "", "staticPodURLHeader:"),
        (
            "staticPodURLHeader: {a: [\"secret\\n.\"]}",
            "--manifest-url=http://h",
            "staticPodURLHeader:",
        ),
        ("", "--manifest-url=http://h --manifest-url-header=secret", "--manifest-url-header:"),
    ] {
        let problem = problems(file, args);
        assert!(problem.starts_with(key) && !problem.contains("secret"), "{problem}");
    }
}

#[test]
fn default_sysctls_must_be_a_pods_own() {
    const GATE: &str = "--feature-gates=DefaultPodSysctls=true";
    let file =
        "defaultPodSysctls: {kernel.shmall: 5, net/ipv4/conf/eth0.1/rp_filter: '1', user.a: '2'}";
    let sysctls =
        good(file, &format!("{GATE} --pod-sysctls=user.a=3")).runtime.linux.default_sysctls;
    let expected =
        [["kernel.shmall", "5"], ["net.ipv4.conf.eth0/1.rp_filter", "1"], ["user.a", "3"]];
    assert_eq!(json!(sysctls), json!(expected));
    assert!(problems(file, "").contains("needs the feature gate DefaultPodSysctls"));
    for (entries, why) in [
        ("vm.swappiness: 1", "no sysctl of which a pod has its own"),
        ("net.//.vm.swappiness: 1", "no sysctl of which a pod has its own"),
        ("net.*: 1", "no sysctl of which a pod has its own"),
        ("net.a: [1]", "neither text nor a number"),
        ("net.a: 1, net/a: 1", "given twice"),
    ] {
        assert!(
            problems(&format!("defaultPodSysctls: {{{entries}}}"), GATE).contains(why),
            "{entries}"
        );
    }
}

#[test]
fn pulls_are_bounded_unless_the_config_lifts_the_bounds() {
    for (file, expected) in [
        ("", (Some(5), 5, 10)),
        ("serializeImagePulls: true\nregistryBurst: 0", (Some(1), 5, 10)),
        ("maxParallelImagePulls: 9\nregistryPullQPS: 2\nregistryBurst: 3", (Some(9), 2, 3)),
        ("serializeImagePulls: false\nregistryPullQPS: 0", (None, 0, 10)),
    ] {
        let it = good(file, "").pods;
        assert_eq!(
            (it.max_parallel_image_pulls, it.image_pulls_per_second, it.image_pull_burst),
            expected
        );
    }
    let both = problems("serializeImagePulls: true\nmaxParallelImagePulls: 2", "--registry-qps=-1");
    assert!(
        both.starts_with("maxParallelImagePulls:") && both.contains("--registry-qps:"),
        "{both}"
    );
}

#[test]
fn the_flags_that_stand_for_no_key_are_honoured() {
    assert_eq!(node("", "--register-schedulable=false")["spec"]["unschedulable"], true);
    assert_eq!(node("", "--register-schedulable")["spec"]["unschedulable"], Value::Null);
    let whole = good("", "--experimental-allocatable-ignore-eviction").pods;
    assert_eq!((whole.allocatable().memory, whole.eviction.thresholds.len()), (8 << 30, 5));
    let lock = good("", "--lock-file=/run/a --exit-on-lock-contention").lock_file;
    assert_eq!(lock, Some(LockFile { path: "/run/a".into(), exits_on_contention: true }));
    assert!(problems("", "--exit-on-lock-contention").ends_with("it needs --lock-file"));
}

#[test]
fn a_key_that_cannot_be_met_is_refused_by_name() {
    assert_eq!(good("tlsCurvePreferences: [4588, 29]", "").tls_groups, [29]);
    assert_eq!(good("memoryReservationPolicy: None", "").warnings, [""; 0]);
    let on_v1 = MachineInfo { cgroup_v2: false, ..machine() };
    for (key, rest) in [
        ("tlsCurvePreferences", "[4588]"),
        ("tlsCurvePreferences", "[X25519, 29]"),
        ("memoryReservationPolicy", "TieredReservation"),
        ("memoryReservationPolicy", "None\nfeatureGates: {MemoryQoS: true}"),
        ("failCgroupV1", "true"),
    ] {
        assert_eq!(named(&load_on(&on_v1, &format!("{key}: {rest}"), "").err().unwrap()), [key]);
    }
}
