//! The process that keeps one container: its log, its exit code and all its descendants.

mod child;
mod children;
mod container;
mod ending;
mod exec;
mod log;
mod requests;
mod running;
mod session;
#[cfg(test)]
mod tests;

use std::{
    cell::{OnceCell, RefCell},
    fs, io,
    os::{fd::OwnedFd, unix::net},
    path::Path,
    pin::pin,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream};
use nix::libc::SIGKILL;
use podwright_core::file::{about, at};
use podwright_runtime::SessionOutput;
use rustix::process::{getpid, set_child_subreaper, setsid};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::{Notify, watch},
    time::timeout,
};

use self::{
    child::{Child, Output},
    children::Exit,
    ending::{finish, kill_descendants},
    log::{Lines, Log},
    requests::Phase,
    running::Running,
};
pub use self::{
    children::Children,
    container::{Container, Options, Spawned, Stdio},
};
use crate::{
    processes::Process,
    record::{ContainerRecord, End, LAUNCH_FILE, Nanos, Record, State},
};

/// How long sessions may take to send the last output of a container that has ended.
const LINGER: Duration = Duration::from_secs(30);

/// Runs the container that is recorded in `folder`, until it has ended.
///
/// It takes the whole process over: it starts a session, handles signals and reaps every child.
/// Call it first thing, and exit when it returns.
pub async fn supervise<C: Container>(listener: OwnedFd, folder: &Path) -> io::Result<()> {
    let listener = net::UnixListener::from(listener);
    listener.local_addr().map_err(about("only a runtime can start a supervisor"))?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    setsid()?;
    // Orphans, such as daemons, then become children of this process.
    set_child_subreaper(Some(getpid()))?;
    // Started through /proc/self/exe, it would be listed as "exe".
    rustix::thread::set_name(c"podwright-sup")?;
    let (mut child_ended, mut any_ended) =
        (signal(SignalKind::child())?, signal(SignalKind::child())?);
    let mut terminate = signal(SignalKind::terminate())?;
    // Handling these also keeps the container from inheriting them as ignored, as after `nohup`.
    let _unheeded = [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()].map(signal);

    let missing = || io::Error::other("the container has been started or removed already");
    let record = ContainerRecord::read(folder)?.ok_or_else(missing)?;
    let launch = C::Launch::read(folder)?.ok_or_else(missing)?;
    let launch_file = folder.join(LAUNCH_FILE);
    fs::remove_file(&launch_file).map_err(at(&launch_file))?;

    let log = Log::open(record.log_path.clone(), record.log_limits);
    let (container, options) = C::new(folder, record, launch);
    let (container, children) = (&container, &Children::default());
    let (running, phase) = (OnceCell::new(), watch::Sender::new(Phase::Starting));
    let life = async {
        let started_at = Some(Nanos::now());
        let start = async {
            let log = log?;
            Ok((log, Child::spawn(container, children, None, options.stdin, options.tty).await?))
        };
        let (mut log, (Child { pid: first, input, mut output }, exit)) = match start.await {
            io::Result::Ok(started) => started,
            Err(error) => {
                kill_descendants(|| children.kill_all(), &mut any_ended).await;
                container.release();
                let end = Some(End::now(128, End::START_ERROR, error.to_string()));
                return finish(folder, State { end, ..State::default() }).await;
            }
        };
        let (attached, reprieved) = (RefCell::new(Some(Vec::new())), watch::Sender::default());
        let running = running.get_or_init(|| Running {
            container,
            children,
            options,
            first,
            input,
            reprieved,
            attached,
        });
        let mut state = State { started_at, process: Process::of(first), end: None };
        let unrecorded = state.write(folder).err();
        if unrecorded.is_some() {
            running.signal(SIGKILL);
        }
        phase.send_replace(Phase::Running);

        let end = async {
            let code = until_exit(exit, &mut terminate, running).await;
            // Asked at once, since systemd removes an empty cgroup.
            let is_oom_kill = code != 0 && container.was_out_of_memory();
            (code, is_oom_kill, kill_descendants(|| children.kill_all(), &mut any_ended).await)
        };
        let (code, is_oom_kill, survivors) = keep_log(end, &mut output, &mut log, running).await;
        let reason = match code {
            0 => "Completed",
            _ if is_oom_kill => "OOMKilled",
            _ => "Error",
        };
        let message = Vec::from_iter(unrecorded.iter().map(io::Error::to_string).chain(survivors));
        state.end = Some(End::now(code, reason, message.join("; ")));
        container.release();
        finish(folder, state).await
    };
    let reap = async {
        while child_ended.recv().await.is_some() {
            children.reap();
        }
    };
    let mut serve = pin!(requests::serve(listener, &running, &phase));
    let recorded = tokio::select! {
        recorded = life => recorded,
        () = reap => Err(io::Error::other("no more signals arrive")),
        () = &mut serve => Ok(()),
    };
    phase.send_replace(Phase::Ended);
    let _cut_off = timeout(LINGER, serve).await;
    recorded
}

async fn until_exit<C>(
    mut exit: Exit,
    terminate: &mut tokio::signal::unix::Signal,
    running: &Running<'_, C>,
) -> i32 {
    loop {
        tokio::select! {
            code = &mut exit => return code.unwrap_or(255),
            _ = terminate.recv() => running.signal(running.options.stop_signal),
        }
    }
}

/// Copies the output to the log and the attached clients until `end` has come, and then the rest.
async fn keep_log<C, T>(
    end: impl Future<Output = T>,
    output: &mut Output,
    log: &mut Log,
    running: &Running<'_, C>,
) -> T {
    let (mut stdout, mut stderr) = (Lines::new("stdout"), Lines::new("stderr"));
    let mut write = |output: &SessionOutput| match output {
        SessionOutput::Stderr(bytes) => stderr.write(bytes, log),
        SessionOutput::Stdout(bytes) => stdout.write(bytes, log),
        _ => {}
    };
    // Side by side, so that a slow client holds up only the output.
    let has_ended = Notify::new();
    let copy = async {
        loop {
            let output = tokio::select! {
                biased;
                () = has_ended.notified() => return,
                output = output.next() => output,
            };
            write(&output);
            running.share(&output).await;
        }
    };
    let (ended, ()) = tokio::join!(end.inspect(|_| has_ended.notify_one()), copy);
    let rest = Vec::from_iter(output.rest().inspect(write).chain([SessionOutput::Exited(0)]));
    [stdout, stderr].iter_mut().for_each(|lines| lines.finish(log));
    let _cut_off = timeout(LINGER, stream::iter(&rest).for_each(|it| running.share(it))).await;
    running.attached.take();
    ended
}
