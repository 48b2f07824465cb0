//! Runs the allocators' part of a step in a pod's life.

use std::{pin::pin, time::Duration};

use podwright_core::backoff::Backoff;
use podwright_resources::{Step, Warning, Warnings};

use super::misconfigured;
use crate::{context::PodContext, plan::Failure};

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(500), max: Duration::from_secs(60) };

pub(super) async fn run(context: &PodContext, step: Step<'_>) -> Result<(), Failure> {
    let report = async |it: Warning| context.warn(None, it.reason, it.to_string()).await;
    let (pod, (warnings, mut warned)) = (context.pod(), Warnings::channel());
    let mut work = pin!(context.node.allocators.run(&pod, step, &warnings));
    loop {
        tokio::select! {
            biased;
            Some(warning) = warned.recv() => report(warning).await,
            result = &mut work => {
                let Err(warning) = result else { return Ok(()) };
                if let Step::Create(container) = step {
                    return Err(misconfigured(context, container, warning.to_string(), BACKOFF).await);
                }
                report(warning).await;
                return Err(Failure::quiet(BACKOFF));
            }
        }
    }
}
