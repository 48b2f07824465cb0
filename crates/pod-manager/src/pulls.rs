//! Image pulls: in parallel, but one at a time for each image.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use tokio::{sync::Semaphore, time::Instant};

use crate::runtime::{Credentials, Image, Runtime, RuntimeError, SandboxSpec};

type Pull = BoxFuture<'static, Result<Pulled, RuntimeError>>;

/// Pods share a pull only if they hold the same logins, so that none gains by another's.
type Key = (String, Vec<Credentials>);

pub(crate) struct Pulls {
    runtime: Arc<dyn Runtime>,
    slots: Arc<Semaphore>,
    /// Weak, so that a pull ends when the last pod that waits for it is deleted.
    under_way: Mutex<HashMap<Key, WeakShared<Pull>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Pulled {
    pub(crate) image: Image,
    /// Without the wait for a slot.
    pub(crate) took: Duration,
}

impl Pulls {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, max_parallel: Option<usize>) -> Self {
        let slots = max_parallel.unwrap_or(usize::MAX).clamp(1, Semaphore::MAX_PERMITS);
        Self { runtime, slots: Arc::new(Semaphore::new(slots)), under_way: Mutex::default() }
    }

    pub(crate) fn pull(
        &self,
        name: &str,
        logins: Vec<Credentials>,
        sandbox: &SandboxSpec,
    ) -> impl Future<Output = Result<Pulled, RuntimeError>> + use<> {
        let key = (name.to_owned(), logins);
        let mut under_way = self.under_way.lock().unwrap_or_else(PoisonError::into_inner);
        under_way.retain(|_, pull| pull.upgrade().is_some_and(|pull| pull.peek().is_none()));
        if let Some(pull) = under_way.get(&key).and_then(WeakShared::upgrade) {
            return pull;
        }
        let pull = pull(self.runtime.clone(), self.slots.clone(), key.clone(), sandbox.clone())
            .boxed()
            .shared();
        under_way.extend(pull.downgrade().map(|weak| (key, weak)));
        pull
    }
}

/// Tries each login in turn, or none if there is none.
async fn pull(
    runtime: Arc<dyn Runtime>,
    slots: Arc<Semaphore>,
    (name, logins): Key,
    sandbox: SandboxSpec,
) -> Result<Pulled, RuntimeError> {
    let _slot = slots.acquire().await;
    let began = Instant::now();
    let mut logins = logins.iter();
    let mut result = runtime.pull_image(&name, logins.next(), &sandbox).await;
    while let (Err(RuntimeError::Failed(_)), Some(login)) = (&result, logins.next()) {
        result = runtime.pull_image(&name, Some(login), &sandbox).await;
    }
    Ok(Pulled { image: result?, took: began.elapsed() })
}
