//! What the lab's containerd 1.6 does not do, against a server of our own.

mod server;

use std::{
    fs,
    time::{Duration, SystemTime},
};

use podwright_host::cgroup::{Cgroup, Hierarchy};
use podwright_runtime::{Part, Run, RunState, Runtime, RuntimeError, Stats};
use runtime_linux::CgroupDriver;
use tokio::{
    sync::broadcast,
    task::JoinHandle,
    time::{sleep, timeout},
};

use self::server::{CONTAINER, SANDBOX, Server, UID};
use crate::{Config, client::Client, cri, relist::POLL_PERIOD, usage::cri_o_paths};

/// Shorter than the pause between two lists where there are events.
const DEADLINE: Duration = Duration::from_secs(40);
/// No such process can be on this machine.
const IN_A_VIRTUAL_MACHINE: &str = r#"{"pid": 2000000000}"#;

/// A client with this time limit, whose socket in the folder is not there yet.
pub(crate) fn unserved_client(request_timeout: Duration) -> (Client, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::new(folder.path().join("cri.sock").to_str().unwrap()).unwrap();
    (Client::new(&Config { request_timeout, ..config }), folder)
}

impl Server {
    /// Returns once the wait has called this method.
    async fn wait_for(&self, part: Part<'static>, method: &str) -> JoinHandle<()> {
        let runtime = self.runtime.clone();
        let wait = tokio::spawn(async move { runtime.exited(part).await });
        self.until(|| self.count(method) > 0).await;
        wait
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        let poll = async {
            while !holds() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(DEADLINE, poll).await.unwrap_or_else(|_| panic!("{:?}", self.state().calls));
    }
}

#[tokio::test]
async fn a_sandbox_without_a_process_costs_nothing_until_it_is_stopped() {
    let server = Server::start("cri-o", "1.36.3");
    server.state().info = r#"{"runtimeSpec": {}}"#;
    let wait = server.wait_for(Part::Sandbox(SANDBOX), "PodSandboxStatus").await;
    server.runtime.remove_sandbox("another").await.unwrap();
    sleep(POLL_PERIOD * 5 / 2).await;
    assert_eq!([server.count("PodSandboxStatus"), server.count("ListPodSandbox")], [1, 0]);
    assert!(!wait.is_finished());
    server.runtime.stop_sandbox(SANDBOX).await.unwrap();
    server.until(|| wait.is_finished()).await;
}

#[tokio::test]
async fn an_event_tells_of_an_exit_that_cannot_be_seen() {
    let (server, events) = (Server::start("containerd", "v2.3.4"), broadcast::Sender::new(8));
    server.state().info = IN_A_VIRTUAL_MACHINE;
    server.state().events = Some(events.clone());
    let wait = server.wait_for(Part::Container(CONTAINER), "ListContainers").await;
    server.until(|| events.receiver_count() == 1).await;
    let event = |kind| cri::ContainerEventResponse { container_event_type: kind as i32 };
    assert!(events.send(event(cri::ContainerEventType::Started)).is_ok());
    sleep(POLL_PERIOD * 5 / 2).await;
    assert_eq!(server.count("ListContainers"), 1);

    server.state().has_ended = true;
    assert!(events.send(event(cri::ContainerEventType::Stopped)).is_ok());
    // A stream that nobody reads would hold up the runtime.
    server.until(|| wait.is_finished() && events.receiver_count() == 0).await;
}

#[tokio::test]
async fn without_events_such_an_exit_is_polled_for() {
    let play = async |name, version, streams| {
        let server = Server::start(name, version);
        server.state().info = IN_A_VIRTUAL_MACHINE;
        let wait = server.wait_for(Part::Sandbox(SANDBOX), "ListContainers").await;
        server.until(|| server.count("ListContainers") > 1).await;
        server.state().has_ended = true;
        server.until(|| wait.is_finished()).await;
        assert_eq!(server.count("GetContainerEvents"), streams);
    };
    tokio::join!(play("cri-o", "1.36.3", 1), play("containerd", "1.7.0", 0));
}

#[tokio::test]
async fn cri_o_walks_no_layer_for_a_probe_that_times_out() {
    let (server, command) = (Server::start("cri-o", "1.36.3"), ["sleep".to_owned()]);
    let result = server.runtime.exec(CONTAINER, &command, Some(Duration::from_secs(1))).await;
    // On a machine that stalls, the runtime gets the blame.
    assert!(matches!(result, Err(RuntimeError::TimedOut(_) | RuntimeError::Unavailable(_))));
    assert_eq!(server.count("ContainerStats"), 0);
}

#[tokio::test]
async fn cri_o_is_asked_only_for_what_no_cgroup_tells() {
    let server = Server::start("cri-o", "1.36.3");
    let figures = |usages: Vec<podwright_runtime::ContainerUsage>| {
        (usages[0].memory.unwrap().working_set, usages[0].layer.unwrap().bytes)
    };
    assert_eq!(figures(server.runtime.container_usage(Some(UID)).await.unwrap()), (7, 9));

    let mount = tempfile::tempdir().unwrap();
    let pod = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podu1d.slice";
    let folder = mount.path().join(pod).join("crio-c047.scope");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("cpu.stat"), "usage_usec 1\n").unwrap();
    fs::write(folder.join("memory.stat"), "anon 1\ninactive_file 0\n").unwrap();
    let cgroups = |uid: &str, id: &str| {
        let within = |path| Cgroup::within(Hierarchy::at(mount.path(), true), path);
        cri_o_paths(&Default::default(), CgroupDriver::Systemd, uid, id).map(within).into()
    };
    let (client, layers) = (server.client(), crate::usage::Layers::default());
    for bytes in [100, 200] {
        fs::write(folder.join("memory.current"), bytes.to_string()).unwrap();
        let usages = layers.with_counters(&client, None, cgroups).await.unwrap();
        assert_eq!((figures(usages), server.count("ContainerStats")), ((bytes, 9), 2));
    }
}

#[tokio::test]
async fn only_containerd_1_7_and_later_may_have_forgotten_a_start() {
    let log = tempfile::NamedTempFile::new().unwrap();
    log.as_file().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(2)).unwrap();
    for (name, version, is_lost) in [
        ("containerd", "v2.3.4", true),
        ("containerd", "1.7.0", true),
        ("containerd", "1.6.20", false),
        ("cri-o", "1.36.3", false),
    ] {
        let server = Server::start(name, version);
        let mut run =
            Run { state: RunState::Created, log_path: log.path().into(), ..Run::default() };
        assert!(crate::forgotten::mark(&server.client(), &mut run, 1).await.is_ok());
        assert_eq!(matches!(run.state, RunState::Exited(_)), is_lost, "{name} {version}");
    }
}
