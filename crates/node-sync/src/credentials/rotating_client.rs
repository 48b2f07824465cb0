//! One API client whose credentials can be changed under those who hold it.

use std::{sync::Arc, time::Duration};

use http::{Request, StatusCode};
use kube::{Client, client::Body};
use tokio::{sync::watch, time::timeout};
use tower::{BoxError, service_fn};

use super::{client_credentials::ClientCredentials, error::Result, metrics::Metrics};

/// How long a request waits for the first credentials. Some callers give up after 10 s.
const FIRST_WAIT: Duration = Duration::from_secs(8);

/// What may be mended by what is in the node's files by now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Failure {
    /// The API server has answered 401.
    Rejected,
    /// There was no answer, as after a change of the server's address or CA.
    Unanswered,
}

/// New requests go through the newest client. Open watches end in their own time, on the old one.
pub(super) struct RotatingClient {
    /// With the host that it speaks to.
    inner: watch::Sender<Option<(Client, Arc<str>)>>,
    metrics: Arc<Metrics>,
    failures: watch::Receiver<Failure>,
    pub(super) client: Client,
}

impl RotatingClient {
    pub(super) fn new(metrics: Arc<Metrics>) -> Self {
        let (inner, newest) = watch::channel(None::<(Client, Arc<str>)>);
        let counts = metrics.clone();
        let (report, failures) = watch::channel(Failure::Unanswered);
        let send = service_fn(move |request: Request<Body>| {
            let (mut newest, report, counts) = (newest.clone(), report.clone(), counts.clone());
            async move {
                let _still_none =
                    timeout(FIRST_WAIT, newest.wait_for(Option::is_some)).await.is_err();
                let client = newest.borrow().clone();
                let (client, host) = client.ok_or("the node has no client certificate yet")?;
                let response = counts.send(&client, &host, request).await;
                let failure = response.as_ref().map_or(Some(Failure::Unanswered), |response| {
                    (response.status() == StatusCode::UNAUTHORIZED).then_some(Failure::Rejected)
                });
                // What an earlier client is told says nothing about the present one.
                if let Some(failure) = failure.filter(|_| !newest.has_changed().unwrap_or(true)) {
                    report.send_replace(failure);
                }
                Ok::<_, BoxError>(response?)
            }
        });
        Self { inner, metrics, failures, client: Client::new(send, "default") }
    }

    /// Goes on with these credentials, if there are any.
    pub(super) fn connect(&self, credentials: &ClientCredentials) -> Result<()> {
        if let Some(client) = credentials.connect()? {
            self.inner.send_replace(Some((client, credentials.host().into())));
            self.metrics.client.present(credentials.pair.as_ref());
        }
        Ok(())
    }

    /// The last since the previous call.
    pub(super) async fn failure(&mut self) -> Failure {
        // `self.client` holds the sender.
        let _open = self.failures.changed().await;
        *self.failures.borrow_and_update()
    }
}
