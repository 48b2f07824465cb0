use std::{collections::BTreeMap, fs, os::unix::net::UnixStream, sync::Arc};

use pod_manager::runtime::{Observed, Run, RunState, Sandbox};
use podwright_host::{Cgroup, cgroup::Hierarchy};
use serde_json::json;

use super::{disks::Disks, families, processes::Processes, rows};

const POD: &str = "/kubepods.slice/kubepods-podu1.slice";
const FILES: [(&str, &str); 7] = [
    ("cpu.stat", "usage_usec 1500000\nnr_periods 9\nnr_throttled 4\nthrottled_usec 250000\n"),
    ("cpu.max", "5000 100000\n"),
    ("memory.stat", "anon 300\nfile 700\ninactive_file 400\npgfault 5\npgmajfault 1\n"),
    ("memory.current", "1100\n"),
    ("memory.max", "max\n"),
    ("io.stat", "8:0 rbytes=512 wbytes=1024 rios=1 wios=2\n"),
    ("io.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=2500\n"),
];

/// The samples of a pod on the host's network that has these cgroups below its own. This process
/// is in the last of them.
fn scrape(children: &[&str]) -> BTreeMap<String, f64> {
    let mount = tempfile::tempdir().unwrap();
    let pod_folder = mount.path().join(&POD[1..]);
    let folders = Vec::from_iter([""].iter().chain(children).map(|it| pod_folder.join(it)));
    for folder in &folders {
        fs::create_dir_all(folder).unwrap();
        FILES.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    }
    fs::write(folders.last().unwrap().join("cgroup.procs"), std::process::id().to_string())
        .unwrap();
    let cgroup = |path| Cgroup::within(Hierarchy::at(mount.path(), true), path);
    let run = |id: &str, state| Run {
        id: id.into(),
        name: "main".into(),
        image: "a\"b:1".into(),
        attempt: 2,
        state,
        ..Run::default()
    };
    let observed = Observed {
        sandboxes: vec![Sandbox { id: "s1".into(), ready: true, ..Sandbox::default() }],
        runs: vec![
            run("c0", RunState::Created),
            run("c1", RunState::Running),
            run("gone", RunState::Running),
        ],
    };
    let pod = json!({
        "metadata": {"name": "web", "namespace": "ns", "uid": "u1"},
        "spec": {"containers": [], "hostNetwork": true},
    });
    let pod = Arc::new(serde_json::from_value(pod).unwrap());
    let subject = rows::Subject {
        cgroup: cgroup(POD),
        pod,
        status: Arc::default(),
        observed: Arc::new(observed),
    };
    let rows = rows::read(
        cgroup("/"),
        None,
        vec![cgroup("/absent")],
        vec![subject],
        &mut Default::default(),
    );
    let mounts = format!(
        "/dev/root {0} ext4 rw\n/dev/root {0} ext4 rw\nserver:/ {0} nfs rw\n",
        mount.path().display()
    );
    let disks = Disks::parse("   8  0 sda 1 2 3 4 5 6 7 8 9 10 11 12\n", &mounts);
    let mut page = Vec::new();
    families::write(&mut page, &rows, &disks).unwrap();

    let (mut samples, mut family) = (BTreeMap::new(), "");
    for line in str::from_utf8(&page).unwrap().lines() {
        if let Some(help) = line.strip_prefix("# HELP ") {
            family = help.split(' ').next().unwrap();
        } else if !line.starts_with("# TYPE ") {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(series.starts_with(&format!("{family}{{")), "{line} under {family}");
            assert_eq!(samples.insert(series.into(), value.parse().unwrap()), None, "{line}");
        }
    }
    samples
}

fn of(samples: &BTreeMap<String, f64>, name: &str) -> Vec<String> {
    let prefix = format!("container_{name}{{");
    samples.keys().filter_map(|series| Some(series.strip_prefix(&prefix)?.into())).collect()
}

#[test]
fn a_container_of_containerd_has_cadvisors_series() {
    let samples =
        scrape(&["cri-containerd-c0.scope", "cri-containerd-s1.scope", "cri-containerd-c1.scope"]);
    let main = format!(
        r#"container="main",id="{POD}/cri-containerd-c1.scope",image="a\"b:1",name="c1",namespace="ns",pod="web""#
    );
    for (name, more, value) in [
        ("cpu_usage_seconds_total", r#",cpu="total""#, 1.5),
        ("cpu_cfs_throttled_periods_total", "", 4.0),
        ("cpu_cfs_throttled_seconds_total", "", 0.25),
        ("spec_cpu_quota", "", 5000.0),
        ("memory_working_set_bytes", "", 700.0),
        ("memory_failures_total", r#",failure_type="pgmajfault",scope="container""#, 1.0),
        ("spec_memory_limit_bytes", "", 0.0),
        ("fs_writes_bytes_total", r#",device="/dev/sda""#, 1024.0),
        ("fs_reads_total", r#",device="/dev/sda""#, 1.0),
        (
            "blkio_device_usage_total",
            r#",device="/dev/sda",major="8",minor="0",operation="Read""#,
            512.0,
        ),
        ("pressure_io_waiting_seconds_total", "", 0.0025),
        ("processes", "", 1.0),
    ] {
        let series = format!("container_{name}{{{main}{more}}}");
        assert_eq!(samples.get(&series), Some(&value), "{series} in {samples:#?}");
    }
    let pod = format!(r#"container="",id="{POD}",image="",name="",namespace="ns",pod="web"}}"#);
    let sandbox = format!(
        r#"container="",id="{POD}/cri-containerd-s1.scope",image="pause",name="s1",namespace="ns",pod="web"}}"#
    );
    assert_eq!(of(&samples, "memory_rss"), [pod, sandbox, main + "}"]);
    assert!(of(&samples, "threads_max").is_empty(), "what the kernel lacks is left out");
    let root = r#"container="",id="/",image="",name="",namespace="",pod="",device="/dev/root"}"#;
    assert_eq!(of(&samples, "fs_usage_bytes"), [root]);
}

#[test]
fn a_container_of_crio_is_found_beside_its_monitor_and_without_a_sandbox_process() {
    let samples = scrape(&["crio-conmon-c1.scope", "crio-c1.scope", "crio-c1.scope/container"]);
    let main = format!(
        r#"container="main",id="{POD}/crio-c1.scope",image="a\"b:1",name="k8s_main_web_ns_u1_2",namespace="ns",pod="web"}}"#
    );
    assert_eq!(samples[&format!("container_processes{{{main}")], 1.0);
    assert_eq!(of(&samples, "memory_rss").len(), 2, "the pod's memory is not counted twice");
    let sandbox = format!(r#"container="POD",id="{POD}",image="pause",name="k8s_POD_web_ns_u1_0""#);
    assert!(of(&samples, "last_seen").iter().any(|it| it.starts_with(&sandbox)), "{samples:#?}");
}

#[test]
fn open_files_and_sockets_are_counted() {
    let (socket, _peer) = UnixStream::pair().unwrap();
    let mut command = std::process::Command::new("cat");
    command.stdin(std::os::fd::OwnedFd::from(socket)).stdout(std::process::Stdio::null());
    let mut cat = command.stderr(std::process::Stdio::null()).spawn().unwrap();
    let found = Processes::of(&[cat.id(), u32::MAX]);
    cat.kill().and_then(|()| cat.wait()).unwrap();
    assert!(found.open_files >= Some(3) && found.max_open_files > Some(3));
    assert!((1..=found.open_files.unwrap() - 2).contains(&found.sockets.unwrap()));
}
