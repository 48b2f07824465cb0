use pod_manager::ImageVerification::*;

use super::{super::gates::known, *};

#[test]
fn the_flag_and_the_file_are_merged_gate_by_gate() {
    let file = "featureGates: {ExecProbeTimeout: false, ReduceDefaultCrashLoopBackOffDecay: false}";
    let seen = |file, args| {
        let Settings { pods, warnings, .. } = good(file, args);
        assert_eq!(warnings, [""; 0]);
        let delays = [pods.first_restart_delay, pods.max_restart_delay].map(|it| it.as_secs());
        (pods.enforces_exec_probe_timeout, delays)
    };
    assert_eq!(seen("", ""), (true, [10, 300]));
    assert_eq!(seen(file, "--feature-gates="), (false, [10, 300]));
    let flag = "--feature-gates=ReduceDefaultCrashLoopBackOffDecay=True,NodeSwap=0";
    assert_eq!(seen(file, flag), (false, [1, 60]));
    assert_eq!(seen("crashLoopBackOff: {maxContainerRestartPeriod: 90s}", flag), (true, [1, 90]));
    assert_eq!(seen("", "--feature-gates=AllBeta=false"), (true, [10, 300]));

    let all = "--feature-gates=AllAlpha=true,MemoryQoS=false,RuntimeClassInImageCriApi=false";
    assert_eq!([seen("", all), seen(file, all)], [(true, [1, 60]), (false, [10, 300])]);
}

#[test]
fn a_bad_gate_and_a_key_without_its_gate_are_refused_by_name() {
    for (file, gates, expected) in [
        ("", "QOSReserved=true,CustomCPUCFSQuotaPeriod=true,ImageVolume=true", ""),
        ("cpuCFSQuotaPeriod: 100ms", "CustomCPUCFSQuotaPeriod=true", ""),
        ("shutdownGracePeriod: 9s\nimageMaximumGCAge: 0s", "AllBeta=false", "shutdownGracePeriod"),
        ("", "ExecProbeTimeout=maybe", "featureGates.ExecProbeTimeout"),
        ("featureGates: [A]", "A", "--feature-gates featureGates"),
    ] {
        let problems = load(file, &format!("--feature-gates={gates}")).err().unwrap_or_default();
        assert_eq!(named(&problems).join(" "), expected, "{gates}");
    }
    let warnings = good("", "--feature-gates=AllAlpha=true,SidecarContainers=false").warnings;
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    let on_v1 = MachineInfo { cgroup_v2: false, ..machine() };
    assert!(load_on(&on_v1, "", "--feature-gates=MemoryQoS=true").is_ok());
}

#[test]
fn image_verification_is_on_unless_its_gate_or_policy_says_otherwise() {
    const POLICY: &str = "imagePullCredentialsVerificationPolicy";
    const LIST: &str = "preloadedImagesVerificationAllowlist";
    const OFF: &str = "--feature-gates=KubeletEnsureSecretPulledImages=false";
    let listing = |list| format!("{POLICY}: NeverVerifyAllowlistedImages\n{LIST}: [{list}]");
    let policy = |file: &str, args| good(file, args).pods.image_verification;
    assert_eq!([policy("", ""), policy("", OFF)], [NeverVerifyPreloadedImages, NeverVerify]);
    assert_eq!(policy(&format!("{POLICY}: AlwaysVerify"), ""), AlwaysVerify);
    assert_eq!(
        policy(&listing("a.io:5000/b, a.io/c/*"), ""),
        NeverVerifyAllowlistedImages(vec!["a.io:5000/b".into(), "a.io/c/*".into()])
    );

    let problems = |file: &str, args| named(&load(file, args).err().unwrap()).join(" ");
    assert_eq!(problems(&format!("{POLICY}: AlwaysVerify"), OFF), POLICY);
    assert_eq!(problems(&format!("{POLICY}: Always"), ""), POLICY);
    assert_eq!(problems(&format!("{LIST}: [a.io/b]"), ""), LIST);
    for entry in ["a.io/b:1", "'*'", "/*", "a.io/*/c", "a.io/B", "' a.io/*'", "''", "1"] {
        assert_eq!(problems(&listing(entry), ""), LIST, "{entry}");
    }
}

#[test]
fn websocket_sessions_cannot_be_turned_off() {
    let warnings = |is_on: bool| {
        good("", &format!("--feature-gates=ExtendWebSocketsToKubelet={is_on}")).warnings.len()
    };
    assert_eq!([true, false].map(warnings), [0, 1]);
}

#[test]
fn the_manual_lists_every_gate() {
    let manual = include_str!("../../../../../docs/reference/configuration.md");
    for name in known().filter_map(|gate| gate.split('=').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is missing");
    }
}
