//! A pod's status, as the kubelet would write it.

mod conditions;
mod containers;

use std::net::IpAddr;

pub(crate) use containers::back_off_notices;
use k8s_openapi::api::core::v1::{ContainerStatus, HostIP, PodIP, PodStatus};
use podwright_core::{containers::Role, pod::PodExt, resources::qos_class};

use super::{
    Host, PlanBuilder, Verdict,
    recall::{self, final_phase, non_empty},
    resize,
    view::PodView,
};
use crate::time::{Now, api_time};

pub(super) fn of(
    view: &PodView<'_>,
    host: &Host<'_>,
    now: Now,
    plan: &mut PlanBuilder<'_>,
) -> PodStatus {
    let (pod, last) = (view.pod, &*view.history.status);
    if !view.history.admitted && view.history.refusal.is_none() && view.history.stop_by.is_none() {
        return last.clone();
    }
    let phase = phase(view);
    // To the next agent, a start time means that the pod was admitted.
    let has_started = view.history.admitted || view.history.stop_by.is_some();
    let mut status = PodStatus {
        phase: Some(phase.to_owned()),
        reason: last.reason.clone(),
        message: last.message.clone(),
        qos_class: last.qos_class.clone().or_else(|| Some(qos_class(pod).to_owned())),
        start_time: last.start_time.clone().or_else(|| has_started.then(|| api_time(now.wall))),
        observed_generation: pod.metadata.generation,
        ..PodStatus::default()
    };
    if let Some(why) = view.history.verdict.as_ref().map(Verdict::reason) {
        (status.reason, status.message) = (Some(why.reason.clone()), Some(why.message.clone()));
    }
    if phase == "Failed"
        && !view.history.admitted
        && last.container_statuses.is_none()
        && status.reason.is_some()
    {
        // A rejected pod never got as far as having containers.
        status.conditions.clone_from(&last.conditions);
        return status;
    }

    let node_ips = host.ips;
    status.host_ip = node_ips.first().map(IpAddr::to_string).or_else(|| last.host_ip.clone());
    status.host_ips = non_empty(node_ips.iter().map(|ip| HostIP { ip: ip.to_string() }))
        .or_else(|| last.host_ips.clone());
    status.pod_ips = non_empty(pod_ips(view, node_ips).map(|ip| PodIP { ip: ip.to_string() }))
        .or(last.pod_ips.clone());
    status.pod_ip = status.pod_ips.iter().flatten().next().map(|first| first.ip.clone());

    let mut statuses = |roles: &[Role]| {
        let of_roles = view.containers.iter().filter(|container| roles.contains(&container.role));
        non_empty(of_roles.map(|container| {
            let mut status = containers::status(view, container, host, plan);
            if host.can_resize {
                resize::show_size(view, container, &mut status);
            }
            status
        }))
    };
    status.init_container_statuses = statuses(&[Role::Init, Role::Sidecar]);
    let by_name = |mut all: Vec<ContainerStatus>| {
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    };
    status.container_statuses = statuses(&[Role::Regular]).map(by_name);
    status.ephemeral_container_statuses = statuses(&[Role::Ephemeral]).map(by_name);
    status.conditions = Some(conditions::of(view, phase, now));
    status
}

/// A terminal phase waits for the sandbox to stop, since it tells others that the pod's address,
/// ports and resources are free.
fn phase<'a>(view: &PodView<'a>) -> &'a str {
    let history = view.history;
    if let Some(phase) = final_phase(view.pod, &history.status) {
        return phase;
    }
    // It also has the pod's claims deallocated, and their devices given to others.
    let holds_claims = history.admitted
        && podwright_resources::claims::has_claims(view.pod)
        && !history.done.contains(&super::Action::Release);
    if view.has_stopped() && !holds_claims {
        let succeeded =
            history.verdict.is_none() && view.with_role(Role::Regular).all(|it| it.succeeded());
        return if succeeded { "Succeeded" } else { "Failed" };
    }
    let is_initialized =
        history.stop_by.is_some() || view.round > 0 || view.pending_init().is_none();
    if is_initialized && view.with_role(Role::Regular).all(|it| it.run.is_some()) {
        "Running"
    } else {
        "Pending"
    }
}

/// One address of each family, that of the node's primary address first.
fn pod_ips(view: &PodView<'_>, node_ips: &[IpAddr]) -> impl Iterator<Item = IpAddr> {
    let ips = match view.sandbox {
        _ if view.pod.uses_host_network() => node_ips,
        Some(sandbox) => &sandbox.ips,
        None => &[],
    };
    let v6_first = node_ips.first().is_some_and(IpAddr::is_ipv6);
    [v6_first, !v6_first]
        .map(|v6| ips.iter().copied().find(|ip| ip.is_ipv6() == v6))
        .into_iter()
        .flatten()
}

fn non_empty_text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
