//! Waiting between attempts, and logging a failure that lasts without flooding the log.

use std::{sync::Mutex, time::Duration};

use podwright_core::{backoff::Backoff, sync::lock};
use tokio::time::Instant;
use tracing::{info, warn};

use crate::api::ApiError;

pub(crate) const CURE_FOR_403: &str = "; the kubeconfig's user must be system:node:NAME in the group \
    system:nodes, where NAME is this node's name (see --hostname-override)";
pub(crate) const REMINDER_PERIOD: Duration = Duration::from_secs(60);

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(7) };

/// Counts the failures in a row.
#[derive(Default)]
pub(crate) struct Retries(u32);

impl Retries {
    /// Notes how a write about the Node has ended. After a failure it pauses, and gives `None`.
    pub(crate) async fn settle<T>(
        &mut self,
        log: &FailureLog,
        outcome: Result<T, ApiError>,
    ) -> Option<T> {
        match &outcome {
            Ok(_) => {
                log.succeeded();
                self.0 = 0;
            }
            Err(error) => {
                // The watch is about to show a Node that has been deleted, or changed.
                if !error.is_not_found() && !error.is_conflict() {
                    log.failed(error);
                }
                self.pause().await;
            }
        }
        outcome.ok()
    }

    /// Backs off, with jitter so that a cluster's nodes do not return in step.
    pub(crate) async fn pause(&mut self) {
        self.0 = self.0.saturating_add(1);
        tokio::time::sleep(BACKOFF.after(self.0).mul_f32(1.0 - fastrand::f32() / 2.0)).await;
    }
}

/// Logs that a job fails, once a minute, and that it works again.
pub(crate) struct FailureLog {
    job: &'static str,
    last_line: Mutex<Option<(Instant, Option<u16>)>>,
}

impl FailureLog {
    /// `job` completes the sentence "cannot ...".
    pub(crate) fn new(job: &'static str) -> Self {
        Self { job, last_line: Mutex::new(None) }
    }

    pub(crate) fn failed(&self, error: &ApiError) {
        let mut last_line = lock(&self.last_line);
        if last_line.is_some_and(|(at, code)| code == error.code && at.elapsed() < REMINDER_PERIOD)
        {
            return;
        }
        *last_line = Some((Instant::now(), error.code));
        let cure = match error.code {
            Some(401) => "; check that the kubeconfig's credentials are valid and have not expired",
            Some(403) => CURE_FOR_403,
            _ => "",
        };
        warn!("cannot {}, and will keep trying: {error}{cure}", self.job);
    }

    pub(crate) fn succeeded(&self) {
        if lock(&self.last_line).take().is_some() {
            info!("able to {} again", self.job);
        }
    }
}
