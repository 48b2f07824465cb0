use serde_json::{Value, json};

use super::*;
use crate::fake::{LATENCY, Seen, Server, accepted, pod, refused};

fn status(status: Value) -> Arc<PodStatus> {
    serde_json::from_value(status).unwrap()
}

fn saying(message: &str) -> Value {
    json!({"phase": "Running", "message": message})
}

fn messages(seen: &[Seen]) -> Vec<&str> {
    seen.iter().map(|request| request.body["status"]["message"].as_str().unwrap()).collect()
}

fn start() -> (Server, Statuses) {
    let server = Server::new();
    let statuses = Statuses::new(server.api());
    (server, statuses)
}

#[tokio::test(start_paused = true)]
async fn a_status_is_one_patch_at_once_and_the_delete_follows_it() {
    let (server, mut statuses) = start();
    statuses.set(pod("u1", 1, json!({})), status(saying("done")));
    statuses.delete(pod("u1", 1, json!({})));

    let [patch] = &server.seen_after(LATENCY / 2).await[..] else { panic!("not one request") };
    assert_eq!(patch.line, "PATCH /api/v1/namespaces/ns/pods/web/status");
    assert_eq!(patch.body["metadata"], json!({"uid": "u1"}));
    let [delete] = &server.seen().await[..] else { panic!("not one request") };
    assert_eq!(delete.line, "DELETE /api/v1/namespaces/ns/pods/web");
    assert_eq!(delete.body, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": "u1"}}));

    statuses.delete(pod("u1", 101, saying("done")));
    assert!(server.seen().await.is_empty(), "a pod that a finalizer holds is deleted once");
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_let_go_once_its_newest_status_is_written() {
    let (server, mut statuses) = start();
    let pod = pod("u1", 1, json!({}));
    statuses.set(pod.clone(), status(saying("first")));
    let mut seen = server.seen_after(LATENCY / 2).await;
    statuses.set(pod.clone(), status(saying("second")));
    seen.extend(server.seen().await);
    assert_eq!(messages(&seen), ["first", "second"]);
    assert_eq!(Arc::strong_count(&pod), 1);
}

#[tokio::test(start_paused = true)]
async fn what_the_server_holds_is_not_written_again() {
    let (server, mut statuses) = start();
    let ready = json!({"type": "Ready", "status": "True"});
    let stored = json!({
        "phase": "Running",
        "nominatedNodeName": "theirs",
        "conditions": [{"type": "example.com/gate", "status": "True"}, ready],
        "containerStatuses": [{"name": "a", "lastState": {}}],
    });
    let ours = json!({
        "phase": "Running",
        "message": "",
        "podIPs": [],
        "conditions": [ready],
        "containerStatuses": [{"name": "a"}],
    });
    statuses.set(pod("u1", 1, stored), status(ours));
    assert!(server.seen().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_source_that_lags_causes_no_write_and_hides_none() {
    let (server, mut statuses) = start();
    let mut writes = async |version, stored, wanted, wait| {
        statuses.set(pod("u1", version, saying(stored)), status(saying(wanted)));
        server.seen_after(Duration::from_secs(wait)).await.len()
    };
    assert_eq!(writes(1, "a", "b", 1).await, 1);
    assert_eq!(writes(2, "a", "b", 1).await, 0, "the source has yet to show our write");
    assert_eq!(writes(2, "a", "a", 1).await, 1, "the server holds b, whatever the source says");
    assert_eq!(writes(101, "theirs", "a", 60).await, 1, "someone else wrote after us");
    assert_eq!(writes(3, "restored", "a", 1).await, 1, "etcd went back");
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_only_the_newest_status_is_sent() {
    let (server, mut statuses) = start();
    server.answer(|_| refused(503, "ServiceUnavailable", "away"));
    for minute in 0..60 {
        statuses.set(pod("u1", 1, saying("59")), status(saying(&minute.to_string())));
        assert!(server.seen().await.len() < 30, "too many attempts in a minute");
    }
    // It equals what the source shows, but one of the failed writes may have landed.
    server.answer(|_| accepted());
    assert_eq!(messages(&server.seen().await), ["59"]);
}

#[tokio::test(start_paused = true)]
async fn pods_are_written_side_by_side_up_to_a_bound() {
    let (server, mut statuses) = start();
    for uid in 0..100 {
        for message in ["old", "new"] {
            statuses.set(pod(&uid.to_string(), 1, json!({})), status(saying(message)));
        }
    }
    assert_eq!(messages(&server.seen_after(LATENCY / 2).await), ["new"; CONCURRENT_WRITES]);
    assert_eq!(messages(&server.seen().await), ["new"; 100 - CONCURRENT_WRITES]);
}

#[tokio::test(start_paused = true)]
async fn nothing_more_is_sent_for_a_pod_that_is_gone_or_replaced() {
    for answer in [
        refused(404, "NotFound", "pods \"web\" not found"),
        refused(409, "Conflict", "Precondition failed: UID in precondition: u1"),
        refused(422, "Invalid", "metadata.uid: Invalid value: \"u1\": field is immutable"),
    ] {
        let (server, mut statuses) = start();
        server.answer(move |_| answer.clone());
        statuses.set(pod("u1", 1, json!({})), status(saying("last")));
        statuses.delete(pod("u1", 1, json!({})));
        assert_eq!(messages(&server.seen().await), ["last"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_from_a_proxy_is_retried_until_the_pod_is_removed() {
    let (server, mut statuses) = start();
    server.answer(|_| (404, json!("no such route")));
    statuses.set(pod("u1", 1, json!({})), status(saying("a")));
    assert!(server.seen().await.len() > 1);
    statuses.forget("u1");
    assert!(server.seen().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_status_that_is_invalid_does_not_keep_its_pod_from_being_deleted() {
    let (server, mut statuses) = start();
    server.answer(|request| match request.line.starts_with("PATCH") {
        true => refused(422, "Invalid", "status.podIPs: bad"),
        false => accepted(),
    });
    statuses.set(pod("u1", 1, json!({})), status(saying("a")));
    statuses.delete(pod("u1", 1, json!({})));
    let seen = server.seen().await;
    assert!(seen.len() == 2 && seen[1].line.starts_with("DELETE"), "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn a_refused_status_is_sent_again_until_the_policy_relents() {
    let (server, mut statuses) = start();
    server.answer(|_| refused(422, "Invalid", "denied by a policy"));
    statuses.set(pod("u1", 1, json!({})), status(saying("a")));
    assert!((2..30).contains(&server.seen().await.len()));
    server.answer(|_| accepted());
    assert_eq!(messages(&server.seen().await), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_ends_when_the_last_status_is_written() {
    let (server, mut statuses) = start();
    statuses.set(pod("u1", 1, json!({})), status(saying("a")));
    assert_eq!(messages(&server.seen_after(LATENCY / 2).await), ["a"]);
    statuses.set(pod("u1", 1, json!({})), status(saying("b")));
    tokio::time::timeout(10 * LATENCY, statuses.drain()).await.unwrap();
    assert_eq!(messages(&server.seen().await), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn pods_behind_a_slow_webhook_are_deleted_and_hold_up_no_other() {
    let server = Server::new();
    let mut statuses = Statuses::new(server.api().with_slow_webhook("/guarded/"));
    for index in 0..50 {
        let mut pod = pod(&format!("guarded-{index}"), 1, json!({}));
        Arc::make_mut(&mut pod).metadata.namespace = Some("guarded".into());
        statuses.set(pod.clone(), status(saying("last")));
        statuses.delete(pod);
    }
    statuses.set(pod("u1", 1, json!({})), status(saying("other")));
    assert_eq!(messages(&server.seen_after(Duration::from_secs(2)).await), ["other"]);
    let seen = server.seen().await;
    assert_eq!(seen.iter().filter(|request| request.line.starts_with("DELETE")).count(), 50);
}
