use super::*;
use crate::{checkpoint::Checkpoint, test_pods::pod};

/// Two sockets of four cores. CPUs `n` and `n + 8` are siblings, and each cache has two cores.
fn cpus(reserved: &str, set: fn(&mut CpuConfig)) -> Cpus {
    let mut config = CpuConfig { reserved: id_set::parse(reserved).unwrap(), ..Default::default() };
    set(&mut config);
    Cpus::new(config, &Topology::uniform(2, 2, 4, 2, 1))
}

/// The CPUs of each container, or the message of the rejection.
fn admit(cpus: &mut Cpus, uid: &str, containers: &[(&str, f64)]) -> String {
    let pod = pod(uid, &Vec::from_iter(containers.iter().map(|(name, count)| (*name, *count, 1))));
    if let Err(why) = pod.all_containers().try_for_each(|it| cpus.allocate(&pod, it, None)) {
        return why.message;
    }
    let held =
        |(name, _): &(&str, f64)| cpus.exclusive(uid, name).map_or("-".into(), id_set::format);
    Vec::from_iter(containers.iter().map(held)).join(" ")
}

#[test]
fn whole_sockets_and_cores_go_first_and_single_threads_fill_the_gaps() {
    let cpus = &mut cpus("0", |_| {});
    assert_eq!(admit(cpus, "a", &[("a", 2.0), ("b", 1.0), ("c", 1.5)]), "1,9 8 -");
    assert_eq!(admit(cpus, "b", &[("a", 9.0)]), "2,4-7,12-15");
    assert_eq!(id_set::format(&cpus.shared()), "0,3,10-11");
    assert!(admit(cpus, "c", &[("a", 4.0)]).contains("requested=4, available=3"));
    assert!(cpus.release("b"));
    assert_eq!(id_set::format(&cpus.shared()), "0,2-7,10-15");
}

#[test]
fn an_init_container_passes_its_cpus_on_and_a_sidecar_does_not() {
    let containers = [("init", 4.0), ("sidecar", 2.0), ("init-2", 2.0), ("app", 2.0)];
    assert_eq!(admit(&mut cpus("0,8", |_| {}), "a", &containers), "1-2,9-10 1,9 2,10 2,10");
    // Left to itself, the packing would give the app a fresh core.
    assert_eq!(admit(&mut cpus("0", |_| {}), "a", &[("init", 1.0), ("app", 2.0)]), "8 1,8");
}

#[test]
fn whole_cores_only_leaves_the_siblings_of_reserved_cpus_alone() {
    let cpus = &mut cpus("0-1", |it| it.whole_cores_only = true);
    assert!(
        admit(cpus, "a", &[("a", 3.0)])
            .ends_with("requested 3 cpus not multiple cpus per core = 2")
    );
    assert!(admit(cpus, "a", &[("a", 14.0)]).contains("available physical CPUs = 12,"));
    assert_eq!(admit(cpus, "a", &[("a", 12.0)]), "2-7,10-15");
}

#[test]
fn strictly_reserved_cpus_are_shared_only_when_no_other_is_left() {
    let cpus = &mut cpus("0,8", |it| it.reserves_strictly = true);
    assert_eq!(id_set::format(&cpus.shared()), "1-7,9-15");
    admit(cpus, "a", &[("a", 14.0)]);
    assert_eq!(id_set::format(&cpus.shared()), "0,8");
}

#[test]
fn the_options_spread_over_nodes_or_keep_to_a_cache() {
    let ten = |set| admit(&mut cpus("0,8", set), "a", &[("a", 10.0)]);
    assert_eq!(ten(|_| {}), "1,4-7,9,12-15");
    assert_eq!(ten(|it| it.distributes = true), "1-6,9-10,12-13");
    assert_eq!(
        ten(|it| (it.distributes, it.whole_cores_only) = (true, true)),
        "1-2,4-6,9-10,12-14"
    );
    let three = |set| admit(&mut cpus("0,8", set), "a", &[("a", 3.0)]);
    assert_eq!([three(|_| {}), three(|it| it.aligns_by_cache = true)], ["1-2,9", "2-3,10"]);
}

#[test]
fn what_is_recalled_must_still_be_assignable_and_fit_the_pod() {
    let cpus = &mut cpus("0", |_| {});
    for (uid, name, list) in [
        ("a", "kept", "7"),
        ("a", "grown", "6"),
        ("a", "reserved", "0"),
        ("a", "offline", "16"),
        ("b", "taken", "7"),
    ] {
        cpus.recall(uid, name, id_set::parse(list).unwrap());
    }
    cpus.confirm(&pod(
        "a",
        &[("kept", 1.0, 1), ("grown", 2.0, 1), ("reserved", 1.0, 1), ("offline", 1.0, 1)],
    ));
    assert_eq!(
        serde_json::json!(cpus.checkpoint().entries),
        serde_json::json!({"a": {"kept": "7"}})
    );
}

#[test]
fn the_checkpoints_of_kubelet_1_34_are_read_and_written_byte_for_byte() {
    for written in [
        r#"{"policyName":"static","defaultCpuSet":"0-1","checksum":1636926438}"#,
        r#"{"policyName":"static","defaultCpuSet":"0","entries":{"92e19e7b-a742-40b1-85d7-4739871f598d":{"main":"1","setup":"1"}},"checksum":4250987522}"#,
    ] {
        let config = CpuConfig { reserved: [0].into(), ..Default::default() };
        let mut cpus = Cpus::new(config, &Topology::uniform(1, 1, 2, 1, 1));
        cpus.load(&CpuCheckpoint::decode(written.as_bytes()).unwrap());
        assert_eq!(String::from_utf8(cpus.checkpoint().encode()).unwrap(), written);
        assert!(CpuCheckpoint::decode(written.replace("\"0", "\"1").as_bytes()).is_err());
    }
}
