//! A process of the container, and the supervisor's ends of its streams.

use std::{
    cell::RefCell,
    fs::File,
    future, io,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
};

use podwright_runtime::SessionOutput;
use rustix::{
    process::Pid,
    pty::{OpenptFlags, ioctl_tiocgptpeer},
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::{Interest, Ready},
    net::unix::pipe::{Receiver, Sender},
};

use super::{
    children::{Children, Exit},
    container::{Container, Stdio},
};

const READ_SIZE: usize = 16 << 10;
/// The most that a pipe holds, unless root has enlarged it.
const MAX_PIPE_SIZE: usize = 1 << 20;

pub(super) struct Child {
    pub(super) pid: Pid,
    pub(super) input: Input,
    pub(super) output: Output,
}

/// A terminal is one output, and stays open while its input is closed.
pub(super) struct Output {
    stdout: Option<Receiver>,
    stderr: Option<Receiver>,
    /// The process's end of a terminal. Without it, the master would hang up for good when a program
    /// closes its terminal to open it again, as an init system does.
    _peer: Option<OwnedFd>,
}

pub(super) struct Input {
    stdin: RefCell<Option<Rc<Sender>>>,
    terminal: Option<OwnedFd>,
}

impl Child {
    pub(super) async fn spawn(
        container: &impl Container,
        children: &Children,
        command: Option<&[String]>,
        has_stdin: bool,
        tty: bool,
    ) -> io::Result<(Self, Exit)> {
        let ((stdout, to_stdout), (stderr, to_stderr)) = (io::pipe()?, io::pipe()?);
        let (from_stdin, stdin) = match has_stdin {
            true => io::pipe().map(|(from, to)| (from.into(), Some(OwnedFd::from(to))))?,
            false => (File::open("/dev/null")?.into(), None),
        };
        let stdio =
            Stdio { stdin: from_stdin, stdout: to_stdout.into(), stderr: to_stderr.into(), tty };
        let start = async {
            container.spawn(command, stdio, children).await.map(|it| (it.pid, it.terminal))
        };
        let (pid, exit, terminal) = children.adopt(start).await?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let peer = terminal.as_ref().and_then(|master| ioctl_tiocgptpeer(master, flags).ok());
        let connect = || {
            let (stdin, stdout, stderr) = match &terminal {
                Some(it) => (stdin.and(Some(it.try_clone()?)), it.try_clone()?, None),
                None => (stdin, stdout.into(), Some(stderr.into())),
            };
            let receiver = |end| Receiver::from_owned_fd_unchecked(non_blocking(end)?);
            let stdin = stdin.map(|end| Sender::from_owned_fd_unchecked(non_blocking(end)?));
            let input = Input { stdin: RefCell::new(stdin.transpose()?.map(Rc::new)), terminal };
            let (stdout, stderr) = (Some(receiver(stdout)?), stderr.map(receiver).transpose()?);
            Ok((Self { pid, input, output: Output { stdout, stderr, _peer: peer } }, exit))
        };
        connect().inspect_err(|_| children.kill_group(pid))
    }
}

fn non_blocking(end: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Ok(end)
}

impl Output {
    /// It waits for ever once both streams have ended, and loses nothing if it is dropped.
    pub(super) async fn next(&mut self) -> SessionOutput {
        tokio::select! {
            bytes = read(&mut self.stdout) => SessionOutput::Stdout(bytes),
            bytes = read(&mut self.stderr) => SessionOutput::Stderr(bytes),
        }
    }

    /// What is in the pipes now. Waiting for their ends could be for ever, if they were passed on.
    pub(super) fn rest(&self) -> impl Iterator<Item = SessionOutput> {
        let stdout = drain(&self.stdout).map(SessionOutput::Stdout);
        stdout.chain(drain(&self.stderr).map(SessionOutput::Stderr))
    }
}

/// A quiet stream holds no buffer.
async fn read(stream: &mut Option<Receiver>) -> Vec<u8> {
    while let Some(pipe) = stream {
        // Or else a process that never pauses would keep the supervisor from all else.
        tokio::task::coop::consume_budget().await;
        let read = pipe.readable().await.and_then(|()| {
            let mut bytes = Vec::with_capacity(READ_SIZE);
            pipe.try_read_buf(&mut bytes).map(|_| bytes)
        });
        match read {
            Ok(bytes) if !bytes.is_empty() => return bytes,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => *stream = None,
        }
    }
    future::pending().await
}

fn drain(stream: &Option<Receiver>) -> impl Iterator<Item = Vec<u8>> {
    let read = move || {
        let mut bytes = vec![0; 4096];
        let count = rustix::io::read(stream.as_ref()?.as_fd(), &mut bytes[..]).ok()?;
        bytes.truncate(count);
        (count > 0).then_some(bytes)
    };
    std::iter::from_fn(read).take(MAX_PIPE_SIZE / 4096)
}

impl Input {
    /// What a process has no input for, or has stopped reading, is dropped.
    pub(super) async fn write(&self, mut bytes: &[u8]) {
        let Some(stdin) = self.stdin.borrow().clone() else { return };
        // A terminal that has hung up is ready for ever, and may never take more.
        let is_open = |ready: Ready| !ready.is_write_closed();
        while !bytes.is_empty() && stdin.ready(Interest::WRITABLE).await.is_ok_and(is_open) {
            match stdin.try_write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => return,
            }
        }
    }

    pub(super) fn close(&self) {
        self.stdin.take();
    }

    pub(super) fn resize(&self, width: u16, height: u16) {
        let size = Winsize { ws_col: width, ws_row: height, ws_xpixel: 0, ws_ypixel: 0 };
        let _has_ended = self.terminal.as_ref().map(|terminal| tcsetwinsize(terminal, size));
    }
}
