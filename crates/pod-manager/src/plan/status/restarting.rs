//! Containers that have exited, and that a restart rule or a policy of their own runs again.

use podwright_core::containers::Role;

use crate::plan::{
    Reason,
    view::{ContainerView, PodView},
};

/// Why such a container shows as waiting and not as terminated. An API server of 1.34 goes by the
/// pod's policy for an init container, and would refuse to let it run again.
pub(super) fn reason(view: &PodView<'_>, container: &ContainerView<'_>) -> Option<Reason> {
    let run = container.run.as_ref().filter(|_| view.history.stop_by.is_none())?;
    if run.round < view.round && container.role != Role::Ephemeral {
        let message = "a restart rule is restarting all containers of the pod";
        return Some(Reason::new(crate::plan::recall::RESTARTING_ALL, message));
    }
    let has_own_policy = container.role == Role::Init && container.spec.restart_policy.is_some();
    (has_own_policy && !container.succeeded() && view.restarts(container))
        .then(|| Reason::new("PodInitializing", ""))
}
