//! Reads what the records say of a pod. It all blocks.

use std::{fs, io, path::Path, time::Duration};

use k8s_openapi::api::core::v1::LinuxContainerUser;
use podwright_host::boot_id;
use podwright_runtime::{Exit, FoundPod, Observed, Run, RunState, Sandbox};

use crate::{
    control, damage,
    errors::found,
    processes::sweep,
    record::{ContainerRecord, End, Launch, Record, SandboxRecord, State},
    store::{Entry, Store},
};

/// Where a supervisor's own complaints go.
pub(crate) const SUPERVISOR_LOG: &str = "supervisor.log";
/// An empty file that marks a run as cut short by a stop of all pods.
pub(crate) const INTERRUPTED: &str = "interrupted";

#[derive(Default)]
pub(crate) struct PodRecords {
    pub(crate) sandboxes: Vec<(Entry, SandboxRecord)>,
    pub(crate) runs: Vec<(Entry, Run)>,
}

impl PodRecords {
    pub(crate) fn read(store: &Store, uid: &str) -> io::Result<Self> {
        let entries = store.entries(uid)?;
        Self::of(&entries)
            .or_else(|_| damage::set_aside(&entries).and_then(|()| Self::of(&entries)))
    }

    fn of(entries: &[Entry]) -> io::Result<Self> {
        let mut pod = Self::default();
        for entry in entries.iter().cloned() {
            if let Some(run) = run(&entry)? {
                pod.runs.push((entry, run));
            } else if let Some(sandbox) = SandboxRecord::read(&entry.folder)? {
                pod.sandboxes.push((entry, sandbox));
            }
        }
        Ok(pod)
    }

    pub(crate) fn newest_sandbox(&self) -> Option<&SandboxRecord> {
        self.sandboxes.iter().map(|(_, record)| record).max_by_key(|record| record.attempt)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().map(|(_, run)| run).filter(|run| run.state == RunState::Running)
    }

    pub(crate) fn observed(self) -> Observed {
        let sandbox = |(entry, record): (Entry, SandboxRecord)| Sandbox {
            id: entry.id,
            attempt: record.attempt,
            ready: is_ready(&record),
            created_at: record.created_at.time(),
            ips: record.ips,
            ..Sandbox::default()
        };
        Observed {
            sandboxes: self.sandboxes.into_iter().map(sandbox).collect(),
            runs: self.runs.into_iter().map(|(_, run)| run).collect(),
        }
    }

    pub(crate) fn found(&self, uid: String) -> Option<FoundPod> {
        let newest = self.newest_sandbox()?;
        let ready = self.sandboxes.iter().filter(|(_, record)| is_ready(record));
        let live = ready.map(|(entry, _)| &entry.id).chain(self.running().map(|run| &run.id));
        Some(FoundPod {
            uid,
            namespace: newest.namespace.clone(),
            name: newest.name.clone(),
            source: Some(newest.source.clone()),
            live: live.cloned().collect(),
            grace: newest.grace_seconds.map(Duration::from_secs),
            pre_stop: newest.pre_stop.clone(),
        })
    }
}

pub(crate) fn is_ready(sandbox: &SandboxRecord) -> bool {
    !sandbox.stopped && sandbox.boot_id == boot_id()
}

