use super::*;

fn read_back(shown: &Value, args: &str) -> Settings {
    good(&serde_saphyr::to_string(shown).unwrap(), args)
}

#[test]
fn as_a_config_file_it_gives_the_same_settings_with_no_warning() {
    let args = "--kubeconfig=k --kube-reserved=cpu=1 --eviction-soft=memory.available<1Gi \
                --eviction-soft-grace-period=memory.available=1m --container-log-max-size=1.5Mi \
                --register-with-taints=a=b:NoSchedule --pod-manifest-path=/pods --healthz-port=0 \
                --node-status-max-images=-1 --feature-gates=ExecProbeTimeout=false";
    for args in ["--kubeconfig=k", args] {
        let settings = good("", args);
        let again = read_back(&settings.configz(), "--kubeconfig=k");
        assert_eq!(again.warnings, [""; 0]);
        assert_eq!(again.configz(), settings.configz());
        assert_eq!(
            (again.sync.node, again.housekeeping),
            (settings.sync.node, settings.housekeeping)
        );
        assert_eq!(format!("{:?}", again.runtime), format!("{:?}", settings.runtime));
        assert_eq!(again.pods.eviction.thresholds, settings.pods.eviction.thresholds);
    }
}

#[test]
fn it_shows_what_is_in_force_and_not_what_is_ignored() {
    let file = "hairpinMode: hairpin-veth\nkubeAPIQPS: 7\nfileCheckFrequency: 0s\ncpuManagerPolicy: ''\n\
                kubeReserved: {cpu: 0.5}\nshutdownGracePeriod: 90s\nstaticPodPath: pods\n\
                mergeDefaultEvictionSettings: true\nevictionHard: {pid.available: 9}";
    let shown = good(file, "").configz();
    for (pointer, expected) in [
        ("/hairpinMode", json!("none")),
        ("/kubeAPIQPS", json!(0)),
        ("/fileCheckFrequency", json!("20s")),
        ("/cpuManagerPolicy", json!("none")),
        ("/kubeReserved/cpu", json!("0.5")),
        ("/shutdownGracePeriod", json!("1m30s")),
        ("/staticPodPath", json!("/etc/node/pods")),
        ("/evictionHard/pid.available", json!("9")),
        ("/evictionHard/memory.available", json!("100Mi")),
    ] {
        assert_eq!(shown.pointer(pointer), Some(&expected), "{pointer}");
    }
}
