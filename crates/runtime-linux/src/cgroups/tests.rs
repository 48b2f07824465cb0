use std::{fs, path::Path};

use super::*;

const POD: Limits = Limits {
    cpu_shares: Some(1024),
    cpu_quota: Some(50_500),
    cpu_period: None,
    memory_min: None,
    memory: Some(4096),
    pids: Some(64),
};

#[test]
fn paths_are_the_kubelets() {
    use CgroupDriver::*;
    assert_eq!(pod_path("/", Cgroupfs, "Guaranteed", "a-b"), "/kubepods/poda-b");
    assert_eq!(pod_path("/lab/", Cgroupfs, "BestEffort", "a-b"), "/lab/kubepods/besteffort/poda-b");
    let pod = pod_path("/", Systemd, "Burstable", "a-b");
    assert_eq!(pod, "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice");
    assert_eq!(
        ["/system.slice", "kube", "/a.slice/a-b.slice/"].map(|it| names::given_path(it, Systemd)),
        ["/system.slice", "/kube.slice", "/a.slice/a-b.slice"]
    );
}

/// Plain folders with the files that the kernel would give cgroups of version 2.
fn lay_out(mount: &Path, cgroups: &[&str]) {
    for cgroup in cgroups {
        let folder = mount.join(cgroup);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("cgroup.controllers"), "cpuset cpu memory pids\n").unwrap();
        fs::write(folder.join("cgroup.subtree_control"), "cpuset\n").unwrap();
        for file in ["cpu.weight", "cpu.max", "memory.max", "pids.max"] {
            fs::write(folder.join(file), "").unwrap();
        }
    }
}

#[tokio::test]
async fn the_classes_follow_their_pods_and_no_limit_kills() {
    let mount = tempfile::tempdir().unwrap();
    let (old, new) = ("kubepods/burstable/podold", "kubepods/burstable/podnew");
    let classes = ["", "kubepods", "kubepods/besteffort", "kubepods/burstable"];
    lay_out(mount.path(), &[&classes[..], &[old, new]].concat());
    let write = |file: &str, text| fs::write(mount.path().join(file), text).unwrap();
    let read = |file: &str| fs::read_to_string(mount.path().join(file)).unwrap();
    write(&format!("{old}/cpu.weight"), "79\n");
    write("kubepods/memory.stat", "anon 900\nfile 5000\nshmem 101\n");

    let (known, mut config) = (Cgroups::default(), Config::default());
    config.pods_budget = Budget { cpu_millis: Some(4000), memory: Some(1000), pids: Some(99) };
    let manager = Manager::new(Hierarchy::at(mount.path(), true), CgroupDriver::Cgroupfs);
    let mut session = Session { known: &known, config: &config, manager };
    let error = session.prepare_node().await.unwrap_err().to_string();
    assert!(error.contains("holds 1001 bytes"), "{error}");
    assert_eq!(read("kubepods/memory.max"), "");
    assert_eq!(read("kubepods/cgroup.subtree_control"), "+cpu +memory +pids");
    assert_eq!(read("kubepods/besteffort/cpu.weight"), "1");
    assert_eq!(read("kubepods/burstable/cpu.weight"), "79");

    session.add_pod("Burstable", "new", POD).await.unwrap();
    assert_eq!(read(&format!("{new}/pids.max")), "64");
    assert_eq!(read("kubepods/burstable/cpu.weight"), "118");
    fs::remove_dir_all(mount.path().join(old)).unwrap();
    session.remove_pod("old").await.unwrap();
    assert_eq!(read("kubepods/burstable/cpu.weight"), "39");

    write("kubepods/memory.stat", "anon 900\nfile 5000\n");
    session.prepare_node().await.unwrap();
    let limits = ["cpu.weight", "memory.max", "pids.max"].map(|it| read(&format!("kubepods/{it}")));
    assert_eq!(limits, ["157", "1000", "99"]);
}

#[tokio::test]
async fn a_pod_grows_before_its_containers_and_shrinks_after_them() {
    let (mount, folder) = (tempfile::tempdir().unwrap(), "kubepods/burstable/podweb");
    lay_out(mount.path(), &["", "kubepods", "kubepods/besteffort", "kubepods/burstable", folder]);
    let at = |file: &str| mount.path().join(folder).join(file);
    let limits = || {
        let files = ["cpu.max", "memory.max", "cpu.weight", "../cpu.weight"];
        files.map(|file| fs::read_to_string(at(file)).unwrap())
    };
    let (known, config) = (Cgroups::default(), Config::default());
    let manager = Manager::new(Hierarchy::at(mount.path(), true), CgroupDriver::Cgroupfs);
    let mut session = Session { known: &known, config: &config, manager };
    session.add_pod("Burstable", "web", POD).await.unwrap();
    let resources = serde_json::json!({"limits": {"cpu": "2", "memory": "1000"}});
    let spec = serde_json::json!({"containers": [{"name": "c", "resources": resources}]});
    let pod = serde_json::json!({"metadata": {"uid": "web"}, "spec": spec});
    let pod = &serde_json::from_value(pod).unwrap();

    session.grow_pod(pod).await.unwrap();
    assert_eq!(limits(), ["200000 100000", "4096", "39", "39"]);
    fs::write(at("memory.stat"), "anon 1001\n").unwrap();
    session.fit_pod(pod).await.unwrap_err();
    assert_eq!(limits()[1], "4096");
    fs::write(at("memory.stat"), "anon 900\n").unwrap();
    session.fit_pod(pod).await.unwrap();
    assert_eq!(limits(), ["200000 100000", "1000", "79", "79"]);

    fs::write(at("cpu.max"), "max 100000").unwrap();
    session.grow_pod(pod).await.unwrap();
    assert_eq!(limits()[0], "max 100000");
}
