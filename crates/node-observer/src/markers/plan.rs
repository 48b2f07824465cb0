//! Which probes a pod should have running, and which marks it should carry. No I/O and no clock.

use std::{net::IpAddr, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Container, Pod, Probe},
    apimachinery::pkg::apis::meta::v1::Time,
};
use podwright_core::{
    pod::{PodExt, is_sidecar},
    status,
};

use super::{
    change::{Claim, DesiredMarks},
    kruise,
    managed::{Entry, Kind, Marks},
    marker::Marker,
    pod_marks::PodMarks,
    spec::{MarkerProbe, State},
};

const MAX_PROBES_PER_POD: usize = 32;

/// The probing of one run of a container. If any of it changes, counting starts again.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Job {
    pub(super) marker: String,
    pub(super) name: String,
    pub(super) probe: Probe,
    /// Only what a probe reads of it.
    pub(super) container: Container,
    pub(super) container_id: String,
    pub(super) started: Option<Time>,
    pub(super) ip: Option<IpAddr>,
}

/// A state that has reached its threshold.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Verdict {
    pub(super) state: State,
    pub(super) message: String,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) jobs: Vec<Job>,
    pub(super) desired: Vec<DesiredMarks>,
    /// Why a probe does not run.
    pub(super) skipped: Vec<String>,
}

/// `markers` are those of the pod's namespace, by name. `recorded` are the pod's managed marks.
pub(super) fn plan(
    pod: &Pod,
    present: &PodMarks,
    recorded: &[Entry],
    markers: &[Arc<Marker>],
    verdict_of: &dyn Fn(&Job) -> Option<Verdict>,
) -> Plan {
    let (mut plan, mut room) = (Plan::default(), MAX_PROBES_PER_POD);
    for marker in markers {
        let own = || recorded.iter().filter(|entry| entry.marker == marker.name);
        if marker.is_claimed {
            plan.desired.extend(own().map(DesiredMarks::release));
            continue;
        }
        // A marker that saw its own labels could select and drop a pod for ever.
        let mut labels = present.marks.labels.clone();
        for (kind, key, _) in own().flat_map(|entry| present.intact(entry)) {
            if kind == Kind::Label {
                labels.remove(key);
            }
        }
        // One of Kruise's may have taken over the very label that it selects by.
        let views =
            [Some(&labels), kruise::is_qualified(&marker.name).then_some(&present.marks.labels)];
        if !views.into_iter().flatten().any(|labels| marker.may_select(labels)) {
            continue;
        }
        let Some(probes) = &marker.probes else {
            plan.desired.extend(own().map(DesiredMarks::keep));
            continue;
        };
        for probe in probes {
            let last = own().find(|entry| entry.probe == probe.name);
            let skip = |why| {
                format!("probe {:?} of marker {} does not run: {why}", probe.name, marker.name)
            };
            // One that has marks is being initialized again, and they must follow its container.
            if !is_initialized(pod) && last.is_none() {
                continue;
            }
            if is_ending(pod) {
                plan.desired.extend(last.map(DesiredMarks::keep));
            } else if room == 0 {
                plan.skipped.push(skip(format!("the pod has {MAX_PROBES_PER_POD} already")));
            } else if let Some(container) = container(pod, &probe.container_name) {
                room -= 1;
                plan.add(pod, container, &marker.name, probe, last, verdict_of);
            } else {
                let name = &probe.container_name;
                plan.skipped.push(skip(format!("the pod has no container or sidecar {name}")));
            }
        }
    }
    plan
}

impl Plan {
    fn add(
        &mut self,
        pod: &Pod,
        container: &Container,
        marker: &str,
        probe: &MarkerProbe,
        last: Option<&Entry>,
        verdict_of: &dyn Fn(&Job) -> Option<Verdict>,
    ) {
        let name = &container.name;
        let status = pod.status.iter().flat_map(status::containers).find(|it| it.name == *name);
        let id = status.and_then(|status| status.container_id.as_deref()).map(status::bare_id);
        let running = status.and_then(|status| status.state.as_ref()?.running.as_ref());
        let failed = |message| Verdict { state: State::Failed, message };

        let verdict = if let (Some(id), Some(running)) = (id, running) {
            let job = Job {
                marker: marker.to_owned(),
                name: probe.name.clone(),
                probe: probe.probe.clone(),
                container: Container {
                    name: name.clone(),
                    env: probe.probe.exec.as_ref().and_then(|_| container.env.clone()),
                    ports: container.ports.clone(),
                    ..Container::default()
                },
                container_id: id.to_owned(),
                started: running.started_at.clone(),
                ip: pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            };
            let verdict = verdict_of(&job).or_else(|| {
                Some(match last? {
                    Entry { container: Some(run), .. } if run != id => {
                        failed(format!("container {name} has restarted"))
                    }
                    last => Verdict { state: last.state, message: String::new() },
                })
            });
            if is_initialized(pod) && (job.ip.is_some() || job.probe.exec.is_some()) {
                self.jobs.push(job);
            }
            verdict
        } else {
            // One that has never run has no state yet.
            (id.is_some() || last.is_some())
                .then(|| failed(format!("container {name} is not running")))
        };
        let Some(Verdict { state, message }) = verdict else { return };
        let entry = Entry {
            marker: marker.to_owned(),
            probe: probe.name.clone(),
            state,
            container: id.filter(|_| state == State::Succeeded).map(str::to_owned),
            marks: marks(probe, state),
        };
        let other = if state == State::Failed { State::Succeeded } else { State::Failed };
        let claim = if kruise::is_qualified(marker) {
            Claim::All { other_state: marks(probe, other) }
        } else {
            Claim::Free
        };
        self.desired.push(DesiredMarks { entry, message, claim });
    }
}

fn marks(probe: &MarkerProbe, state: State) -> Marks {
    let mut marks = Marks::default();
    if let Some(policy) = probe.marker_policy.iter().find(|policy| policy.state == state) {
        (marks.labels, marks.annotations) = (policy.labels.clone(), policy.annotations.clone());
    }
    if !probe.pod_condition_type.is_empty() {
        marks.insert(Kind::Condition, &probe.pod_condition_type, state.condition().0);
    }
    marks
}

fn is_initialized(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status::holds(status, "Initialized"))
}

/// Whether the pod has finished, or has begun to terminate.
fn is_ending(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some() || pod.status.iter().any(status::is_finished)
}

fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a Container> {
    let sidecars = pod.init_containers().iter().filter(|it| is_sidecar(it));
    pod.spec().containers.iter().chain(sidecars).find(|container| container.name == name)
}
