//! One API client whose credentials can be changed under those who hold it.

use std::{sync::Arc, time::Duration};

use hyper::{Request, StatusCode};
use kube::{Client, client::Body};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tower::{BoxError, service_fn};

/// How long a request waits for the first credentials. Callers give up after 10 s.
const FIRST_WAIT: Duration = Duration::from_secs(8);

/// New requests go through the newest client. Open watches end in their own time, on the old one.
pub(super) struct Switch {
    inner: watch::Sender<Option<Client>>,
    rejections: Arc<Notify>,
    pub(super) client: Client,
}

impl Switch {
    pub(super) fn new(first: Option<Client>) -> Self {
        let (inner, newest) = watch::channel(first);
        let rejections = Arc::new(Notify::new());
        let rejected = rejections.clone();
        let send = service_fn(move |request: Request<Body>| {
            let (mut newest, rejected) = (newest.clone(), rejected.clone());
            async move {
                let _still_none =
                    timeout(FIRST_WAIT, newest.wait_for(Option::is_some)).await.is_err();
                let client = newest.borrow().clone();
                let client = client.ok_or("the node has no client certificate yet")?;
                let response = client.send(request).await?;
                // What an earlier client is told says nothing about the present one.
                if response.status() == StatusCode::UNAUTHORIZED
                    && !newest.has_changed().unwrap_or(true)
                {
                    rejected.notify_one();
                }
                Ok::<_, BoxError>(response)
            }
        });
        Self { inner, rejections, client: Client::new(send, "default") }
    }

    pub(super) fn set(&self, client: Client) {
        self.inner.send_replace(Some(client));
    }

    /// Resolves once the API server has answered 401.
    pub(super) async fn rejected(&self) {
        self.rejections.notified().await;
    }
}
