//! Keeps a pod from using an image that only another pod's login could have pulled.
//!
//! The records are in the kubelet's files, so that either can take over from the other.

mod folder;
mod record;
mod store;
#[cfg(test)]
mod tests;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::{
    sync::{Mutex, OwnedMutexGuard, watch},
    time::Instant,
};

use self::store::{Store, Ticket};
use super::{ImageName, ImageVerification, Login, login::Holder};
use crate::{
    files,
    runtime::{Image, Runtime},
};

pub(crate) struct PullRecords {
    runtime: Arc<dyn Runtime>,
    policy: ImageVerification,
    path: PathBuf,
    /// Held across each list of images and each write, so that neither is out of date when it ends.
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// From its first use on.
    store: Option<Store>,
    surveyed_at: Option<Instant>,
    is_failing: bool,
}

type Locked = OwnedMutexGuard<State>;

/// A pull that has been announced. If this is dropped, what the pull may bring is open to nobody.
pub(crate) struct PullIntent {
    ticket: Option<Ticket>,
    /// Why the image would be open to all pods if the agent were killed now.
    pub(crate) unsaved: Option<io::Error>,
}

impl PullRecords {
    pub(crate) fn new(
        runtime: Arc<dyn Runtime>,
        policy: ImageVerification,
        root_dir: &Path,
    ) -> Self {
        let path = root_dir.join("image_manager");
        Self { runtime, policy, path, state: Arc::default() }
    }

    /// Whether a pod with these logins may use an image that is on the node, without a pull.
    pub(crate) async fn admit(&self, image: &Image, name: &ImageName, logins: &[Login]) -> bool {
        if !self.is_enforced() {
            return true;
        }
        let Ok(mut state) = self.lock().await else { return false };
        let admits = |store: &mut Store| store.admits(&self.policy, image, name, logins);
        let is_admitted = state.store.as_mut().is_some_and(admits);
        let _tried_again_later = flush(state).await;
        is_admitted
    }

    /// Comes before a pull.
    pub(crate) async fn intend(&self, name: &ImageName, logins: &[Login]) -> PullIntent {
        let mut intent = PullIntent { ticket: None, unsaved: None };
        if self.runtime.image_collection().is_some() {
            // What needs no login of the pod's own is for all pods, however its pull ends.
            let is_private = logins.iter().any(|login| login.holder != Holder::Node);
            let saved = self.announce(is_private.then_some(name), &mut intent.ticket).await;
            intent.unsaved = saved.err().filter(|_| is_private && self.is_enforced());
        }
        intent
    }

    /// Notes what was here before the pull, and then the intent, if there is to be one.
    async fn announce(
        &self,
        name: Option<&ImageName>,
        ticket: &mut Option<Ticket>,
    ) -> io::Result<()> {
        let asked = Instant::now();
        let mut state = self.lock().await?;
        // One list serves a burst of pods.
        if state.surveyed_at.is_none_or(|at| at <= asked) {
            self.survey(&mut state).await;
        }
        *ticket = state.store.as_mut().zip(name).map(|(store, name)| store.intend(name));
        let Err(error) = flush(state).await else { return Ok(()) };
        // It may be another file that cannot be written.
        let state = self.lock().await?;
        let is_saved =
            state.store.as_ref().zip(ticket.as_ref()).is_some_and(|(store, it)| store.is_saved(it));
        if is_saved { Ok(()) } else { Err(error) }
    }

    /// `login` is the one that worked, if one was given.
    pub(crate) async fn pulled(
        &self,
        intent: PullIntent,
        image: &Image,
        name: &ImageName,
        login: Option<&Login>,
    ) {
        if self.runtime.image_collection().is_some()
            && let Ok(mut state) = self.lock().await
            && let Some(store) = &mut state.store
        {
            store.add(image, name.repository(), login);
            intent.ticket.into_iter().for_each(|ticket| store.close(ticket));
            let _tried_again_later = flush(state).await;
        }
    }

    /// The runtime has given up on the pull, or was never asked. It may have got far all the same.
    pub(crate) async fn failed(&self, intent: PullIntent) {
        if let Some(ticket) = intent.ticket
            && let Ok(mut state) = self.lock().await
            && self.survey(&mut state).await
            && let Some(store) = &mut state.store
        {
            store.close(ticket);
            let _tried_again_later = flush(state).await;
        }
    }

    /// Looks over the images whenever the housekeeper has, so that records go with theirs.
    pub(crate) async fn follow<T>(&self, surveys: Option<watch::Receiver<T>>) {
        let Some(mut surveys) = surveys.filter(|_| self.runtime.image_collection().is_some())
        else {
            return;
        };
        while surveys.changed().await.is_ok() {
            if let Ok(mut state) = self.lock().await
                && self.survey(&mut state).await
            {
                let _tried_again_later = flush(state).await;
            }
        }
    }

    fn is_enforced(&self) -> bool {
        self.runtime.image_collection().is_some() && self.policy != ImageVerification::NeverVerify
    }

    async fn lock(&self) -> io::Result<Locked> {
        let mut state = self.state.clone().lock_owned().await;
        if state.store.is_none() {
            let path = self.path.clone();
            let loaded = files::blocking(move || Store::load(path)).await;
            state.store = Some(state.note("read", loaded)?);
        }
        Ok(state)
    }

    /// Whether the runtime has listed its images.
    async fn survey(&self, state: &mut State) -> bool {
        let began = Instant::now();
        let Some(collection) = self.runtime.image_collection() else { return false };
        let Ok(images) = collection.images().await else { return false };
        state.store.iter_mut().for_each(|store| store.survey(&images));
        state.surveyed_at = Some(began);
        true
    }
}

/// The write takes the lock along, since it outlives a caller that is dropped.
async fn flush(mut state: Locked) -> io::Result<()> {
    if !state.store.as_ref().is_some_and(|store| store.folder.has_changes()) {
        return Ok(());
    }
    files::blocking(move || {
        let written = state.store.as_mut().map_or(Ok(()), |store| store.folder.flush());
        state.note("write", written)
    })
    .await
}

impl State {
    fn note<T>(&mut self, verb: &str, outcome: io::Result<T>) -> io::Result<T> {
        if !std::mem::replace(&mut self.is_failing, outcome.is_err())
            && let Err(error) = &outcome
        {
            tracing::warn!("cannot {verb} the records of image pulls, and will try again: {error}");
        }
        outcome
    }
}
