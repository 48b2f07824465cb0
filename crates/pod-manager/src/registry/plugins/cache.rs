//! One plugin's answers, in memory only, and its runs that are under way.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use tokio::time::Instant;

use crate::registry::{ImageName, keyring::Keyring};

const MAX_ANSWERS: usize = 1024;
const MAX_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);

type Run = BoxFuture<'static, Result<Answer, String>>;

#[derive(Clone)]
pub(super) struct Answer {
    pub(super) keyring: Arc<Keyring>,
    pub(super) reach: Reach,
    pub(super) life: Duration,
}

/// The images that an answer holds for.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    Image,
    Registry,
    Global,
}

/// A caller's scope, and a repository, a registry or nothing.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Cache(Mutex<State>);

#[derive(Default)]
struct State {
    answers: Vec<(Key, Instant, Arc<Keyring>)>,
    /// Weak, so that a run ends when the last pod that waits for it is deleted.
    runs: Vec<(Key, WeakShared<Run>)>,
}

impl Cache {
    /// What has expired goes now, so that no timer is needed.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        state.answers.retain(|(_, expiry, _)| *expiry > now);
        state.runs.retain(|(_, run)| run.upgrade().is_some_and(|run| run.peek().is_none()));
        state
    }

    pub(super) fn get(&self, scope: &str, image: &ImageName) -> Option<Arc<Keyring>> {
        let state = self.state();
        [Reach::Image, Reach::Registry, Reach::Global].into_iter().find_map(|reach| {
            let wanted = key(scope, image, reach);
            state.answers.iter().find(|(key, ..)| *key == wanted).map(|(.., it)| it.clone())
        })
    }

    /// Waits for the run that is under way for this image, or for a new one.
    pub(super) async fn fill(
        &self,
        scope: &str,
        image: &ImageName,
        start: impl FnOnce() -> Run,
    ) -> Result<Arc<Keyring>, String> {
        let run = {
            let (mut state, wanted) = (self.state(), key(scope, image, Reach::Image));
            let under_way = state.runs.iter().find(|(key, _)| *key == wanted);
            under_way.and_then(|(_, run)| run.upgrade()).unwrap_or_else(|| {
                let run = start().shared();
                state.runs.extend(run.downgrade().map(|weak| (wanted, weak)));
                run
            })
        };
        let Answer { keyring, reach, life } = run.await?;
        if !life.is_zero() {
            let (mut state, new) = (self.state(), key(scope, image, reach));
            state.answers.retain(|(key, ..)| *key != new);
            if state.answers.len() == MAX_ANSWERS {
                state.answers.remove(0);
            }
            state.answers.push((new, Instant::now() + life.min(MAX_LIFE), keyring.clone()));
        }
        Ok(keyring)
    }
}

fn key(scope: &str, image: &ImageName, reach: Reach) -> Key {
    let place = match reach {
        Reach::Image => image.repository(),
        Reach::Registry => image.registry.clone(),
        Reach::Global => String::new(),
    };
    (scope.into(), place)
}
