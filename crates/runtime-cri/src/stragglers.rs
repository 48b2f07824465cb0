//! Kills what a command leaves behind at its time limit.
//!
//! containerd kills only the command. While a child of it holds the output, the call has no
//! answer, so a probe would fail minutes late, and each try would leave a child.
//!
//! CRI gives no PID for a command. It is a session leader that the runtime started in the container
//! during the call, and that has ended once its time was up. Since a user's command can fit that
//! too, its children must also hold its output, or its end must come with the runtime's answer.

use std::{path::PathBuf, pin::pin, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::time::{Instant, timeout_at};
use tonic::Code;

use crate::{
    client::CallError,
    processes::{Census, Process, is_in_container, since_boot},
};

/// Between two looks. Two come before the limit, while the command still runs.
const PERIOD: Duration = Duration::from_millis(200);

/// How long after the limit a busy runtime may take to kill the command.
const PATIENCE: Duration = Duration::from_secs(5);

/// A first process that reaps no orphans would gain a zombie with every try. Past this many,
/// children that hold up the call are left alive, so that tries become rare.
const MAX_ZOMBIES: usize = 16;

/// Awaits `call`, which runs a command in `container` for no longer than `limit`.
pub(crate) async fn kill_after<T>(
    limit: Duration,
    container: &str,
    census: &Census,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    let mut call = pin!(call);
    let Some(give_up_at) = Instant::now().checked_add(limit.saturating_add(PATIENCE)) else {
        return call.await;
    };
    let mut look_at = give_up_at - PATIENCE - 2 * PERIOD;
    let mut search = Search { container, began: since_boot(), limit, commands: Vec::new() };
    while look_at < give_up_at {
        match timeout_at(look_at, &mut call).await {
            Ok(Err(error)) if error.code == Code::DeadlineExceeded => {
                search.conclude(&census.take().await);
                return Err(error);
            }
            Ok(reply) => return reply,
            Err(_) => search.look(&census.take().await),
        }
        look_at = Instant::now() + PERIOD;
    }
    call.await
}

struct Search<'a> {
    container: &'a str,
    /// Like all times here, since the boot.
    began: Duration,
    limit: Duration,
    /// More than one, if other commands began at about the same time.
    commands: Vec<Command>,
}

struct Command {
    leader: Process,
    output: Vec<PathBuf>,
    /// When it was first seen to have ended.
    ended: Option<Duration>,
}

impl Search<'_> {
    fn look(&mut self, all: &[Process]) {
        for process in all {
            if self.commands.iter().all(|known| known.leader.pid != process.pid) {
                self.commands.extend(self.as_command(process, all));
            }
        }
        self.note_ends();
        for command in self.overdue() {
            let children = command.children(all, self.container);
            let is_reaper = |pid| children.iter().any(|child| child.parent == pid);
            let zombies = all.iter().filter(|it| it.is_zombie && is_reaper(it.parent));
            if children.iter().any(|child| child.writes_to(&command.output))
                && zombies.count() < MAX_ZOMBIES
            {
                command.kill_children();
            }
        }
    }

    /// The runtime has just answered that it killed the command.
    fn conclude(&mut self, all: &[Process]) {
        self.note_ends();
        for command in self.overdue() {
            if command.ended.is_some_and(|ended| since_boot().saturating_sub(ended) < PERIOD)
                && !command.children(all, self.container).is_empty()
            {
                command.kill_children();
            }
        }
    }

    /// The runtime's shim is the parent of the container's first process too, and gives each
    /// command an output of its own.
    fn as_command(&self, process: &Process, all: &[Process]) -> Option<Command> {
        let is_inside = |pid| is_in_container(pid, self.container);
        let is_new_session = process.pid == process.session && process.started >= self.began;
        if !is_new_session || !is_inside(process.pid) || is_inside(process.parent) {
            return None;
        }
        let output = process.output();
        let mut elders = all
            .iter()
            .filter(|it| it.parent == process.parent && it.started < self.began)
            .filter(|it| is_inside(it.pid))
            .peekable();
        (elders.peek().is_some() && !elders.any(|elder| elder.writes_to(&output)))
            .then_some(Command { leader: *process, output, ended: None })
    }

    fn note_ends(&mut self) {
        for command in self.commands.iter_mut().filter(|it| it.leader.now().is_none()) {
            command.ended.get_or_insert_with(since_boot);
        }
    }

    fn overdue(&self) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(|Command { leader, ended, .. }| {
            ended.is_some_and(|ended| ended.saturating_sub(leader.started) >= self.limit)
        })
    }
}

impl Command {
    /// While there is one, no other group can have the number.
    fn children(&self, all: &[Process], container: &str) -> Vec<Process> {
        let members = all.iter().filter(|it| it.group == self.leader.pid).filter_map(Process::now);
        members.filter(|it| is_in_container(it.pid, container)).collect()
    }

    fn kill_children(&self) {
        if let Some(group) = Pid::from_raw(self.leader.pid) {
            let _gone_or_not_ours = kill_process_group(group, Signal::KILL);
        }
    }
}
