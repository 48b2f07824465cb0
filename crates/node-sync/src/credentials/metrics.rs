//! The metrics of the node's certificates and of its API client, under the kubelet's names.

use std::sync::Mutex;

use http::{Method, Request, Response, StatusCode};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, client::Body};
use podwright_core::{
    metric::{
        Metric,
        Type::{Counter, Gauge, Histogram},
    },
    sync::lock,
};
use tokio::time::Instant;

use super::pair::CertKeyPair;

const BOUNDS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 0.5, 1., 2., 4., 8., 15., 30., 60.];

/// See [`Credentials::metrics`](super::Credentials::metrics).
#[derive(Debug)]
pub struct Metrics {
    pub(super) client: CertificateMetrics,
    pub(super) serving: CertificateMetrics,
    requests: Metric,
    durations: Metric,
}

impl Metrics {
    pub(super) fn new() -> Self {
        Self {
            client: CertificateMetrics::new(
                "kubelet_certificate_manager_client_ttl_seconds",
                "kubelet_certificate_manager_client_expiration_renew_errors",
            ),
            serving: CertificateMetrics::new(
                "kubelet_certificate_manager_server_ttl_seconds",
                "kubelet_server_expiration_renew_errors",
            ),
            requests: Metric::new(
                "rest_client_requests_total",
                Counter,
                &["code", "host", "method"],
                "Requests to the API server",
            ),
            durations: Metric::new(
                "rest_client_request_duration_seconds",
                Histogram(BOUNDS),
                &["host", "verb"],
                "How long the API server took to answer, watches aside",
            ),
        }
    }

    /// Shows each metric to `read`, as it is now.
    pub fn for_each(&self, mut read: impl FnMut(&Metric)) {
        for certificate in [&self.client, &self.serving] {
            if let Some(not_after) = *lock(&certificate.not_after) {
                let left = not_after.as_second() - Timestamp::now().as_second();
                certificate.ttl.set(&[], left as f64);
                read(&certificate.ttl);
            }
            read(&certificate.errors);
        }
        read(&self.requests);
        read(&self.durations);
    }

    /// Makes a request, and counts it.
    pub(super) async fn send(
        &self,
        client: &Client,
        host: &str,
        request: Request<Body>,
    ) -> kube::Result<Response<Body>> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let began = (!query.any(|pair| pair.starts_with("watch="))).then(Instant::now);
        let method = request.method().clone();
        let mut call = Call { metrics: self, host, method, began, status: None };
        let response = client.send(request).await?;
        call.status = Some(response.status());
        Ok(response)
    }
}

/// Counted when it is dropped, so that a request whose caller gave up shows too.
struct Call<'a> {
    metrics: &'a Metrics,
    host: &'a str,
    method: Method,
    /// A watch is not timed.
    began: Option<Instant>,
    status: Option<StatusCode>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let code = self.status.as_ref().map_or("<error>", StatusCode::as_str);
        self.metrics.requests.add(&[code, self.host, self.method.as_str()], 1.0);
        if let Some(began) = self.began {
            self.metrics.durations.observe(&[self.host, self.method.as_str()], began.elapsed());
        }
    }
}

#[derive(Debug)]
pub(super) struct CertificateMetrics {
    not_after: Mutex<Option<Timestamp>>,
    ttl: Metric,
    pub(super) errors: Metric,
}

impl CertificateMetrics {
    fn new(ttl: &'static str, errors: &'static str) -> Self {
        Self {
            not_after: Mutex::default(),
            ttl: Metric::new(ttl, Gauge, &[], "The time until the certificate expires"),
            errors: Metric::new(errors, Counter, &[], "Failed tries to get a new certificate"),
        }
    }

    /// Notes the certificate that is in use.
    pub(super) fn present(&self, pair: Option<&CertKeyPair>) {
        *lock(&self.not_after) = pair.map(|pair| pair.not_after);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::{super::pair::tests::pair, *};
    use crate::fake::{LATENCY, Server, refused};

    #[tokio::test(start_paused = true)]
    async fn each_request_is_counted_and_all_but_watches_are_timed() {
        let (metrics, server) = (Metrics::new(), Server::new());
        let client = server.api().0;
        let get = |uri| metrics.send(&client, "h", Request::get(uri).body(Body::empty()).unwrap());
        get("/pods?limit=1").await.unwrap();
        get("/pods?limit=1&watch=true").await.unwrap();
        server.answer(|_| refused(503, "ServiceUnavailable", "away"));
        get("/pods").await.unwrap();
        timeout(LATENCY / 2, get("/pods")).await.unwrap_err();

        let count = |code| metrics.requests.get(&[code, "h", "GET"]).unwrap().value;
        assert_eq!(["200", "503", "<error>"].map(count), [2.0, 1.0, 1.0]);
        let timed = metrics.durations.get(&["h", "GET"]).unwrap().durations;
        assert_eq!((timed.count, timed.sum), (3, Duration::from_millis(25)));
    }

    #[test]
    fn an_expired_certificate_has_a_negative_ttl_and_a_missing_one_has_none() {
        let metrics = Metrics::new();
        let values = || {
            let mut all = Vec::new();
            metrics
                .for_each(|metric| metric.for_each(|it| all.push((metric.name, it.value < 0.0))));
            all
        };
        metrics.client.present(Some(&pair("node", 2000, 2001)));
        assert_eq!(values(), [("kubelet_certificate_manager_client_ttl_seconds", true)]);
        metrics.client.present(None);
        assert_eq!(values(), []);
    }
}
