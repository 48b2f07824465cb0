use std::{convert::Infallible, future::ready, sync::mpsc};

use futures_util::stream;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::Pod;
use kube::{client::Body, core::ApiResource};
use tokio::time::timeout;

use super::*;
use crate::Query;

fn engine(client: Client, query: &Query) -> Engine {
    let target = Target::new(&ApiResource::erase::<Pod>(&()), query);
    Engine::new(client, Arc::new(target), Monitor::new())
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_too_large_is_halved_down_to_one_object() {
    let (asked, queries) = mpsc::channel();
    let server = tower::service_fn(move |request: http::Request<Body>| {
        asked.send(request.uri().query().unwrap().to_owned()).unwrap();
        ready(Ok::<_, Infallible>(http::Response::new(Body::from(vec![0; MAX_PAGE + 1]))))
    });
    let mut engine = engine(Client::new(server, ""), &Query::all().streaming(false).page_size(5));
    for expected in ["limit=5", "limit=2", "limit=1", "limit=1"] {
        while !matches!(engine.next().await, Step::Failed(_)) {}
        assert_eq!(queries.try_recv().unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_recovery_is_logged_while_the_watch_is_open() {
    let quiet = tower::service_fn(|_: http::Request<Body>| {
        let body = StreamBody::new(stream::pending::<Result<_, Infallible>>());
        ready(Ok::<_, Infallible>(http::Response::new(body)))
    });
    let mut engine = engine(Client::new(quiet, ""), &Query::all());
    engine.report(Error::new(&RequestError::protocol("nonsense"), "watch", &engine.target));
    engine.state = State::Resume;
    for (wait, is_over) in [(HEALTHY_WATCH / 2, false), (HEALTHY_WATCH, true)] {
        assert!(timeout(wait, engine.next()).await.is_err());
        assert_eq!(engine.logged.is_none(), is_over);
    }
}
