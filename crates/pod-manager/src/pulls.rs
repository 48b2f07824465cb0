//! Image pulls: bounded in number and rate, and shared by the pods that want the same.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use podwright_core::rate::{Bucket, Rate};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, sleep, timeout},
};

use crate::{
    Config,
    registry::{PullRecords, SingleFlight},
    runtime::{Credentials, Image, Runtime, RuntimeError, SandboxSpec},
};

/// A pull that takes longer goes on beside the next one, since it may never end.
const LONGEST_TURN: Duration = Duration::from_secs(60);

/// Pods share a pull only if they hold the same logins, so that none gains by another's.
type Key = (String, Vec<Credentials>);

pub(crate) struct Pulls {
    runtime: Arc<dyn Runtime>,
    queue: Arc<Queue>,
    /// Also by the runtime handler, which may want another image by the same name.
    under_way: SingleFlight<(Key, String), Pulled, RuntimeError>,
    pub(crate) records: PullRecords,
}

#[derive(Clone, Debug)]
pub(crate) struct Pulled {
    pub(crate) image: Image,
    /// The index of the login that worked, if there were any.
    pub(crate) login: usize,
    /// Without the wait for its turn.
    pub(crate) took: Duration,
}

impl Pulls {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, config: &Config) -> Self {
        Self {
            records: PullRecords::new(
                runtime.clone(),
                config.image_verification.clone(),
                &config.root_dir,
            ),
            runtime,
            queue: Arc::new(Queue::new(config)),
            under_way: SingleFlight::default(),
        }
    }

    pub(crate) async fn pull(
        &self,
        name: &str,
        logins: Vec<Credentials>,
        sandbox: &SandboxSpec,
    ) -> Result<Pulled, RuntimeError> {
        let key = (name.to_owned(), logins);
        let start = |key| {
            let pull = pull(self.runtime.clone(), key, sandbox.clone());
            self.queue.clone().in_turn(pull).boxed()
        };
        self.under_way.run((key.clone(), sandbox.handler.clone()), || start(key)).await
    }
}

/// Pulls begin in the order in which they came.
struct Queue {
    slots: Semaphore,
    rate: Rate,
    bucket: Mutex<Bucket>,
}

impl Queue {
    fn new(config: &Config) -> Self {
        let slots = config.max_parallel_image_pulls.unwrap_or(usize::MAX);
        let interval = Duration::from_secs(1).checked_div(config.image_pulls_per_second);
        Self {
            slots: Semaphore::new(slots.clamp(1, Semaphore::MAX_PERMITS)),
            rate: Rate { interval: interval.unwrap_or_default(), burst: config.image_pull_burst },
            bucket: Mutex::default(),
        }
    }

    async fn in_turn<T>(self: Arc<Self>, pull: impl Future<Output = T>) -> T {
        let (slot, mut pull) = (self.slots.acquire().await, pin!(pull));
        // The slot comes first, or the tokens of those who wait for one would be used all at once.
        let mut bucket = self.bucket.lock().await;
        while let Err(wait) = bucket.take(self.rate, Instant::now().into_std()) {
            sleep(wait).await;
        }
        drop(bucket);
        if let Ok(outcome) = timeout(LONGEST_TURN, &mut pull).await {
            return outcome;
        }
        drop(slot);
        pull.await
    }
}

/// Tries each login in turn, or none if there is none.
async fn pull(
    runtime: Arc<dyn Runtime>,
    (name, logins): Key,
    sandbox: SandboxSpec,
) -> Result<Pulled, RuntimeError> {
    let (began, mut login) = (Instant::now(), 0);
    loop {
        match runtime.pull_image(&name, logins.get(login), &sandbox).await {
            Err(RuntimeError::Failed(_)) if login + 1 < logins.len() => login += 1,
            result => return Ok(Pulled { image: result?, login, took: began.elapsed() }),
        }
    }
}

/// Whether a pull failed for want of an answer from the registry, and not by its refusal.
///
/// CRI has no code for that, so this goes by the words of containerd, CRI-O and Go's HTTP client.
pub(crate) fn is_unreachable(error: &RuntimeError) -> bool {
    const SIGNS: [&str; 9] = [
        "failed to do request",
        "desc = RegistryUnavailable",
        "dial tcp",
        "i/o timeout",
        "connection reset",
        "TLS handshake timeout",
        "502 Bad Gateway",
        "503 Service Unavailable",
        "504 Gateway Time",
    ];
    match error {
        RuntimeError::Failed(why) => SIGNS.iter().any(|sign| why.contains(sign)),
        RuntimeError::TimedOut(_) => true,
        RuntimeError::Unavailable(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_that_refuses_has_been_reached() {
        for (why, expected) in [
            ("failed to do request: Head \"https://r/v2\": EOF", true),
            ("pinging container registry r: dial tcp: lookup r: no such host", true),
            ("unexpected status from HEAD request to https://r/v2: 503 Service Unavailable", true),
            ("unexpected status from HEAD request to https://r/v2: 401 Unauthorized", false),
            ("pull access denied, repository does not exist or may require authorization", false),
            ("r/RegistryUnavailable:1: not found", false),
        ] {
            assert_eq!(is_unreachable(&RuntimeError::Failed(why.into())), expected, "{why}");
        }
    }
}
