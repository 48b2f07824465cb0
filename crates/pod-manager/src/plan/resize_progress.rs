//! How far a resize has come.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;

use super::{
    Outcome, ResizeStep,
    sizes::{SizeRecord, Sizes},
};

/// A resize that has been granted, and is not complete.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resize {
    pub(super) allocated: Sizes,
    /// A container that does not exist counts as having the size that it will be created with.
    pub(super) actuated: Sizes,
    /// The names of the containers that may have another size than `actuated` says.
    pub(super) doubted: BTreeSet<String>,
    /// The IDs of the runs that are to be replaced, for their `resizePolicy`.
    pub(super) restarts: BTreeSet<String>,
    /// The pod's generation when it was granted.
    pub(super) generation: Option<i64>,
    /// The pod's own limits have been raised.
    pub(super) has_room: bool,
    /// Why the next step first failed. Later messages differ only in their figures.
    pub(super) error: Option<String>,
}

impl Resize {
    /// To the size that `pod` has.
    pub(super) fn new(pod: &Pod, actuated: Sizes) -> Self {
        let generation = pod.metadata.generation;
        Self { allocated: Sizes::of(pod), actuated, generation, ..Self::default() }
    }
    pub(crate) fn record(&self) -> SizeRecord {
        SizeRecord {
            allocated: self.allocated.clone(),
            actuated: self.actuated.clone(),
            restarts: Some(self.restarts.clone()),
        }
    }

    pub(super) fn mark_actuated(&mut self, name: &str) {
        let size = self.allocated.containers.get_key_value(name);
        self.actuated.containers.extend(size.map(|(name, size)| (name.clone(), size.clone())));
        self.doubted.remove(name);
    }

    /// True if the resize is now complete.
    pub(super) fn step_ended(&mut self, step: &ResizeStep, outcome: &Outcome) -> bool {
        if let Outcome::Failed(failure) = outcome {
            let message = failure.waiting.as_ref().map(|why| why.message.clone());
            self.error = self.error.take().or(message);
            // A call that fails may have taken effect.
            if let ResizeStep::Container { name, .. } = step {
                self.doubted.insert(name.clone());
            }
            return false;
        }
        self.error = None;
        match step {
            ResizeStep::GrowPod => self.has_room = true,
            ResizeStep::Container { name, .. } => self.mark_actuated(name),
            ResizeStep::FitPod => return true,
        }
        false
    }
}
