//! Starts a pod's sandbox.

use podwright_core::{pod::PodExt, resources::qos_class};
use tokio_util::sync::CancellationToken;

use super::{RETRY_BACKOFF, admit::await_predecessors, spec_error::SpecError, unless_away};
use crate::{
    context::PodContext,
    files, network,
    plan::{Failure, Outcome},
    runtime::SandboxSpec,
    user_namespaces,
};

pub(super) async fn start(
    context: &PodContext,
    abandoned: &CancellationToken,
) -> Result<Outcome, Failure> {
    if let Some(fault) = context.network_fault() {
        abandoned.run_until_cancelled(await_network(context, fault)).await;
        // All pods see the network come at once, so each begins again and takes its turn.
        return Ok(Outcome::Abandoned);
    }
    let prepare = async {
        // An adopted pod has not been through admission.
        await_predecessors(context).await;
        new_spec(context).await
    };
    let why = match abandoned.run_until_cancelled(prepare).await {
        None => return Ok(Outcome::Abandoned),
        Some(Err(why)) => why.to_string(),
        Some(Ok(spec))
            if let Some(refusal) = user_namespaces::refusal(&*context.node.runtime, &spec) =>
        {
            return Ok(super::admit::refuse(context, refusal).await);
        }
        Some(Ok(spec)) => match context.node.runtime.start_sandbox(&spec).await {
            Ok(()) => return Ok(Outcome::Done),
            Err(error) => unless_away(error)?.to_string(),
        },
    };
    context
        .warn(None, "FailedCreatePodSandBox", format!("Failed to create pod sandbox: {why}"))
        .await;
    Err(Failure::quiet(RETRY_BACKOFF))
}

async fn await_network(context: &PodContext, fault: String) {
    context.warn(None, "NetworkNotReady", format!("network is not ready: {fault}")).await;
    let mut status = context.node.runtime_status.subscribe();
    let _ready = status.wait_for(|status| status.network_fault.is_none()).await;
}

async fn new_spec(context: &PodContext) -> Result<SandboxSpec, SpecError> {
    let snapshot = context.snapshot();
    let earlier = snapshot.observed.newest_sandbox();
    if earlier.is_some() && !snapshot.observed.runs.is_empty() {
        let message = "Pod sandbox changed, it will be killed and re-created.".to_owned();
        context.log_trouble(None, "SandboxChanged", &message);
        context.inform(None, "SandboxChanged", message).await;
    }
    // CRI-O does not tell a sandbox's handler.
    let named = earlier.filter(|earlier| !earlier.handler.is_empty());
    let handler = match (named, &snapshot.pod.spec().runtime_class_name) {
        (Some(earlier), _) => earlier.handler.clone(),
        (None, Some(class)) => context.node.cluster.runtime_class(class).await?.handler,
        (None, None) => String::new(),
    };
    let spec =
        spec(context, earlier.map_or(0, |earlier| earlier.attempt.saturating_add(1)), handler)
            .await?;
    let log_dir = spec.log_dir.clone();
    files::blocking(move || files::create_dir(&log_dir, 0o755)).await?;
    Ok(spec)
}

pub(super) async fn spec(
    context: &PodContext,
    attempt: u32,
    handler: String,
) -> Result<SandboxSpec, SpecError> {
    let (pod, config) = (context.pod(), &context.node.config);
    let (dns, warnings) = network::dns(&pod, config).await?;
    for (reason, message) in warnings {
        context.warn(None, reason, message).await;
    }
    let pinning = context.node.allocators.pinning();
    Ok(SandboxSpec {
        source: context.source,
        attempt,
        qos_class: qos_class(&pod),
        hostname: network::hostname(&pod, config)?,
        dns,
        log_dir: config.pod_log_dir(&pod),
        handler,
        unthrottled: pinning.map(|it| it.unthrottled(&pod)).unwrap_or_default(),
        user_namespace: user_namespaces::range(context).await?,
        pod,
    })
}
