//! Reads what the records say of a pod. It all blocks.

use std::{fs, io, os::fd::OwnedFd, path::Path, time::Duration};

use k8s_openapi::api::core::v1::LinuxContainerUser;
use podwright_core::file::found;
use podwright_host::boot_id;
use podwright_runtime::{
    Exit, FoundContainer, FoundPod, IdRange, Observed, Run, RunState, Sandbox,
};

use crate::{
    control, damage,
    record::{ContainerRecord, End, LAUNCH_FILE, Record, SandboxRecord, State},
    store::{Backend, Entry, Store},
};

/// Where a supervisor's own complaints go.
pub(crate) const SUPERVISOR_LOG: &str = "supervisor.log";
/// An empty file that marks a run as cut short by a stop of all pods.
pub(crate) const INTERRUPTED: &str = "interrupted";

#[derive(Default)]
pub(crate) struct PodRecords {
    /// By ID. One that is not ready is marked as stopped.
    pub(crate) sandboxes: Vec<(String, SandboxRecord)>,
    /// Each with its devices.
    pub(crate) runs: Vec<(Run, Option<String>)>,
}

impl PodRecords {
    pub(crate) fn read<B: Backend>(backend: &B, store: &Store, uid: &str) -> io::Result<Self> {
        let entries = store.entries(uid)?;
        let read = || Self::of(backend, &entries);
        read().or_else(|_| damage::set_aside::<B>(&entries).and_then(|()| read()))
    }

    fn of(backend: &impl Backend, entries: &[Entry]) -> io::Result<Self> {
        let mut pod = Self::default();
        for entry in entries {
            if let Some(run) = run(backend, entry)? {
                pod.runs.push(run);
            } else if let Some(sandbox) = sandbox(backend, entry)? {
                pod.sandboxes.push((entry.id.clone(), sandbox));
            }
        }
        Ok(pod)
    }

    pub(crate) fn newest_sandbox(&self) -> Option<&SandboxRecord> {
        self.sandboxes.iter().map(|(_, record)| record).max_by_key(|record| record.attempt)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().map(|(run, _)| run).filter(|run| run.state == RunState::Running)
    }

    pub(crate) fn observed(self) -> Observed {
        let sandbox = |(id, record): (String, SandboxRecord)| Sandbox {
            id,
            attempt: record.attempt,
            ready: !record.stopped,
            created_at: record.created_at.time(),
            ips: record.ips,
            handler: record.handler,
            user_namespace: (record.user_namespace.filter(|_| !record.stopped))
                .map(|(host_id, length)| IdRange { host_id, length }),
        };
        Observed {
            sandboxes: self.sandboxes.into_iter().map(sandbox).collect(),
            runs: self.runs.into_iter().map(|(run, _)| run).collect(),
        }
    }

    pub(crate) fn found(&self, uid: String) -> Option<FoundPod> {
        let newest = self.newest_sandbox()?;
        let ready = self.sandboxes.iter().filter(|(_, record)| !record.stopped);
        let live = ready.map(|(id, _)| id).chain(self.running().map(|run| &run.id));
        let container = |(run, devices): &(Run, Option<String>)| FoundContainer {
            name: run.name.clone(),
            attempt: run.attempt,
            is_running: run.state == RunState::Running,
            is_foreign: false,
            devices: devices.clone(),
        };
        Some(FoundPod {
            uid,
            namespace: newest.namespace.clone(),
            name: newest.name.clone(),
            source: Some(newest.source.clone()),
            live: live.cloned().collect(),
            containers: self.runs.iter().map(container).collect(),
            grace: newest.grace_seconds.map(Duration::from_secs),
            pre_stop: newest.pre_stop.clone(),
        })
    }
}

/// One that is not ready is marked as stopped.
pub(crate) fn sandbox(backend: &impl Backend, entry: &Entry) -> io::Result<Option<SandboxRecord>> {
    Ok(SandboxRecord::read(&entry.folder)?.map(|it| {
        let stopped = it.stopped || it.boot_id != boot_id() || !backend.is_intact(entry);
        SandboxRecord { stopped, ..it }
    }))
}

/// A run and its devices. `None` if this is no container, or no longer one.
pub(crate) fn run(
    backend: &impl Backend,
    entry: &Entry,
) -> io::Result<Option<(Run, Option<String>)>> {
    let Some(record) = ContainerRecord::read(&entry.folder)? else { return Ok(None) };
    let Some(state) = found(state(backend, entry, &record, control::is_supervised))? else {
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
    let devices = backend.describe(record.own, &mut run);
    Ok(Some((run, devices)))
}

/// A run that has lost its supervisor is ended here, since its log and exit code have no keeper.
fn state<B: Backend>(
    backend: &B,
    entry: &Entry,
    record: &ContainerRecord<B::Run>,
    is_supervised: impl FnOnce(&Path) -> io::Result<bool>,
) -> io::Result<State> {
    let folder = &entry.folder;
    let read = || State::read(folder).map(Option::unwrap_or_default);
    let state = read()?;
    // In this order: a supervisor listens before it deletes the launch record, so only once that
    // is gone does silence mean that it has ended.
    if state.end.is_some() || folder.join(LAUNCH_FILE).try_exists()? || is_supervised(folder)? {
        return Ok(state);
    }
    // The supervisor may have finished since the first read.
    let mut state = read()?;
    if state.end.is_some() {
        return Ok(state);
    }
    state.end = Some(if record.boot_id == boot_id() {
        backend.kill(&entry.id, &record.own, state.process)?;
        let message = format!("the container's supervisor has died. {}", last_words(entry));
        End::now(137, "ContainerStatusUnknown", message.trim_end().into())
    } else {
        as_by_reboot("the node has rebooted")
    });
    backend.release(&entry.id, record)?;
    state.write_last(folder)?;
    Ok(state)
}

impl Store {
    /// A pidfd of the supervisor of any container that runs.
    pub fn any_supervisor(&self) -> Option<OwnedFd> {
        let uids = self.uids().ok()?;
        uids.iter().flat_map(|uid| self.entries(uid).unwrap_or_default()).find_map(|entry| {
            let first = State::read(&entry.folder).ok()??.process?;
            control::is_supervised(&entry.folder).ok()?.then(|| first.parent()?.open())?
        })
    }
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
    use crate::fixture::{self, Plain};

    #[test]
    fn a_start_that_overtakes_a_reader_is_not_taken_for_a_death() {
        let folder = tempfile::tempdir().unwrap();
        let entry = fixture::container(&Store(folder.path().into()), None);
        fs::write(entry.folder.join(LAUNCH_FILE), "").unwrap();
        let record = fixture::Record::read(&entry.folder).unwrap().unwrap();
        let mut supervisor = None;
        let overtaken = |folder: &Path| {
            let answer = control::is_supervised(folder);
            supervisor = Some(control::listen(folder)?);
            fs::remove_file(folder.join(LAUNCH_FILE))?;
            answer
        };
        let end = state(&Plain, &entry, &record, overtaken).unwrap().end;
        assert!(end.is_none(), "{end:?}");
    }

    #[test]
    fn a_reboot_ends_the_sandbox_and_what_ran_in_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store(folder.path().into());
        fixture::sandbox(&store);
        fixture::container(&store, Some(fixture::running()));

        let observed = PodRecords::read(&Plain, &store, "u1").unwrap().observed();
        assert!(!observed.sandboxes[0].ready);
        let RunState::Exited(exit) = &observed.runs[0].state else { panic!("{observed:?}") };
        assert_eq!((exit.code, &*exit.reason, observed.runs[0].attempt), (255, "Unknown", 2));
    }
}
