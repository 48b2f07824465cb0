//! The process that keeps one container: its log, its exit code and all its descendants.

mod children;
mod ending;
mod log;
mod mounts;
mod requests;
mod spawn;

use std::{
    cell::RefCell,
    fs, io,
    os::{fd::AsFd, unix::net},
    path::Path,
    pin::pin,
};

use podwright_core::file::at;
use rustix::process::{Pid, Signal, getpid, set_child_subreaper, setsid};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};

use self::{
    children::{Child, Children},
    ending::{finish, kill_descendants},
    log::{Log, Output},
    spawn::Spawner,
};
use crate::{
    errors::about,
    mount_points::Held,
    processes::Process,
    record::{ContainerRecord, End, Launch, Nanos, Record, State},
};

/// The first argument with which a supervisor is started. The second is for [`supervise`].
pub const SUPERVISE: &str = "supervise";

/// Runs the container that is recorded in `folder`, until it has ended.
///
/// It takes the whole process over: it starts a session, handles signals and reaps every child.
/// Call it first thing, and exit when it returns.
pub async fn supervise(folder: &Path) -> io::Result<()> {
    let listener = net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr().map_err(about("only the process runtime can start a supervisor"))?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    setsid()?;
    // Orphans, such as daemons, then become children of this process.
    set_child_subreaper(Some(getpid()))?;
    // Started through /proc/self/exe, it would be listed as "exe".
    rustix::thread::set_name(c"podwright-sup")?;
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Handling these also keeps the container from inheriting them as ignored, as after `nohup`.
    let _unheeded = [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()].map(signal);

    let missing = || io::Error::other("the container has been started or removed already");
    let record = ContainerRecord::read(folder)?.ok_or_else(missing)?;
    let launch = Launch::read(folder)?.ok_or_else(missing)?;
    let launch_file = folder.join(Launch::FILE);
    fs::remove_file(&launch_file).map_err(at(&launch_file))?;

    let started_at = Some(Nanos::now());
    let mut mount_points = Held::default();
    let (container, first, log) = match Container::start(launch, &record, &mut mount_points) {
        Ok(started) => started,
        Err(error) => {
            let end = Some(End::now(128, End::START_ERROR, error.to_string()));
            drop(mount_points);
            record.release();
            return finish(folder, &listener, State { end, ..State::default() }).await;
        }
    };
    let mut state = State { started_at, process: Process::of(first.pid), end: None };
    let unrecorded = state.write(folder).err();
    if unrecorded.is_some() {
        container.signal(Signal::KILL);
    }

    let Child { mut exit, stdout, stderr, .. } = first;
    let mut outputs = [Output::new("stdout", stdout), Output::new("stderr", stderr)];
    let life = async {
        let code = loop {
            tokio::select! {
                code = &mut exit => break code.unwrap_or(255),
                _ = child_ended.recv() => { container.children.reap(); }
                _ = terminate.recv() => container.signal(Signal::TERM),
            }
        };
        let kill = || container.children.kill_all();
        (code, kill_descendants(kill, &mut child_ended).await)
    };
    // Its connections stay open until the end is recorded, since their closing announces it.
    let mut serve = pin!(requests::serve(&listener, &container));
    let [stdout, stderr] = &mut outputs;
    let (code, survivors) = tokio::select! {
        ended = life => ended,
        never = &mut serve => match never {},
        never = stdout.copy_to(&log) => match never {},
        never = stderr.copy_to(&log) => match never {},
    };
    outputs.iter_mut().for_each(|output| output.finish(&mut log.borrow_mut()));

    let reason = match code {
        0 => "Completed",
        _ if record.cgroups.was_out_of_memory() => "OOMKilled",
        _ => "Error",
    };
    let message =
        Vec::from_iter(unrecorded.iter().map(io::Error::to_string).chain(survivors)).join("; ");
    state.end = Some(End::now(code, reason, message));
    drop(mount_points);
    record.release();
    finish(folder, &listener, state).await
}

struct Container {
    spawner: Spawner,
    children: Children,
    first: Pid,
}

impl Container {
    fn start(
        launch: Launch,
        record: &ContainerRecord,
        mount_points: &mut Held,
    ) -> io::Result<(Self, Child, RefCell<Log>)> {
        let log = RefCell::new(Log::open(record.log_path.clone(), record.log_limits)?);
        let (command, children) = (launch.command.clone(), Children::default());
        let spawner = Spawner::new(launch, record, mount_points)?;
        let first = children.spawn(&spawner, &command)?;
        Ok((Self { spawner, children, first: first.pid }, first, log))
    }

    /// As in a container, only the first process gets it. The others are killed once that ends.
    fn signal(&self, signal: Signal) {
        self.children.signal(self.first, signal);
    }
}
