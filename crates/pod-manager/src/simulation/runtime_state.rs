//! What the simulated runtime holds, for it to change and for tests to look at.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use tokio::time::Instant;

use super::{clock, resize::Cgroups};
use crate::runtime::*;

#[derive(Default)]
pub(crate) struct State {
    pub(super) sandboxes: Vec<(FoundPod, Sandbox)>,
    pub(super) processes: Vec<Process>,
    /// By UID.
    pub(super) cgroups: BTreeSet<String>,
    pub(super) sizes: Cgroups,
    /// Such as `start web/app` and `term web/app`.
    pub(super) journal: Vec<(Instant, String)>,
    pub(super) passing: BTreeSet<String>,
    /// Every call about the pod with this UID, or the image with this name, hangs.
    pub(super) hanging: BTreeSet<String>,
    /// What the manager must never have asked for. A panic here would only restart a worker.
    pub(super) violations: Vec<String>,
    /// The handler `old` has none of them.
    pub(super) features: Vec<Feature>,
    /// That of each sandbox that was started. Like CRI-O, this runtime does not tell them.
    pub(super) handlers: Vec<String>,
    pub(super) is_away: bool,
    pub(super) lacks_network: bool,
    /// Calls wait for the thaw, or time out.
    pub(super) is_frozen: bool,
    /// How many calls in a hundred fail, before or after they take effect.
    pub(super) failure_rate: u8,
    /// Beyond the time of any call.
    pub(super) sandbox_time: Duration,
    /// Calls that always fail: a method's name, or the ID that it is about.
    pub(crate) failing: Vec<&'static str>,
    pub(crate) collects_images: bool,
    pub(crate) images: Vec<Image>,
    pub(crate) in_use: Vec<String>,
    pub(crate) image_dir: Option<PathBuf>,
    /// The IDs of images and containers, in order.
    pub(crate) removed: Vec<String>,
    pub(crate) after_removal: Option<Box<dyn FnOnce() + Send>>,
    /// The log that is reopened.
    pub(crate) log: PathBuf,
    pub(super) rng: fastrand::Rng,
    pub(super) next_id: u32,
}

#[derive(Clone, Default)]
pub(super) struct Process {
    pub(super) uid: String,
    pub(super) cpuset: Cpuset,
    /// `POD/CONTAINER`.
    pub(super) label: String,
    pub(super) run: Run,
    pub(super) command: Vec<String>,
    pub(super) devices: Option<String>,
    pub(super) ends: Option<(Instant, i32)>,
}

impl State {
    /// Adds a pod as if an earlier agent had left it.
    pub(crate) fn plant(&mut self, uid: &str, runs: &[Run]) {
        let pod = FoundPod { uid: uid.into(), ..FoundPod::default() };
        self.sandboxes.push((pod, Sandbox::default()));
        let process = |run| Process { uid: uid.into(), run, ..Process::default() };
        self.processes.extend(runs.iter().cloned().map(process));
    }
    pub(super) fn note(&mut self, entry: String) {
        self.journal.push((Instant::now(), entry));
    }

    pub(super) fn forbid(&mut self, happened: bool, what: &str) {
        self.violations.extend(happened.then(|| what.to_owned()));
    }

    pub(super) fn new_id(&mut self) -> String {
        self.next_id += 1;
        format!("id{}", self.next_id)
    }

    pub(super) fn process(&mut self, id: &str) -> Option<&mut Process> {
        self.processes.iter_mut().find(|process| process.run.id == id)
    }

    pub(super) fn observed(&self, uid: &str) -> Observed {
        let sandboxes = self.sandboxes.iter().filter(|(pod, _)| pod.uid == uid);
        let runs = self.processes.iter().filter(|it| it.uid == uid).map(|it| it.run.clone());
        Observed { sandboxes: sandboxes.map(|it| it.1.clone()).collect(), runs: runs.collect() }
    }

    pub(super) fn maybe_fail(
        &mut self,
        error: fn(String) -> RuntimeError,
    ) -> Result<(), RuntimeError> {
        if self.rng.u8(..100) < self.failure_rate { Err(error("injected".into())) } else { Ok(()) }
    }
}

impl Process {
    pub(super) fn found(&self) -> FoundContainer {
        let Self { run, devices, .. } = self;
        let (name, attempt, is_running) = (run.name.clone(), run.attempt, run.is_alive());
        FoundContainer { name, attempt, is_running, is_foreign: false, devices: devices.clone() }
    }

    pub(super) fn end(&mut self, code: i32) {
        if self.run.is_alive() {
            let reason = if code == 0 { "Completed" } else { "Error" }.into();
            let exit = Exit { code, reason, finished_at: Some(clock::wall()), ..Exit::default() };
            self.run.state = RunState::Exited(exit);
        }
    }
}

/// The CPU that no container has to itself.
pub(super) const RESERVED: u32 = 0;

/// Whether this running container and another share a CPU that one of them should have to itself.
pub(super) fn collides(state: &State, id: &str) -> bool {
    let running = || state.processes.iter().filter(|it| it.run.is_alive());
    let intrudes = |guest: &Process, owner: &Process| {
        let (theirs, own) = (&guest.cpuset.cpus, &owner.cpuset.cpus);
        // That one is deleted by force, and so loses its claim.
        let is_exclusive =
            !own.is_empty() && !own.contains(&RESERVED) && owner.command != ["ignore-term"];
        is_exclusive && (theirs.is_empty() || !theirs.is_disjoint(own))
    };
    running().filter(|it| it.run.id == id).any(|one| {
        running().any(|other| other.run.id != id && (intrudes(one, other) || intrudes(other, one)))
    })
}
