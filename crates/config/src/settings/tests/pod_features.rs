use super::*;

#[test]
fn a_user_namespace_has_a_whole_number_of_units() {
    let file = |ids: i64| format!("userNamespaces: {{idsPerPod: {ids}}}");
    assert_eq!([0, 1 << 20].map(|ids| good(&file(ids), "").pods.ids_per_pod), [1 << 16, 1 << 20]);
    for bad in [-65536, 1000, 100_000, 1 << 31] {
        assert_eq!(named(&load(&file(bad), "").err().unwrap()), ["userNamespaces.idsPerPod"]);
    }
}

#[test]
fn each_gate_reaches_its_part() {
    let seen = |args| {
        let Settings { pods, runtime, warnings, .. } = good("evictionMaxPodGracePeriod: 9", args);
        assert_eq!(warnings, [""; 0]);
        [runtime.linux.user_namespaces, runtime.images_by_handler, pods.eviction.overwrites_grace]
    };
    assert_eq!(seen("--feature-gates=EnvFiles=true"), [true, false, false]);
    let flipped = "--feature-gates=UserNamespacesSupport=false,RuntimeClassInImageCriApi=true,\
        AllowOverwriteTerminationGracePeriodSeconds=true";
    assert_eq!(seen(flipped), [false, true, true]);
}

#[test]
fn requests_and_limits_are_enforced_in_another_way_only_with_the_gate() {
    let file = "cpuCFSQuotaPeriod: 20ms\nqosReserved: {memory: 50%}\nmemoryThrottlingFactor: 0.5";
    let gates = "--feature-gates=CustomCPUCFSQuotaPeriod=true,QOSReserved=true,MemoryQoS=true";
    let seen = |Settings { pods, runtime, warnings, .. }| {
        let runtime_linux::Qos {
            cpu_period,
            reserved_memory_percent,
            memory_throttling_factor,
            ..
        } = runtime.linux.qos;
        (
            cpu_period,
            reserved_memory_percent,
            memory_throttling_factor,
            pods.protects_memory,
            warnings.len(),
        )
    };
    assert_eq!(seen(good(file, gates)), (20_000, Some(50), Some(0.5), true, 0));
    let flags = format!("{gates} --cpu-cfs-quota-period=1s --qos-reserved=memory=0%");
    assert_eq!(seen(good("", &flags)), (1_000_000, Some(0), Some(0.9), true, 0));
    assert_eq!(seen(good("", gates)), (100_000, None, Some(0.9), true, 0));
    assert_eq!(seen(good(file, "")), (100_000, None, None, false, 3));
    let on_v1 = load_on(&MachineInfo { cgroup_v2: false, ..machine() }, file, gates).ok().unwrap();
    assert_eq!(seen(on_v1), (20_000, Some(50), None, true, 1));

    let bad =
        "cpuCFSQuotaPeriod: 2s\nqosReserved: {cpu: 5%, memory: 50}\nmemoryThrottlingFactor: 0";
    let keys =
        ["cpuCFSQuotaPeriod", "memoryThrottlingFactor", "qosReserved.cpu", "qosReserved.memory"];
    assert_eq!(named(&load(bad, gates).err().unwrap()), keys);
}
