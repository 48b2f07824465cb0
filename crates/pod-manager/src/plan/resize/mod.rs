//! Plans for a pod whose size has changed.
//!
//! A size is *desired* in the spec, then *allocated* by the node, and then *actuated* in the
//! runtime. The planner is given the pod at its allocated size, and brings the runtime to that.

mod adopt;
mod status;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{compute::Compute, containers::Role};

pub(super) use self::status::show_size;
pub(crate) use self::{
    adopt::allocated_sizes,
    status::{notices, pending_since},
};
pub(crate) use super::sizes::{SizeRecord, Sizes, have_same_size, is_same};
use super::{
    Action, History, PlanBuilder, ResizeStep,
    resize_progress::Resize,
    view::{ContainerView, PodView},
};
use crate::runtime::{Observed, RunState};

impl Resize {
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

impl History {
    /// The resize from one allocated size to the next. It takes over from one in progress.
    pub(crate) fn resize_between(&self, from: &Pod, to: &Pod, observed: &Observed) -> Box<Resize> {
        let mut resize = Resize::new(to, Sizes::of(from));
        if let Some(Resize { actuated, doubted, restarts, .. }) = self.resize.as_deref().cloned() {
            (resize.actuated, resize.doubted, resize.restarts) = (actuated, doubted, restarts);
        }
        resize.follow(&PodView::new(to, observed, self));
        Box::new(resize)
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
