//! Plans for a pod whose size has changed.
//!
//! A size is *desired* in the spec, then *allocated* by the node, and then *actuated* in the
//! runtime. The planner is given the pod at its allocated size, and brings the runtime to that.

mod adopt;
mod sizes;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{compute::Compute, containers::Role};

pub(super) use self::status::{conditions, show_size};
pub(crate) use self::{
    adopt::allocated_sizes,
    sizes::{SizeRecord, Sizes, have_same_size, is_same},
    status::{notices, pending_since},
};
use super::{
    Action, History, Outcome, PlanBuilder, ResizeStep,
    view::{ContainerView, PodView},
};
use crate::runtime::{Observed, RunState};

/// A resize that has been granted, and is not complete.
#[derive(Clone, Debug)]
pub(crate) struct Resize {
    allocated: Sizes,
    /// A container that does not exist counts as having the size that it will be created with.
    actuated: Sizes,
    /// The names of the containers that may have another size than `actuated` says.
    doubted: BTreeSet<String>,
    /// The IDs of the runs that are to be replaced, for their `resizePolicy`.
    restarts: BTreeSet<String>,
    /// The pod's generation when it was granted.
    generation: Option<i64>,
    /// The pod's own limits have been raised.
    has_room: bool,
    /// Why the next step first failed. Later messages differ only in their figures.
    error: Option<String>,
}

impl Resize {
    pub(crate) fn record(&self) -> SizeRecord {
        SizeRecord {
            allocated: self.allocated.clone(),
            actuated: self.actuated.clone(),
            restarts: Some(self.restarts.clone()),
        }
    }

    /// Catches up with the runs that have begun and ended. True if another must be restarted.
    fn follow(&mut self, view: &PodView<'_>) -> bool {
        let is_newest = |id: &String| {
            view.containers.iter().filter_map(|it| it.run.as_ref()).any(|run| run.id == *id)
        };
        self.restarts.retain(is_newest);
        let known = self.restarts.len();
        for container in resizable(view) {
            let name = &container.spec.name;
            let is_created =
                view.observed.newest_run(name).is_some_and(|it| it.state == RunState::Created);
            match container.alive_run() {
                Some(run) if self.actuated.needs_restart(&container.spec) => {
                    self.restarts.insert(run.id.clone());
                }
                None if !container.is_starting() && !is_created => self.mark_actuated(name),
                _ => {}
            }
        }
        self.restarts.len() > known
    }

    fn mark_actuated(&mut self, name: &str) {
        let size = self.allocated.containers.get_key_value(name);
        self.actuated.containers.extend(size.map(|(name, size)| (name.clone(), size.clone())));
        self.doubted.remove(name);
    }

    fn is_outdated(&self, container: &ContainerView<'_>) -> bool {
        self.doubted.contains(&container.spec.name)
            || self.actuated.compute(&container.spec) != Compute::of_container(&container.spec)
    }

    /// No container's limit may pass its pod's, so the pod grows first and shrinks last.
    fn next_step(&self, view: &PodView<'_>) -> Option<ResizeStep> {
        if !self.has_room {
            return Some(ResizeStep::GrowPod);
        }
        let outdated = || resizable(view).filter(|it| self.is_outdated(it));
        let in_place = outdated().filter_map(|container| {
            let run = container.alive_run().filter(|run| !self.restarts.contains(&run.id))?;
            let (spec, is_doubted) = (&container.spec, self.doubted.contains(&run.name));
            let [old, new] = [self.actuated.compute(spec), Compute::of_container(spec)]
                .map(|it| Some(it.memory_limit).filter(|it| *it > 0).unwrap_or(i64::MAX));
            let may_lower_memory = new < old || (is_doubted && new < i64::MAX);
            let (id, name) = (run.id.clone(), run.name.clone());
            Some((new - old, ResizeStep::Container { id, name, may_lower_memory }))
        });
        // Those that give up memory go first, so that the others find it free.
        let first = in_place.min_by_key(|(growth, _)| *growth).map(|(_, step)| step);
        let is_complete = outdated().next().is_none() && self.restarts.is_empty();
        first.or(is_complete.then_some(ResizeStep::FitPod))
    }
}

