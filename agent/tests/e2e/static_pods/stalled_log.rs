//! An agent whose stderr and whose systemd take nothing more, as with a stalled journald.

use std::{
    io::Write,
    os::{fd::OwnedFd, unix::net},
};

use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    process::{Child, Command},
    time::timeout,
};

use super::inspect::said;
use crate::support::{DEADLINE, PODWRIGHT, kill, wait_until};

struct Stalled {
    folder: TempDir,
    process: Child,
    log: UnixStream,
    _systemd: net::UnixDatagram,
}

impl Stalled {
    fn start(args: &str) -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let (log, mut stderr) = net::UnixStream::pair().expect("a socket");
        stderr.set_nonblocking(true).and(log.set_nonblocking(true)).expect("a socket");
        while stderr.write(b"\n").is_ok() {}
        stderr.set_nonblocking(false).expect("a socket");
        let notify = folder.path().join("notify");
        let systemd = net::UnixDatagram::bind(&notify).expect("a socket");
        let filler = net::UnixDatagram::unbound().expect("a socket");
        filler.set_nonblocking(true).expect("a socket");
        while filler.send_to(b"", &notify).is_ok() {}

        let mut command = Command::new(PODWRIGHT);
        command.args(args.replace('@', &folder.path().to_string_lossy()).split(' '));
        command.env("NOTIFY_SOCKET", notify).stderr(OwnedFd::from(stderr)).kill_on_drop(true);
        let process = command.current_dir(&folder).spawn().expect("podwright runs");
        Self {
            folder,
            process,
            log: UnixStream::from_std(log).expect("a socket"),
            _systemd: systemd,
        }
    }

    async fn run() -> Self {
        let agent = Self::start(
            "run --root-dir=root --pod-manifest-path=pods --fail-swap-on=false --node-ip=127.0.0.1 \
             --hostname-override=n --container-runtime-endpoint=@/none.sock",
        );
        let root_dir = agent.folder.path().join("root");
        wait_until("it answers", async || said(&["pods"], &root_dir).await.starts_with("No pods"))
            .await;
        agent
    }

    fn terminate(&self) {
        kill("TERM", &self.process.id().expect("a process").to_string());
    }

    async fn exit_code(&mut self) -> Option<i32> {
        timeout(DEADLINE, self.process.wait()).await.expect("an exit").expect("a child").code()
    }

    async fn read_log(&mut self) -> String {
        let mut log = String::new();
        timeout(DEADLINE, self.log.read_to_string(&mut log)).await.expect("an exit").expect("text");
        log.trim().into()
    }
}

#[tokio::test]
async fn the_agent_answers_and_ends_while_nothing_is_read() {
    let mut agent = Stalled::run().await;
    agent.terminate();
    assert_eq!(agent.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_reader_that_comes_back_gets_the_whole_log() {
    let mut agent = Stalled::run().await;
    agent.terminate();
    let log = agent.read_log().await;
    assert!(log.contains("starts as the node n") && log.contains("the pods keep running"), "{log}");
}

#[tokio::test]
async fn an_error_ends_the_observer_whether_or_not_it_is_read() {
    const FAILS: &str = "observe --node=n --kubeconfig=none";
    assert_eq!(Stalled::start(FAILS).exit_code().await, Some(1));
    let log = Stalled::start(FAILS).read_log().await;
    assert!(log.lines().last().unwrap().starts_with("podwright: "), "{log}");
}
