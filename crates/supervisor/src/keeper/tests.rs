use std::{
    cell::{Cell, RefCell},
    io,
    os::fd::OwnedFd,
    path::Path,
    time::Duration,
};

use podwright_runtime::{SessionOutput, Streams};
use rustix::{
    process::Pid,
    pty::{self, OpenptFlags},
};
use tokio::{io::BufReader, net::UnixStream, sync::watch, time::timeout};

use super::{
    Children, Container, Options, Spawned, Stdio, child::Child, exec::exec, running::Running,
    session,
};
use crate::record::{ContainerRecord, State};

const DEADLINE: Duration = Duration::from_secs(60);

/// Counts its starts, and tells of a process that cannot exist.
#[derive(Default)]
struct Fake {
    terminal: Cell<Option<OwnedFd>>,
    starts: Cell<u32>,
}

impl Container for Fake {
    type Run = ();
    type Launch = State;

    fn new(_: &Path, _: ContainerRecord<()>, _: State) -> (Self, Options) {
        (Self::default(), Options::default())
    }

    async fn spawn(&self, _: Option<&[String]>, _: Stdio, _: &Children) -> io::Result<Spawned> {
        self.starts.set(self.starts.get() + 1);
        Ok(Spawned { pid: Pid::from_raw(i32::MAX).unwrap(), terminal: self.terminal.take() })
    }

    fn was_out_of_memory(&self) -> bool {
        false
    }

    fn release(&self) {}
}

#[tokio::test]
async fn a_terminal_that_is_closed_and_opened_again_is_still_read() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).unwrap();
    pty::unlockpt(&master).unwrap();
    let open = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
    let (first, container, children) = (open(), Fake::default(), Children::default());
    container.terminal.set(Some(master.try_clone().unwrap()));
    let (mut child, _exit) = Child::spawn(&container, &children, None, false, true).await.unwrap();

    drop(first);
    assert!(timeout(Duration::from_millis(20), child.output.next()).await.is_err());
    let second = open();
    rustix::io::write(&second, b"a").unwrap();
    let output = timeout(DEADLINE, child.output.next()).await.unwrap();
    assert_eq!(output, SessionOutput::Stdout(b"a".to_vec()));
}

#[tokio::test]
async fn no_command_starts_once_the_first_process_has_ended() {
    let (container, children) = (Fake::default(), Children::default());
    let (child, _exit) = Child::spawn(&container, &children, None, false, false).await.unwrap();
    let running = Running {
        container: &container,
        // It no longer knows a child that it has reaped.
        children: &Children::default(),
        options: Options::default(),
        first: child.pid,
        input: child.input,
        reprieved: watch::Sender::default(),
        attached: RefCell::new(None),
    };
    let command = [String::from("true")];

    let (stream, _agent) = UnixStream::pair().unwrap();
    let probe = exec(BufReader::new(stream), &running, &command);
    timeout(DEADLINE, probe).await.unwrap().unwrap();

    let (stream, _agent) = UnixStream::pair().unwrap();
    let session =
        session::serve(BufReader::new(stream), &running, Some(&command[..]), Streams::default());
    timeout(DEADLINE, session).await.unwrap().unwrap();
    assert_eq!(container.starts.get(), 1);
}
