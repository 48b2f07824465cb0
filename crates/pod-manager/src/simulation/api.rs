//! An API server in memory, together with node-sync's part: reports wait out an outage, and land
//! only on the UID that they are about.

use std::sync::Weak;

use super::*;

#[derive(Default)]
pub(super) struct Api {
    /// By name.
    pub(super) pods: BTreeMap<String, Pod>,
    pub(super) watcher: Option<mpsc::Sender<PodUpdate>>,
    pub(super) writes: Vec<Arc<PodStatus>>,
    /// `POD REASON`.
    pub(super) events: Vec<String>,
    /// The agent's own copies of the pods that it has reported on.
    pub(super) copies: Vec<Weak<Pod>>,
    /// Set during an outage. These are lost if the agent is killed.
    pub(super) unsent: Option<Vec<Report>>,
    /// Whether the present agent has been given the pods.
    pub(super) is_synced: bool,
}

impl Api {
    pub(super) fn announce(&self, op: Op, pods: Vec<Pod>) {
        if let Some(watcher) = &self.watcher {
            watcher.try_send(PodUpdate::new(op, Source::Api, pods)).unwrap();
        }
    }

    pub(super) fn sync(&mut self) {
        if !self.is_away() && !std::mem::replace(&mut self.is_synced, true) {
            self.announce(Op::Add, self.pods.values().cloned().collect());
        }
    }

    pub(super) fn disconnect(&mut self) {
        (self.watcher, self.is_synced) = (None, false);
        self.unsent.iter_mut().for_each(Vec::clear);
    }

    pub(super) fn is_away(&self) -> bool {
        self.unsent.is_some()
    }

    pub(super) fn go_away(&mut self) {
        self.unsent.get_or_insert_default();
    }

    pub(super) fn come_back(&mut self) {
        self.unsent.take().into_iter().flatten().for_each(|report| self.write(report));
        self.sync();
    }

    pub(super) fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let Some(pod) = self.pods.get_mut(name) else { return };
        edit(pod);
        let pod = pod.clone();
        self.announce(Op::Update, vec![pod]);
    }

    pub(super) fn remove(&mut self, name: &str) {
        if let Some(pod) = self.pods.remove(name) {
            self.announce(Op::Remove, vec![pod]);
        }
    }

    fn has(&self, pod: &Pod) -> bool {
        self.pods.get(pod.name()).is_some_and(|it| it.uid() == pod.uid())
    }

    pub(super) fn write(&mut self, report: Report) {
        if let Some(unsent) = &mut self.unsent {
            return unsent.push(report);
        }
        match report {
            Report::Status { pod, status } => {
                self.writes.push(status.clone());
                self.copies.push(Arc::downgrade(&pod));
                if self.has(&pod) {
                    self.edit(pod.name(), |pod| set_status(pod, &status));
                }
            }
            Report::Terminated(pod) if self.has(&pod) => self.remove(pod.name()),
            Report::Event(event) => {
                self.events.push(format!("{} {}", event.pod.name(), event.reason))
            }
            _ => {}
        }
    }
}

fn set_status(pod: &mut Pod, status: &PodStatus) {
    let before = pod.status.replace(status.clone()).and_then(|it| it.phase);
    let was_final = matches!(text(&before), "Succeeded" | "Failed");
    assert!(!was_final || before == status.phase, "{before:?} became {:?}", status.phase);
}
