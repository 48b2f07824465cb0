//! A resource that comes and goes while nobody is watching, which a real server cannot be made to time.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use resource_watch::{
    Accessor, Query,
    kube::{Client, client::Body, core::GroupVersionResource},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Log, NOTHING, job};

#[tokio::test(start_paused = true)]
async fn only_lasting_404s_count_as_a_removal() {
    // The next statuses, of which the last repeats. Every watch closes at once.
    let script = Arc::new(Mutex::new(VecDeque::new()));
    let statuses = script.clone();
    let server = tower::service_fn(move |request: http::Request<Body>| {
        let mut statuses = statuses.lock().unwrap();
        let status: u16 =
            if statuses.len() > 1 { statuses.pop_front().unwrap() } else { statuses[0] };
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": [job("a", "a", 0)]});
        let is_watch = request.uri().query().unwrap().contains("watch=true");
        let body = if is_watch { Vec::new() } else { list.to_string().into_bytes() };
        let response = http::Response::builder().status(status).body(Body::from(body));
        ready(Ok::<_, Infallible>(response.unwrap()))
    });
    let resource = GroupVersionResource::gvr("batch", "v1", "jobs");
    let query = Query::all().streaming(false);
    let jobs = Accessor::<Value>::dynamic(Client::new(server, ""), &resource, query);
    let log = Log::of(jobs.handler("log").unwrap());
    tokio::spawn(jobs.run());
    let after = async |statuses: &[u16]| {
        *script.lock().unwrap() = statuses.iter().copied().collect();
        sleep(Duration::from_secs(600)).await;
        log.take().await
    };

    assert_eq!(after(&[404]).await, NOTHING);
    assert!(!jobs.is_synced());
    assert_eq!(after(&[200]).await, ["present a 0"]);
    for outage in [&[404, 404, 200][..], &[404, 404, 503, 404, 200], &[403], &[503]] {
        assert_eq!(after(outage).await, NOTHING, "{outage:?}");
    }
    assert_eq!(after(&[404]).await, ["deleted a 0"]);
    assert_eq!(after(&[200]).await, ["present a 0"]);
}
