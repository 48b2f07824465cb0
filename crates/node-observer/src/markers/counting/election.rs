//! Which node counts: the one that holds a Lease. The others only watch it.

use std::{sync::Arc, time::Duration};

use http::Method;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::core::GroupVersionResource;
use resource_watch::{Accessor, Key, Query};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::changes;
use crate::markers::api::{self, Failure};

/// `deploy/markers/rbac.yaml` has the same name.
const NAME: &str = "podwright-marker-counts";
/// Every node is told of each renewal, so they are rare.
const RENEWAL: Duration = Duration::from_secs(20);
/// By each node's own clock, from when it last saw a change.
const EXPIRY: Duration = Duration::from_secs(60);
/// The nodes' attempts are spread over this long, so that most see the winner before they try.
const SPREAD: Duration = Duration::from_secs(5);

#[derive(PartialEq, Deserialize)]
pub(super) struct Lease {
    metadata: Value,
    #[serde(default)]
    spec: Value,
}

pub(super) struct Election {
    client: kube::Client,
    node: Arc<str>,
    key: Key,
    pub(super) leases: Accessor<Lease>,
    changed: tokio::sync::watch::Receiver<()>,
}

impl Election {
    pub(super) fn new(client: kube::Client, node: Arc<str>) -> Self {
        let resource = GroupVersionResource::gvr("coordination.k8s.io", "v1", "leases");
        let query = Query::all().namespace(client.default_namespace()).name(NAME);
        Self::watching(Accessor::dynamic(client.clone(), &resource, query), client, node)
    }

    fn watching(leases: Accessor<Lease>, client: kube::Client, node: Arc<str>) -> Self {
        let (key, changed) = (Key::new(client.default_namespace(), NAME), changes([&leases]));
        Self { client, node, key, leases, changed }
    }

    /// Does `work` for as long as this node holds the Lease, and starts it anew for each term.
    pub(super) async fn lead<F: Future>(&self, work: impl Fn() -> F) {
        loop {
            let lease = self.acquire().await;
            tracing::info!("this node counts the markers' pods");
            tokio::select! {
                () = self.keep(lease) => tracing::info!("this node has lost the Lease {}", self.key),
                _ = work() => return,
            }
        }
    }

    async fn acquire(&self) -> Lease {
        let mut changed = self.changed.clone();
        self.leases.synced().await;
        loop {
            changed.mark_unchanged();
            let seen = self.leases.get(&self.key).ok().flatten();
            let wait = match seen.as_ref().and_then(|it| it.spec["holderIdentity"].as_str()) {
                Some(holder) if holder == &*self.node => Duration::ZERO,
                Some("") | None => SPREAD.mul_f64(fastrand::f64()),
                Some(_) => EXPIRY + SPREAD.mul_f64(fastrand::f64()),
            };
            if let Ok(Ok(())) = timeout(wait, changed.changed()).await {
                continue;
            }
            match timeout(RENEWAL, self.write(seen.as_deref())).await {
                Ok(Ok(lease)) => return lease,
                Ok(Err(Failure::Outdated)) | Err(_) => {}
                Ok(Err(failure)) => tracing::warn!("cannot take the Lease {}: {failure}", self.key),
            }
            sleep(RENEWAL).await;
        }
    }

    /// Ends before another node can take over.
    async fn keep(&self, mut lease: Lease) {
        loop {
            sleep(RENEWAL).await;
            let renew = async {
                loop {
                    match self.write(Some(&lease)).await {
                        Ok(renewed) => return Some(renewed),
                        Err(Failure::Outdated | Failure::Gone) => return None,
                        Err(_) => sleep(SPREAD).await,
                    }
                }
            };
            let Ok(Some(renewed)) = timeout(RENEWAL, renew).await else { return };
            lease = renewed;
        }
    }

