//! Asks for a pod's share of the node.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::Node;
use pod_source::Source;
use podwright_resources::{Rejection, Request, Reservation, Step};

use super::{RETRY_BACKOFF, allocate, preempt::Preemption};
use crate::{
    Lookup,
    admission::{self, conditions, devices},
    context::{NodeContext, PodContext},
    files,
    plan::{Failure, Outcome, Reason, Verdict},
    runtime::Refusal,
};

/// The scheduler may have seen a change of the Node that has not reached this node yet.
const NODE_LAG: Duration = Duration::from_secs(1);

pub(super) async fn admit(context: &PodContext, reservation: &mut Option<Reservation>) -> Outcome {
    await_predecessors(context).await;
    if let Err(failure) = allocate::run(context, Step::Admit).await {
        return Outcome::Failed(failure);
    }
    let (pod, config) = (context.pod(), &context.node.config);
    let plugin_resources = match plugin_resources(context).await {
        Ok(resources) => resources,
        Err(refusal) => return refuse(context, refusal).await,
    };
    if !context.is_critical() {
        let mut pressure = context.node.state.pressure.subscribe();
        let _measured = pressure.wait_for(Option::is_some).await;
    }
    let mut nodes = context.node.cluster.node();
    let mut has_waited = false;
    loop {
        let node = match &*nodes.borrow_and_update() {
            Lookup::Present(node) => Some(node.clone()),
            // A static pod may be the API server, so it cannot wait for the Node.
            _ => (context.source != Source::Api).then(|| config.initial_node().into()),
        };
        let Some(node) = node else {
            if nodes.changed().await.is_err() {
                return Outcome::Failed(Failure::quiet(RETRY_BACKOFF));
            }
            continue;
        };
        let refusal =
            devices::refusal(&pod, Some(&node), &config.capacity.borrow(), &plugin_resources);
        let decision = refusal.map_or_else(|| Ok(decide(context, &node, has_waited)), Err);
        match decision {
            Ok(Ok((granted, preemption))) => {
                if let Some(preemption) = preemption {
                    preemption.finish(context).await;
                }
                *reservation = Some(granted);
                return Outcome::Done;
            }
            _ if !has_waited => {
                let _unchanged = tokio::time::timeout(NODE_LAG, nodes.changed()).await;
                has_waited = true;
            }
            Ok(Err(rejection)) => {
                context.warn(None, &rejection.reason, rejection.message.clone()).await;
                let message = format!("Pod was rejected: {}", rejection.message);
                return Outcome::PodFailed(Verdict::Failed(Reason::new(rejection.reason, message)));
            }
            Err(refusal) => return refuse(context, refusal).await,
        }
    }
}

/// A critical pod's share is reserved before it is free, so that no other pod takes it.
fn decide(
    context: &PodContext,
    node: &Node,
    is_final: bool,
) -> Result<(Reservation, Option<Preemption>), Rejection> {
    let (pod, NodeContext { config, allocators, state, .. }) = (context.pod(), &*context.node);
    if *state.shutting_down.borrow() {
        return Err(Rejection::new(
            "NodeShutdown",
            "Pod was rejected as the node is shutting down.",
        ));
    }
    if !context.is_critical() {
        conditions::check_pressure(&pod, state.pressure.borrow().unwrap_or_default())?;
    }
    let admit = |request| admission::admit(allocators, &request, &config.allowed_unsafe_sysctls);
    let mut request = Request::new(&pod, node);
    match admit(request) {
        Err(rejection) if is_final && context.is_critical() => {
            request.overbooks = true;
            let (share, lacking) = admit(request)?;
            Ok((share, Some(Preemption::begin(context, &lacking).ok_or(rejection)?)))
        }
        decision => decision.map(|(share, _)| (share, None)),
    }
}

pub(super) async fn await_predecessors(context: &PodContext) {
    if context.predecessors.iter().any(|retired| !retired.is_cancelled()) {
        let message = "Waiting for the previous pod of this name to stop".into();
        context.inform(None, "Replacing", message).await;
    }
    for retired in &context.predecessors {
        retired.cancelled().await;
    }
}

/// An adopted pod has not been through admission, and may have had devices under an earlier agent.
pub(super) async fn require_devices(context: &PodContext) -> Result<(), Refusal> {
    let of_plugins = plugin_resources(context).await?;
    let own = context.node.config.capacity.borrow();
    devices::refusal(&context.pod(), None, &own, &of_plugins).map_or(Ok(()), Err)
}

async fn plugin_resources(context: &PodContext) -> Result<BTreeSet<String>, Refusal> {
    let runs_plugins = context.node.config.capacity.borrow().devices.is_some();
    if runs_plugins || devices::extended_resources(&context.pod()).next().is_none() {
        return Ok(BTreeSet::new());
    }
    let root_dir = context.node.config.root_dir.clone();
    let read = files::blocking(move || devices::plugin_resources(&root_dir)).await;
    read.map_err(|error| {
        Refusal::new(
            "resources.limits",
            format!("cannot tell which resources are devices: {error}"),
        )
    })
}

pub(super) async fn refuse(context: &PodContext, refusal: Refusal) -> Outcome {
    context.warn(None, Refusal::REASON, refusal.to_string()).await;
    Outcome::Refused(refusal)
}
