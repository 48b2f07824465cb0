//! The process from which supervisors are forked.
//!
//! A new process of this program would have some hundreds of KiB of relocated data to itself.
//! Forked ones share them. The forker ends with the agent, and its children live on.

use std::{
    ffi::OsStr,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    process::Stdio,
    sync::Mutex,
};

use nix::{
    sys::signal::{SigHandler, Signal, signal},
    unistd::{ForkResult, fork},
};
use podwright_core::{file::about, sync::lock};
use podwright_host::mount::fd_path;
use rustix::{
    fs::{Mode, OFlags, open},
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
    },
};
use tokio::process::Command;

/// The only argument with which the forker is started.
pub(crate) const VERB: &str = "supervise-containers";

const SUPERVISE: u8 = b's';
const MAKE_NAMESPACES: u8 = b'n';
const MAX_MESSAGE: usize = 4096;

/// What a forked process is for. Each gets a socket and a standard error.
#[derive(Debug)]
pub(crate) enum Job {
    /// The container whose records are in this folder.
    Supervise(PathBuf),
    MakeNamespaces,
}

/// The agent's end. The process is started on first use, and again if it has died.
pub(crate) struct Forker {
    program: PathBuf,
    socket: Mutex<Option<OwnedFd>>,
}

impl Forker {
    pub(crate) fn new(program: PathBuf) -> Self {
        Self { program, socket: Mutex::default() }
    }

    /// It blocks, and must be called within a tokio runtime.
    pub(crate) fn fork(&self, job: &Job, files: [BorrowedFd<'_>; 2]) -> io::Result<()> {
        let message = match job {
            Job::Supervise(folder) => [&[SUPERVISE], folder.as_os_str().as_bytes()].concat(),
            Job::MakeNamespaces => vec![MAKE_NAMESPACES],
        };
        let mut socket = lock(&self.socket);
        if socket.as_ref().is_some_and(|socket| send(socket, &message, &files).is_ok()) {
            return Ok(());
        }
        let subject = format!("cannot start the supervisor {}", self.program.display());
        send(socket.insert(self.start().map_err(about(subject))?), &message, &files)
    }

    fn start(&self) -> io::Result<OwnedFd> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // Under Valgrind, only opening `/proc/self/exe` leads to this program. Running it does not.
        let program = open(&self.program, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let mut command = Command::new(fd_path(program.as_fd()));
        command.arg0("podwright").arg(VERB).current_dir("/").process_group(0);
        // For the OCI runtime's hooks.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // Dropping the handle leaves the process running, and tokio reaps it.
        command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(ours)
    }
}

fn send(socket: &OwnedFd, message: &[u8], files: &[BorrowedFd<'_>; 2]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(files));
    sendmsg(socket, &[IoSlice::new(message)], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The length of a message, and the two files at most that came with it.
pub(crate) fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let message =
        recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut rights, RecvFlags::CMSG_CLOEXEC)?;
    let files = rights.drain().flat_map(|part| match part {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    Ok((message.bytes, files.collect()))
}

/// Serves the agent on standard input. It returns `None` when the agent has gone, and in each
/// forked process returns its job and its socket. The process must have no other thread.
pub(crate) fn serve() -> io::Result<Option<(Job, OwnedFd)>> {
    rustix::thread::set_name(c"podwright-fork")?;
    reap_children(true)?;
    let mut buffer = [0; MAX_MESSAGE];
    loop {
        let (length, files) = receive(rustix::stdio::stdin(), &mut buffer)?;
        let (job, Ok([socket, stderr])) = (&buffer[..length], <[OwnedFd; 2]>::try_from(files))
        else {
            return Ok(None);
        };
        match fork_alone() {
            Ok(ForkResult::Parent { .. }) => {}
            Err(error) => drop(rustix::io::write(stderr, format!("fork: {error}").as_bytes())),
            Ok(ForkResult::Child) => {
                reap_children(false)?;
                rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
                rustix::stdio::dup2_stderr(stderr)?;
                let job = match job {
                    [SUPERVISE, path @ ..] => {
                        Job::Supervise(Path::new(OsStr::from_bytes(path)).into())
                    }
                    _ => Job::MakeNamespaces,
                };
                return Ok(Some((job, socket)));
            }
        }
    }
}

/// Only for the forker and the processes that it makes, none of which has a second thread.
pub(crate) fn fork_alone() -> nix::Result<ForkResult> {
    #[expect(unsafe_code, reason = "only a fork shares this program's relocated data")]
    // SAFETY: `run_helper` is called before any thread starts, so no lock can be held by another.
    unsafe {
        fork()
    }
}

/// Whether the kernel reaps this process's children for it.
pub(crate) fn reap_children(is_automatic: bool) -> io::Result<()> {
    let handler = if is_automatic { SigHandler::SigIgn } else { SigHandler::SigDfl };
    #[expect(unsafe_code, reason = "the standard library cannot ignore a signal")]
    // SAFETY: neither choice runs any code in a handler.
    unsafe { signal(Signal::SIGCHLD, handler) }?;
    Ok(())
}