/// `None` if this is no container, or no longer one.
pub(crate) fn run(entry: &Entry) -> io::Result<Option<Run>> {
    let Some(record) = ContainerRecord::read(&entry.folder)? else { return Ok(None) };
    let Some(state) = found(state(entry, &record, control::is_supervised))? else {
        return Ok(None);
    };
    let mut run = Run::default();
    (run.id, run.sandbox_id, run.name) = (entry.id.clone(), record.sandbox_id, record.name);
    (run.attempt, run.crash_streak) = (record.attempt, record.crash_streak);
    (run.image, run.spec_image) = (record.image.clone().unwrap_or_default(), record.image);
    (run.log_path, run.termination_log) = (record.log_path, record.termination_log);
    run.user = Some(LinuxContainerUser {
        uid: record.user.uid.into(),
        gid: record.user.gid.into(),
        supplemental_groups: Some(record.user.groups.into_iter().map(i64::from).collect()),
    });
    run.started_at = state.started_at.map(|nanos| nanos.time());
    run.state = match state.end {
        Some(mut end) => {
            // A job that exits with 0 on SIGTERM has not done its work.
            if entry.folder.join(INTERRUPTED).try_exists()? {
                let why = format!(
                    "all pods were stopped, and it exited with {}. {}",
                    end.code, end.message
                );
                end = End { finished_at: end.finished_at, ..as_by_reboot(why.trim_end()) };
            }
            let End { code, reason, message, finished_at } = end;
            RunState::Exited(Exit { code, reason, message, finished_at: Some(finished_at.time()) })
        }
        None if run.started_at.is_some() => RunState::Running,
        None => RunState::Created,
    };
    Ok(Some(run))
}

/// A run that has lost its supervisor is ended here, since its log and exit code have no keeper.
fn state(
    entry: &Entry,
    record: &ContainerRecord,
    is_supervised: impl FnOnce(&Path) -> io::Result<bool>,
) -> io::Result<State> {
    let folder = &entry.folder;
    let read = || State::read(folder).map(Option::unwrap_or_default);
    let state = read()?;
    // In this order: a supervisor listens before it deletes the launch record, so only once that
    // is gone does silence mean that it has ended.
    if state.end.is_some() || folder.join(Launch::FILE).try_exists()? || is_supervised(folder)? {
        return Ok(state);
    }
    // The supervisor may have finished since the first read.
    let mut state = read()?;
    if state.end.is_some() {
        return Ok(state);
    }
    state.end = Some(if record.boot_id == boot_id() {
        sweep(&entry.id, state.process, &record.cgroups)?;
        let message = format!("the container's supervisor has died. {}", last_words(entry));
        End::now(137, "ContainerStatusUnknown", message.trim_end().into())
    } else {
        as_by_reboot("the node has rebooted")
    });
    record.release();
    state.write(folder)?;
    Ok(state)
}

fn as_by_reboot(why: &str) -> End {
    End::now(255, Exit::LOST, why.into())
}

pub(crate) fn last_words(entry: &Entry) -> String {
    let text = fs::read_to_string(entry.folder.join(SUPERVISOR_LOG)).unwrap_or_default();
    text[..text.floor_char_boundary(1024)].trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture;

    #[test]
    fn a_start_that_overtakes_a_reader_is_not_taken_for_a_death() {
        let folder = tempfile::tempdir().unwrap();
        let entry = fixture::entry(folder.path(), &[Launch::FILE]);
        let record = ContainerRecord::read(fixture::folder()).unwrap().unwrap();
        let mut supervisor = None;
        let overtaken = |folder: &Path| {
            let answer = control::is_supervised(folder);
            supervisor = Some(control::listen(folder)?);
            fs::remove_file(folder.join(Launch::FILE))?;
            answer
        };
        let end = state(&entry, &record, overtaken).unwrap().end;
        assert!(end.is_none(), "{end:?}");
    }

    #[test]
    fn a_reboot_ends_the_sandbox_and_what_ran_in_it() {
        let folder = tempfile::tempdir().unwrap();
        let [_sandbox, container] = [SandboxRecord::FILE, ContainerRecord::FILE]
            .map(|file| fixture::entry(folder.path(), &[file]));
        let running = State { end: None, ..State::read(fixture::folder()).unwrap().unwrap() };
        running.write(&container.folder).unwrap();

        let observed = PodRecords::read(&Store(folder.path().into()), "u1").unwrap().observed();
        assert!(!observed.sandboxes[0].ready);
        let RunState::Exited(exit) = &observed.runs[0].state else { panic!("{observed:?}") };
        assert_eq!((exit.code, &*exit.reason, observed.runs[0].attempt), (255, "Unknown", 2));
    }
}
