//! One hook: its rate, and what is done with the files that it writes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use podwright_core::{
    rate::{Bucket, Rate},
    text::printable,
};
use tokio::time::Instant;

use super::{
    blocking,
    context::BindingContext,
    custom_metrics::CustomMetrics,
    metrics::HookMetrics,
    patch::{self, Patcher},
    process::{Failure, Program, Written},
};
use crate::{BoxError, lock};

pub(super) struct Hook {
    pub(super) program: Program,
    pub(super) metrics: HookMetrics,
    pub(super) rate: Option<Rate>,
    pub(super) bucket: Mutex<Bucket>,
    /// All hooks of an observer share these two.
    pub(super) patcher: Arc<Patcher>,
    pub(super) custom_metrics: CustomMetrics,
}

impl Hook {
    /// Counts a run, or says how long it is until there may be one.
    pub(super) fn take_turn(&self) -> Result<(), Duration> {
        self.rate.map_or(Ok(()), |rate| lock(&self.bucket).take(rate, Instant::now().into_std()))
    }

    pub(super) async fn run(&self, contexts: Vec<BindingContext>) -> Result<(), Failure> {
        let (ending, Written { patch, metrics }) = self.program.run(contexts).await?;
        if let Err(Failure::Timeout(_)) = ending {
            return ending;
        }
        let patched = tokio::select! {
            patched = self.patch(patch, ending.is_err()) => patched,
            limit = self.program.time_out() => Err(format!("it takes longer than {limit:?}").into()),
        };
        if let (Err(_), Err(error)) = (&ending, &patched) {
            tracing::warn!("hook {}: KUBERNETES_PATCH_PATH: {error}", self.program.name);
        }
        ending.and(patched.map_err(Failure::Patch))?;
        self.record(metrics).await;
        Ok(())
    }

    async fn patch(
        &self,
        written: std::io::Result<Vec<u8>>,
        has_failed: bool,
    ) -> Result<(), BoxError> {
        let written = written?;
        if written.is_empty() {
            return Ok(());
        }
        let operations = blocking(move || patch::parse(&written)).await;
        let operations = operations.map_err(|error| printable(&error.to_string()))?;
        Ok(self.patcher.apply(&operations, has_failed).await?)
    }

    /// A bad metric does not fail the run, which would repeat its effects for ever.
    async fn record(&self, written: std::io::Result<Vec<u8>>) {
        let (hook, metrics) = (self.program.name.clone(), self.custom_metrics.clone());
        let (count, why) = match written {
            Ok(written) if written.is_empty() => return,
            Ok(written) => {
                let refused = blocking(move || metrics.apply(&hook, &written)).await;
                let Some((number, first)) = refused.first() else { return };
                (
                    refused.len(),
                    format!("{} refused; the first is number {number}: {first}", refused.len()),
                )
            }
            Err(error) => (1, error.to_string()),
        };
        self.metrics.metric_errors.inc_by(count as u64);
        tracing::warn!("hook {}: METRICS_PATH: {}", self.program.name, printable(&why));
    }
}