fn resizable<'v, 'a>(view: &'v PodView<'a>) -> impl Iterator<Item = &'v ContainerView<'a>> {
    view.containers.iter().filter(|container| container.role != Role::Ephemeral)
}

impl PodView<'_> {
    /// Whether the container's newest run is to be replaced by one of another size.
    pub(super) fn restarts_to_resize(&self, container: &ContainerView<'_>) -> bool {
        let both = self.history.resize.as_ref().zip(container.run.as_ref());
        both.is_some_and(|(resize, run)| resize.restarts.contains(&run.id))
    }
}

impl History {
    /// The resize from one allocated size to the next. It takes over from one in progress.
    pub(crate) fn resize_between(&self, from: &Pod, to: &Pod, observed: &Observed) -> Box<Resize> {
        let (actuated, doubted, restarts) = match self.resize.clone() {
            Some(earlier) => (earlier.actuated, earlier.doubted, earlier.restarts),
            None => (Sizes::of(from), BTreeSet::new(), BTreeSet::new()),
        };
        let mut resize = Box::new(Resize {
            allocated: Sizes::of(to),
            actuated,
            doubted,
            restarts,
            generation: to.metadata.generation,
            has_room: false,
            error: None,
        });
        resize.follow(&PodView::new(to, observed, self));
        resize
    }

    /// No step may be [under way](Self::is_actuating).
    pub(crate) fn begin_resize(&mut self, resize: Box<Resize>) {
        self.retries.retain(|retry| !matches!(retry.action, Action::Resize(_)));
        (self.resize, self.pending_resize) = (Some(resize), None);
    }

    pub(crate) fn is_actuating(&self) -> bool {
        self.busy.iter().any(|action| matches!(action, Action::Resize(_)))
    }

    pub(crate) fn size_record(&self, allocated: &Pod) -> SizeRecord {
        self.resize.as_ref().map_or_else(|| SizeRecord::settled(allocated), |it| it.record())
    }

    /// Comes before [`advance`](Self::advance). True if the [record](Self::size_record) must be saved
    /// first: the next agent would take a run that was stopped for one that has finished.
    pub(crate) fn follow_resize(&mut self, pod: &Pod, observed: &Observed) -> bool {
        let Some(mut resize) = self.resize.take() else { return false };
        let has_news = resize.follow(&PodView::new(pod, observed, self));
        self.resize = Some(resize);
        has_news
    }

    pub(super) fn resize_step_ended(&mut self, step: &ResizeStep, outcome: &Outcome) {
        let Some(resize) = &mut self.resize else { return };
        if let Outcome::Failed(failure) = outcome {
            let message = failure.waiting.as_ref().map(|why| why.message.clone());
            resize.error = resize.error.take().or(message);
            // A call that fails may have taken effect.
            if let ResizeStep::Container { name, .. } = step {
                resize.doubted.insert(name.clone());
            }
            return;
        }
        resize.error = None;
        match step {
            ResizeStep::GrowPod => resize.has_room = true,
            ResizeStep::Container { name, .. } => resize.mark_actuated(name),
            ResizeStep::FitPod => self.resize = None,
        }
    }
}

/// Asks for one step at a time. It comes after the containers' starts have been planned.
pub(super) fn actuate(view: &PodView<'_>, plan: &mut PlanBuilder<'_>) {
    let history = view.history;
    let Some(resize) = history.resize.as_ref().filter(|_| view.sandbox.is_some()) else { return };
    // A container that starts at its new size needs the room too.
    if !resize.has_room {
        let is_new_start =
            |action: &mut Action| action.is_start() && !history.busy.contains(action);
        plan.deferred.extend(plan.actions.extract_if(.., is_new_start));
    }
    let under_way = history.busy.iter().find(|action| matches!(action, Action::Resize(_)));
    if let Some(step) = under_way.cloned().or_else(|| resize.next_step(view).map(Action::Resize)) {
        plan.want(step);
    }
}