    /// Succeeds only if the Lease is still as it was `seen`.
    async fn write(&self, seen: Option<&Lease>) -> Result<Lease, Failure> {
        let all = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.key.namespace);
        let (method, path, metadata) = match seen {
            Some(seen) => (Method::PUT, format!("{all}/{NAME}"), seen.metadata.clone()),
            None => (Method::POST, all, json!({"name": NAME})),
        };
        let spec = json!({
            "holderIdentity": self.node,
            "leaseDurationSeconds": EXPIRY.as_secs(),
            "renewTime": MicroTime(Timestamp::now()),
        });
        let lease = json!({"metadata": metadata, "spec": spec});
        let reply = api::write(&self.client, method, &path, "application/json", &lease).await?;
        serde_json::from_str(&reply).map_err(|error| Failure::Other(error.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, convert::Infallible, sync::Mutex};

    use kube::client::Body;
    use tokio::time::Instant;

    use super::*;
    use crate::lock;

    #[derive(Default)]
    struct Cluster {
        lease: Value,
        watches: Vec<resource_watch::Feed>,
        requests: usize,
        cut_off: BTreeSet<usize>,
        /// Who was at work in each second.
        workers: Vec<(Instant, usize)>,
    }

    impl Cluster {
        fn answer(&mut self, node: usize, mut lease: Value) -> (u16, Value) {
            self.requests += 1;
            let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
            let code = if self.cut_off.contains(&node) { 503 } else { 409 };
            if code == 503 || version(&lease) != version(&self.lease) {
                return (code, json!({"status": "Failure", "code": code}));
            }
            lease["metadata"]["namespace"] = "podwright".into();
            lease["metadata"]["resourceVersion"] = self.requests.to_string().into();
            let reached =
                self.watches.iter().enumerate().filter(|it| !self.cut_off.contains(&it.0));
            reached.for_each(|(_, watch)| watch.put(&lease).unwrap());
            self.lease = lease.clone();
            (200, lease)
        }
    }

    fn join(cluster: &Arc<Mutex<Cluster>>, node: usize) {
        let (shared, cluster) = (cluster.clone(), cluster.clone());
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let cluster = shared.clone();
            async move {
                let body = request.into_body().collect_bytes().await.unwrap();
                sleep(Duration::from_millis(50)).await;
                let (code, reply) =
                    lock(&cluster).answer(node, serde_json::from_slice(&body).unwrap());
                let reply = Body::from(reply.to_string().into_bytes());
                Ok::<_, Infallible>(http::Response::builder().status(code).body(reply).unwrap())
            }
        });
        let (leases, watch) = Accessor::by_hand();
        watch.sync();
        lock(&cluster).watches.push(watch);
        let client = kube::Client::new(server, "podwright");
        let election = Election::watching(leases, client, node.to_string().into());
        tokio::spawn(async move {
            let work = || async {
                for _ in 0..u32::MAX {
                    lock(&cluster).workers.push((Instant::now(), node));
                    sleep(Duration::from_secs(1)).await;
                }
            };
            election.lead(work).await;
        });
    }

    #[tokio::test(start_paused = true)]
    async fn one_of_many_nodes_leads_and_another_follows_when_it_is_cut_off() {
        fastrand::seed(1);
        let cluster = Arc::new(Mutex::new(Cluster::default()));
        (0..300).for_each(|node| join(&cluster, node));
        sleep(Duration::from_secs(300)).await;
        let first = lock(&cluster).workers[0].1;
        // 15 renewals, and the few that tried at the same time as the winner.
        assert!(lock(&cluster).requests < 30, "{}", lock(&cluster).requests);

        lock(&cluster).cut_off.insert(first);
        sleep(Duration::from_secs(100)).await;
        lock(&cluster).cut_off.clear();
        sleep(Duration::from_secs(200)).await;
        let workers = &lock(&cluster).workers;
        let handovers: Vec<_> = workers.windows(2).filter(|it| it[0].1 != it[1].1).collect();
        let [[(stopped, _), (resumed, _)]] = handovers[..] else { panic!("{handovers:?}") };
        assert!((RENEWAL..EXPIRY).contains(&(*resumed - *stopped)), "{handovers:?}");
        assert!(workers.last().unwrap().0.elapsed() <= Duration::from_secs(1));
    }
}
