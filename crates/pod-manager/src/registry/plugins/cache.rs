//! One plugin's answers, in memory only, and its runs that are under way.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::future::BoxFuture;
use podwright_core::sync::lock;
use tokio::time::Instant;

use super::error::Error;
use crate::registry::{ImageName, SingleFlight, keyring::Keyring};

const MAX_ANSWERS: usize = 1024;
const MAX_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);

type Run = BoxFuture<'static, Result<Answer, Error>>;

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
pub(super) struct Cache {
    answers: Mutex<Answers>,
    runs: SingleFlight<Key, Answer, Error>,
}

type Answers = Vec<(Key, Instant, Arc<Keyring>)>;

impl Cache {
    /// What has expired goes now, so that no timer is needed.
    fn answers(&self) -> MutexGuard<'_, Answers> {
        let mut answers = lock(&self.answers);
        let now = Instant::now();
        answers.retain(|(_, expiry, _)| *expiry > now);
        answers
    }

    pub(super) fn get(&self, scope: &str, image: &ImageName) -> Option<Arc<Keyring>> {
        let answers = self.answers();
        [Reach::Image, Reach::Registry, Reach::Global].into_iter().find_map(|reach| {
            let wanted = key(scope, image, reach);
            answers.iter().find(|(key, ..)| *key == wanted).map(|(.., it)| it.clone())
        })
    }

    /// Waits for the run that is under way for this image, or for a new one.
    pub(super) async fn fill(
        &self,
        scope: &str,
        image: &ImageName,
        start: impl FnOnce() -> Run,
    ) -> Result<Arc<Keyring>, Error> {
        let run = self.runs.run(key(scope, image, Reach::Image), start);
        let Answer { keyring, reach, life } = run.await?;
        if !life.is_zero() {
            let (mut answers, new) = (self.answers(), key(scope, image, reach));
            answers.retain(|(key, ..)| *key != new);
            if answers.len() == MAX_ANSWERS {
                answers.remove(0);
            }
            answers.push((new, Instant::now() + life.min(MAX_LIFE), keyring.clone()));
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
