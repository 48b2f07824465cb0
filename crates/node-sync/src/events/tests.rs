use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{history::MAX_OBJECTS, sender::LONGEST_HOLD, *};
use crate::{
    Config,
    fake::{Server, accepted, pod, refused},
    status::Statuses,
};

const SECOND: Duration = Duration::from_secs(1);

fn start() -> (Server, Arc<Events>, Statuses) {
    let (server, events) = (Server::new(), Arc::new(Events::default()));
    let statuses = Statuses::new(server.api());
    let api = server.api().with_slow_webhook("/guarded/");
    let (queue, writes) = (Arc::clone(&events), statuses.shared());
    let config = Config::new(serde_json::from_value(json!({"metadata": {"name": "n"}})).unwrap());
    tokio::spawn(async move {
        Sender { api: &api, config: &config, events: &queue, statuses: &writes }.run().await;
    });
    (server, events, statuses)
}

fn warning(uid: &str, message: &str) -> Event {
    Event::new(pod(uid, 1, json!({})), Severity::Warning, "BackOff", message)
}

#[tokio::test(start_paused = true)]
async fn a_repeat_patches_the_count_and_creates_an_expired_event_again() {
    let (server, events, _statuses) = start();
    events.about_pod(warning("u", "m"));
    events.about_pod(warning("u", "m"));
    let [created] = &server.seen().await[..] else { panic!("not one request") };
    assert_eq!(created.line, "POST /api/v1/namespaces/ns/events");
    assert_eq!((&created.body["count"], &created.body["type"]), (&json!(2), &json!("Warning")));
    let name = created.body["metadata"]["name"].as_str().unwrap();

    server.answer(|request| match request.line.starts_with("PATCH") {
        true => refused(404, "NotFound", "expired"),
        false => accepted(),
    });
    events.about_pod(warning("u", "m"));
    let [patched, again] = &server.seen().await[..] else { panic!("not two requests") };
    assert_eq!(patched.line, format!("PATCH /api/v1/namespaces/ns/events/{name}"));
    assert_eq!((&patched.body["count"], &again.body["count"]), (&json!(3), &json!(3)));
}

#[tokio::test(start_paused = true)]
async fn from_the_tenth_message_with_one_reason_they_are_combined() {
    let (server, events, _statuses) = start();
    (1..=12).for_each(|n| events.about_pod(warning("u", &n.to_string())));
    let seen = server.seen().await;
    assert_eq!(seen.len(), 10);
    assert_eq!(seen[8].body["message"], "9");
    assert_eq!(seen[9].body["message"], "(combined from similar events): 12");
    assert_eq!(seen[9].body["count"], 3);
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_counted_but_sent_once_in_five_minutes_and_hides_no_other_event() {
    let (server, events, _statuses) = start();
    let mut counts = Vec::new();
    for _ in 0..302 {
        events.about_pod(warning("u", "m"));
        counts
            .extend(server.seen_after(SECOND).await.iter().map(|seen| seen.body["count"].clone()));
    }
    assert_eq!(counts, (1..=25).chain([301]).collect::<Vec<_>>());

    events.about_pod(warning("other", "m"));
    events.about_pod(Event::new(pod("u", 1, json!({})), Severity::Normal, "Started", "m"));
    assert_eq!(server.seen().await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn events_wait_for_statuses_but_not_for_ever() {
    let (server, events, mut statuses) = start();
    let started = Instant::now();
    events.about_pod(warning("u", "m"));
    for n in 0.. {
        let status = serde_json::from_value(json!({"message": n.to_string()})).unwrap();
        statuses.set(pod("u", 1, json!({})), status);
        if server.seen_after(SECOND / 5).await.iter().any(|seen| seen.line.ends_with("events")) {
            break;
        }
        assert!(started.elapsed() < LONGEST_HOLD + SECOND);
    }
    assert!(started.elapsed() >= LONGEST_HOLD);
}

#[tokio::test(start_paused = true)]
async fn closing_sends_what_is_held() {
    let (server, events, _statuses) = start();
    events.about_pod(warning("u", "m"));
    assert!(server.seen_after(SECOND / 10).await.is_empty());
    events.close();
    assert_eq!(server.seen_after(SECOND / 10).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_outage_keeps_the_newest_events_and_they_leave_at_the_set_rate() {
    let (server, events, _statuses) = start();
    server.answer(|_| refused(503, "ServiceUnavailable", "away"));
    events.about_pod(warning("first", "m"));
    assert!(server.seen().await.len() < 30);
    let total = 2 * MAX_OBJECTS;
    (0..total).for_each(|uid| events.about_pod(warning(&uid.to_string(), "m")));

    server.answer(|_| accepted());
    let mut seen = server.seen_after(10 * SECOND).await;
    seen.retain(|request| !request.line.starts_with("GET"));
    assert!(seen.len() <= 1 + 100 + 10 * 50, "{} in ten seconds", seen.len());
    seen.extend(server.seen().await);
    assert_eq!(seen.len(), 1 + MAX_QUEUED);
    assert_eq!(seen[1].body["involvedObject"]["uid"], (total - MAX_QUEUED).to_string());

    events.about_pod(warning("first", "m"));
    assert_eq!(server.seen().await[0].body["count"], 1, "the oldest history was not dropped");
}

#[tokio::test(start_paused = true)]
async fn the_longest_pod_name_and_a_huge_message_still_make_an_event() {
    let (server, events, _statuses) = start();
    let mut event = warning("u", &"€".repeat(100_000));
    Arc::make_mut(&mut event.pod).metadata.name =
        Some(format!("{}-{}", "a".repeat(235), "b".repeat(17)));
    events.about_pod(event);
    let body = &server.seen().await[0].body;
    let name = body["metadata"]["name"].as_str().unwrap();
    assert!(name.len() <= 253 && !name.contains("-."), "{name}");
    assert_eq!(body["message"], "€".repeat(MAX_MESSAGE_BYTES / 3));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_the_server_keeps_failing_on_does_not_block_the_next() {
    for code in [500, 502, 503, 504] {
        let (server, events, _statuses) = start();
        server.answer(move |request| match request.body["message"] == "bad" {
            true => refused(code, "InternalError", "failed calling webhook"),
            false => accepted(),
        });
        events.about_pod(warning("u", "bad"));
        events.about_pod(warning("u", "good"));
        let seen = server.seen().await;
        let sent: Vec<_> = seen.iter().filter_map(|one| one.body["message"].as_str()).collect();
        assert_eq!(sent, ["bad", "bad", "bad", "bad", "good"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_behind_a_slow_webhook_arrives_and_holds_up_no_other() {
    let (server, events, _statuses) = start();
    let mut guarded = pod("guarded", 1, json!({}));
    Arc::make_mut(&mut guarded).metadata.namespace = Some("guarded".into());
    events.about_pod(Event::new(guarded, Severity::Warning, "BackOff", "slow"));
    events.about_pod(warning("u", "quick"));
    for (period, message) in [(2 * SECOND, "quick"), (30 * SECOND, "slow")] {
        let [event] = &server.seen_after(period).await[..] else { panic!("not one request") };
        assert_eq!(event.body["message"], message);
    }
}
