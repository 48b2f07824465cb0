//! Mirror pods: the copies in the API server through which a cluster sees static pods.

mod job;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Node, Pod, PodStatus};
use pod_manager::{Lookup, Report, Subscription};
use pod_source::{Op, PodUpdate, Source};
use podwright_core::pod::PodExt;
use tokio::sync::mpsc;

use self::job::{Job, Running};
use crate::{api::Api, status::Statuses};

/// On a mirror pod, the UID of its static pod.
pub(crate) const MIRROR: &str = "kubernetes.io/config.mirror";

/// A namespace and a name.
type Name = (String, String);

/// The node's pods from all sources.
pub(crate) struct PodStream {
    pub(crate) updates: mpsc::Receiver<PodUpdate>,
    /// The sources that have yet to send their first ADD.
    pub(crate) unsynced: Vec<Source>,
}

pub(crate) struct Mirrors {
    api: Api,
    stream: Option<PodStream>,
    node: Subscription<Node>,
    /// A file and the URL may both have a name. The first runs, and the other waits for it.
    static_pods: HashMap<Name, Vec<Arc<Pod>>>,
    mirrors: HashMap<Name, Arc<Pod>>,
    /// By the static pod's UID.
    statuses: HashMap<String, Arc<PodStatus>>,
    jobs: HashMap<Name, Running>,
}

impl Mirrors {
    pub(crate) fn new(api: Api, stream: Option<PodStream>, node: Subscription<Node>) -> Self {
        let (static_pods, mirrors, statuses, jobs) = Default::default();
        Self { api, stream, node, static_pods, mirrors, statuses, jobs }
    }

    /// Takes a static pod's status for its mirror, and passes on any other report.
    pub(crate) fn intercept(&mut self, report: Report, writer: &mut Statuses) -> Option<Report> {
        match report {
            Report::Status { pod, status, .. } if is_static(&pod) => {
                self.statuses.insert(pod.uid().into(), status);
                self.show_status(&name(&pod), writer);
                None
            }
            Report::Removed(ref uid) => {
                self.statuses.remove(uid);
                Some(report)
            }
            report => Some(report),
        }
    }

    /// Waits for a change to the pods or the Node, and acts on it. It can be cancelled.
    pub(crate) async fn follow(&mut self, writer: &mut Statuses) {
        let Some(stream) = &mut self.stream else { return std::future::pending().await };
        tokio::select! {
            Some(update) = stream.updates.recv() => {
                stream.unsynced.retain(|source| *source != update.source);
                self.record(update, writer);
            }
            Ok(()) = self.node.changed() => {}
            else => std::future::pending().await,
        }
        self.assign_jobs();
    }

    fn record(&mut self, PodUpdate { op, pods, source, .. }: PodUpdate, writer: &mut Statuses) {
        for pod in pods.into_iter().map(|entry| entry.pod) {
            if source != Source::Api {
                self.record_static(pod, op == Op::Remove);
                continue;
            }
            if annotation(&pod, MIRROR).is_none() {
                continue;
            }
            let name = name(&pod);
            if op != Op::Remove {
                self.mirrors.insert(name.clone(), pod);
                self.show_status(&name, writer);
            } else if self.mirrors.get(&name).is_some_and(|known| known.uid() == pod.uid()) {
                self.mirrors.remove(&name);
                writer.forget(pod.uid());
            }
        }
    }

    fn record_static(&mut self, pod: Arc<Pod>, is_removed: bool) {
        let name = name(&pod);
        let known = self.static_pods.entry(name.clone()).or_default();
        if is_removed {
            known.retain(|it| it.uid() != pod.uid());
        } else if let Some(index) = known.iter().position(|it| it.uid() == pod.uid()) {
            known[index] = pod;
        } else {
            known.push(pod);
        }
        if known.is_empty() {
            self.static_pods.remove(&name);
        }
    }

    fn show_status(&self, name: &Name, writer: &mut Statuses) {
        if let Some(mirror) = self.mirrors.get(name)
            && let Some(status) = annotation(mirror, MIRROR).and_then(|of| self.statuses.get(of))
        {
            writer.set(mirror.clone(), status.clone());
        }
    }

    fn assign_jobs(&mut self) {
        let Some(PodStream { unsynced, .. }) = &self.stream else { return };
        if unsynced.contains(&Source::Api) {
            return;
        }
        let names: BTreeSet<_> = self.static_pods.keys().chain(self.mirrors.keys()).collect();
        let mut previous = std::mem::take(&mut self.jobs);
        // A source that is silent may have a mirror's pod, but does not hold up the others' mirrors.
        for name in
            names.into_iter().filter(|it| unsynced.is_empty() || self.static_pods.contains_key(it))
        {
            let Some(job) = self.job_for(name) else { continue };
            let running = previous.remove(name).filter(|running| running.job == job);
            let running = running.unwrap_or_else(|| job.start(self.api.clone(), name.clone()));
            self.jobs.insert(name.clone(), running);
        }
    }

    fn job_for(&self, name: &Name) -> Option<Job> {
        let pod = self.static_pods.get(name).and_then(|pods| pods.first());
        if let Some(mirror) = self.mirrors.get(name) {
            let is_current = mirror.metadata.deletion_timestamp.is_none()
                && pod.is_some_and(|pod| annotation(mirror, MIRROR) == Some(pod.uid()));
            return (!is_current).then(|| Job::Delete { uid: mirror.uid().into() });
        }
        // The API server takes a node's mirror pod only if that Node owns it.
        let Lookup::Present(node) = &*self.node.borrow() else { return None };
        Some(Job::Create { pod: pod?.clone(), node_uid: node.metadata.uid.clone()? })
    }
}

/// Anyone may put the annotation on a pod, but only the API server gives it a version.
fn is_static(pod: &Pod) -> bool {
    pod.metadata.resource_version.is_none()
        && annotation(pod, "kubernetes.io/config.source").is_some_and(|source| source != "api")
}

fn annotation<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

fn name(pod: &Pod) -> Name {
    (pod.namespace().into(), pod.name().into())
}
