//! When a credential plugin runs: once for all requests, and apart from any of them.
//!
//! No timer says when. Each request compares the wall clock, by which credentials expire, and so an
//! idle client runs nothing, and a suspended machine misses nothing.

use std::time::{Duration, SystemTime};

use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

use super::{Credential, CredentialError, exec::Exec};
use crate::{ErrorKind, backoff::Backoff, error::RequestError};

/// How long a request with no valid credential waits. Some callers give up after 10 s, and should
/// hear the cause first.
const WAIT: Duration = Duration::from_secs(4);
/// A plugin that was not needed for this long starts afresh with the shortest pause.
const CALM: Duration = Duration::from_secs(20);
/// The life of a credential that has expired on arrival, as when this machine's clock is ahead.
const ASSUMED_LIFE: Duration = Duration::from_secs(120);

pub(in crate::client) struct Plugin {
    state: watch::Sender<State>,
    name: String,
    task: AbortHandle,
}

#[derive(Default)]
struct State {
    issued: Option<Issued>,
    /// A new credential is needed. Only a run that gives one clears this.
    is_wanted: bool,
    /// Of the last run.
    failure: Option<CredentialError>,
}

struct Issued {
    credential: Credential,
    renew_at: Option<SystemTime>,
    expires_at: Option<SystemTime>,
}

impl Issued {
    fn new(credential: Credential, expiry: Option<SystemTime>) -> Self {
        let now = SystemTime::now();
        let life = expiry.map(|expiry| expiry.duration_since(now).unwrap_or(ASSUMED_LIFE));
        Self {
            credential,
            renew_at: life.and_then(|life| now.checked_add(life / 2)),
            expires_at: life.and_then(|life| now.checked_add(life)),
        }
    }
}

impl Plugin {
    pub(super) fn start(exec: Exec) -> Self {
        let (state, name) = (watch::Sender::new(State::default()), exec.to_string());
        Self { task: tokio::spawn(keep(exec, state.clone())).abort_handle(), state, name }
    }

    pub(super) async fn credential(&self) -> Result<Credential, CredentialError> {
        let has_come = |time: Option<SystemTime>| time.is_some_and(|at| at <= SystemTime::now());
        self.want_if(|issued| has_come(issued.renew_at));
        let is_settled = |state: &State| {
            state.failure.is_some()
                || state.issued.as_ref().is_some_and(|issued| !has_come(issued.expires_at))
        };
        let _late = timeout(WAIT, self.state.subscribe().wait_for(is_settled)).await.is_err();
        match &*self.state.borrow() {
            // Even one that has expired, since only the API server's clock counts.
            State { issued: Some(issued), .. } => Ok(issued.credential.clone()),
            State { failure: Some(failure), .. } => Err(failure.clone()),
            _ => {
                let error = CredentialError::new(&format!("{} has not answered yet", self.name));
                Err(CredentialError { is_pending: true, ..error })
            }
        }
    }

    /// What an earlier credential is told says nothing about the present one.
    pub(super) fn rejected(&self, used: &Credential) {
        self.want_if(|Issued { credential, .. }| {
            credential.header == used.header && credential.chain() == used.chain()
        });
    }

    fn want_if(&self, is_stale: impl FnOnce(&Issued) -> bool) {
        self.state.send_if_modified(|state| {
            let is_news = !state.is_wanted && state.issued.as_ref().is_none_or(is_stale);
            state.is_wanted |= is_news;
            is_news
        });
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// It pauses after a good run too, since a plugin may give the same rejected token again.
async fn keep(exec: Exec, state: watch::Sender<State>) {
    let mut backoff = Backoff::default();
    loop {
        let idle_since = Instant::now();
        let _open = state.subscribe().wait_for(|state| state.is_wanted).await.is_ok();
        if idle_since.elapsed() > CALM {
            backoff.failures = 0;
        }
        match exec.run().await {
            Ok((credential, expiry)) => {
                let issued = Some(Issued::new(credential, expiry));
                if state.send_replace(State { issued, ..State::default() }).failure.is_some() {
                    tracing::info!("{exec} works again");
                }
            }
            Err(why) => {
                let error = CredentialError::new(&format!("{exec} {why}"));
                // With no credential at all, each request reports it.
                if matches!(*state.borrow(), State { issued: Some(_), failure: None, .. }) {
                    tracing::warn!("keeping the last credentials, and trying again: {error}");
                }
                state.send_modify(|state| state.failure = Some(error));
            }
        }
        sleep(backoff.after(&RequestError::new(ErrorKind::Unauthorized, ""))).await;
    }
}
