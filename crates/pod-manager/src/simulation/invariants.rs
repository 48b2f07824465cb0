//! What must hold once a random history has settled.
//!
//! The runtime itself checks that nothing runs twice at once, and the API server that a terminal
//! phase is final.

use podwright_core::{backoff::Backoff, status::containers};

use super::*;

/// Of every pod in a seeded history, in seconds.
pub(super) const GRACE: i64 = 3;

/// What was done to the pods.
#[derive(Default)]
pub(super) struct Story {
    pub(super) lives: Vec<Life>,
    /// The wall clock jumped ahead before an agent adopted the pods, so it took their exits for old.
    pub(super) may_shorten_a_back_off: bool,
}

/// One pod. Others may have had its name.
#[derive(Default)]
pub(super) struct Life {
    pub(super) name: String,
    /// What the runtime's journal calls it.
    pub(super) label: String,
    pub(super) deleted_at: Option<Instant>,
    /// `POD/CONTAINER`, each time that it was crashed.
    pub(super) crashes: Vec<String>,
}

impl Story {
    pub(super) fn newest(&mut self, name: &str) -> Option<&mut Life> {
        self.lives.iter_mut().rfind(|life| life.name == name)
    }

    pub(super) fn check(&self, sim: &Sim) {
        for life in &self.lives {
            life.check_runs(sim);
            if !self.may_shorten_a_back_off {
                life.check_back_off(sim);
            }
            if life.deleted_at.is_none() {
                life.check_status(sim);
            }
        }
        let undeleted = self.lives.iter().filter(|life| life.deleted_at.is_none()).count();
        assert_eq!(sim.api().pods.len(), undeleted, "a pod is still terminating");
        assert_eq!(sim.runtime.state().sandboxes.len(), undeleted, "a sandbox has leaked");
        check_nothing_falls_back(&sim.api().writes);
    }
}

impl Life {
    fn instants(&self, sim: &Sim, verb: &str, container: &str) -> Vec<Instant> {
        sim.instants(&format!("{verb} {}/{container}", self.label))
    }

    fn check_runs(&self, sim: &Sim) {
        let label = &self.label;
        assert!(sim.times(&format!("sandbox {label}")).len() <= 1, "{label} got a second sandbox");
        for name in ["once-init", "once", "side", "app"] {
            let crashes = self.crashes.iter().filter(|it| it.ends_with(name)).count();
            let starts = self.instants(sim, "start", name).len();
            assert!(starts <= 1 + crashes, "{label}/{name} ran again");
        }
        let is_job = !self.instants(sim, "start", "once").is_empty();
        let has_cause = |time: Instant, wait| self.deleted_at.is_some_and(|it| it + wait <= time);
        for name in ["once-init", "once", "app"].into_iter().chain((!is_job).then_some("side")) {
            for time in self.instants(sim, "term", name) {
                assert!(has_cause(time, Duration::ZERO), "{label}/{name} was stopped");
            }
        }
        for time in self.instants(sim, "kill", "app") {
            assert!(has_cause(time, seconds(GRACE)), "{label} was killed within its grace period");
        }
    }

    fn check_back_off(&self, sim: &Sim) {
        let starts = self.instants(sim, "start", "crasher");
        for (restarts, pair) in (0..).zip(starts.windows(2)) {
            let (gap, least) = (pair[1] - pair[0], Backoff::from_secs(10, 300).after(restarts));
            assert!(gap >= least, "{} restarted after {gap:?}, not {least:?}", self.label);
        }
    }

    fn check_status(&self, sim: &Sim) {
        let pod = sim.api().pods[&self.name].clone();
        let status = pod.status.clone().unwrap_or_default();
        let has_settled = match pod.spec().containers[0].name.as_str() {
            "once" => text(&status.phase) == "Succeeded",
            "crasher" => self.instants(sim, "start", "crasher").len() > 2,
            _ => is_ready(&status),
        };
        assert!(has_settled, "{:#}", json!(pod));
        // A crasher may be between its start and the report of it.
        for container in containers(&status) {
            let starts = self.instants(sim, "start", &container.name);
            let is_fresh = starts.last().is_some_and(|start| start.elapsed() < seconds(1));
            let is_true = usize::try_from(container.restart_count + 1) == Ok(starts.len());
            assert!(is_true || is_fresh, "{} starts: {container:?}", starts.len());
        }
    }
}

/// No probe ever fails, so a run stays started and ready for as long as it runs.
fn check_nothing_falls_back(writes: &[Arc<PodStatus>]) {
    let mut before = BTreeMap::new();
    for container in writes.iter().flat_map(|status| containers(status)) {
        if container.state.as_ref().is_some_and(|state| state.running.is_some()) {
            let now = (container.started, container.ready);
            let earlier = before.insert(&container.container_id, now).unwrap_or_default();
            assert!(earlier.0 <= now.0 && earlier.1 <= now.1, "it flapped: {container:?}");
        }
    }
}
