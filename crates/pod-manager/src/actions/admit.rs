//! Asks for a pod's share of the node.

use std::{collections::BTreeSet, time::Duration};

use pod_source::Source;

use super::RETRY_BACKOFF;
use crate::{
    Lookup, Severity,
    admission::{Reservation, devices},
    context::PodContext,
    files,
    plan::{Failure, Outcome, Reason, Verdict},
    pod::PodExt,
    runtime::Refusal,
};

/// The scheduler may have seen a change of the Node that has not reached this node yet.
const NODE_LAG: Duration = Duration::from_secs(1);

pub(super) async fn admit(context: &PodContext, reservation: &mut Option<Reservation>) -> Outcome {
    await_predecessors(context).await;
    let (pod, config) = (context.pod(), &context.node.config);
    let plugin_resources = match plugin_resources(context).await {
        Ok(resources) => resources,
        Err(refusal) => return refuse(context, refusal).await,
    };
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
        let decision = devices::refusal(&pod, &node, &plugin_resources)
            .map_or_else(|| Ok(context.node.ledger.admit(&pod, &node, config)), Err);
        match decision {
            Ok(Ok(granted)) => {
                *reservation = Some(granted);
                warn_of_storage_limits(context);
                return Outcome::Done;
            }
            _ if !has_waited => {
                let _unchanged = tokio::time::timeout(NODE_LAG, nodes.changed()).await;
                has_waited = true;
            }
            Ok(Err(rejection)) => {
                context.warn(None, &rejection.reason, rejection.message.clone()).await;
                return Outcome::Condemned(Verdict::Rejected(Reason::new(
                    rejection.reason,
                    rejection.message,
                )));
            }
            Err(refusal) => return refuse(context, refusal).await,
        }
    }
}

pub(super) async fn await_predecessors(context: &PodContext) {
    if context.predecessors.iter().any(|retired| !retired.is_cancelled()) {
        let message = "Waiting for the previous pod of this name to stop".into();
        context.event(None, Severity::Normal, "Replacing", message).await;
    }
    for retired in &context.predecessors {
        retired.cancelled().await;
    }
}

async fn plugin_resources(context: &PodContext) -> Result<BTreeSet<String>, Refusal> {
    if devices::extended_resources(&context.pod()).next().is_none() {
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

async fn refuse(context: &PodContext, refusal: Refusal) -> Outcome {
    context.warn(None, Refusal::REASON, refusal.to_string()).await;
    Outcome::Refused(refusal)
}

fn warn_of_storage_limits(context: &PodContext) {
    let pod = context.pod();
    let mut limits =
        pod.all_containers().filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    if limits.any(|limits| limits.contains_key("ephemeral-storage")) {
        tracing::warn!(pod = ?pod.describe(), "resources.limits.ephemeral-storage is not enforced");
    }
}
