//! Finds what a pod asks for that this node cannot give.

use std::sync::Arc;

use pod_source::{PodEntry, Source};
use podwright_resources::{Allocators, claims::has_claims};

use super::Worker;
use crate::{
    plan,
    runtime::{Refusal, Runtime},
    support,
};

impl Worker {
    pub(super) async fn check_support(&mut self) {
        let entry = &self.assignment.entry;
        let is_over =
            self.assignment.removed || plan::final_phase(entry, &self.history.status).is_some();
        let refusal_of = |entry: &PodEntry| {
            refusal(entry, self.context.source, &*self.context.node.runtime)
                .or_else(|| claims_refusal(entry, &self.context.node.allocators))
        };
        let any = refusal_of(entry).filter(|_| !is_over);
        let of_pod = any.as_ref().and_then(|_| refusal_of(&without_ephemeral_containers(entry)));
        let before = self.history.refusal.as_ref().or(self.history.ephemeral_refusal.as_ref());
        if let Some(new) = of_pod.as_ref().or(any.as_ref()).filter(|&new| Some(new) != before) {
            self.context.warn(None, Refusal::REASON, new.to_string()).await;
        }
        (self.history.refusal, self.history.ephemeral_refusal) = (of_pod, any);
    }
}

pub(crate) fn refusal(entry: &PodEntry, source: Source, runtime: &dyn Runtime) -> Option<Refusal> {
    support::refusal(entry)
        .or_else(|| podwright_volumes::refusal(entry))
        .or_else(|| runtime.refusal(entry, source))
        .or_else(|| support::lacking_feature(entry, runtime))
}

fn claims_refusal(entry: &PodEntry, allocators: &Allocators) -> Option<Refusal> {
    let why = "dynamic resource allocation needs an API server and a CRI runtime";
    (has_claims(entry) && !allocators.serves_claims())
        .then(|| Refusal::new("spec.resourceClaims", why))
}

pub(crate) fn without_ephemeral_containers(entry: &PodEntry) -> PodEntry {
    let mut entry = entry.clone();
    entry.unknown_fields.retain(|path| !path.starts_with("spec.ephemeralContainers"));
    if let Some(spec) = &mut Arc::make_mut(&mut entry.pod).spec {
        spec.ephemeral_containers = None;
    }
    entry
}
