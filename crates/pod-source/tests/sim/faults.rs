//! The table of faults in `docs/reference/pod-source.md`, with streaming lists and with paged ones.

use std::{cell::RefCell, io, time::Duration};

use pod_source::resource_watch::ErrorKind;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::corrupt,
    consumer::{Consumer, NOTHING},
    server::{Fault, Request, Server, Verb},
};

fn servers() -> [Server; 2] {
    [Server::new(true), Server::new(false)]
}

/// Fails the next request of one kind.
fn once(verb: Verb, fault: Fault) -> impl FnMut(Request) -> Option<Fault> {
    let mut fault = Some(fault);
    move |request| fault.take_if(|_| request.verb == verb)
}

#[tokio::test(start_paused = true)]
async fn a_gap_gives_exactly_the_difference() {
    for fault in [Fault::ErrorEvent(410), Fault::Status(410)] {
        for server in servers() {
            let mut consumer =
                Consumer::synced(&server, &["changed", "gone", "same", "web-0"]).await;
            server.script(once(Verb::Watch, fault));
            server.cut();
            server.edit("changed", |pod| pod["status"]["phase"] = json!("Running"));
            ["gone", "web-0"].iter().for_each(|name| server.delete(name));
            ["brief", "new", "web-0"]
                .iter()
                .for_each(|name| server.create(name, &format!("{name}#2")));
            server.delete("brief");
            let expected = [
                "REMOVE gone missed",
                "REMOVE web-0 missed",
                "UPDATE changed status",
                "ADD new#2",
                "ADD web-0#2",
            ];
            assert_eq!(consumer.settle().await, expected);
            assert_eq!(consumer.health().relists, 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_break_is_resumed_without_a_list() {
    for server in servers() {
        let mut consumer = Consumer::synced(&server, &["a"]).await;
        server.cut();
        server.delete("a");
        assert_eq!(consumer.settle().await, ["REMOVE a deleted"]);
        assert_eq!(consumer.health().relists, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partial_relist_removes_nothing() {
    let cases = [
        (Verb::NextPage, Fault::Status(410)),
        (Verb::NextPage, Fault::Status(500)),
        (Verb::NextPage, Fault::Hang),
        (Verb::NextPage, Fault::Truncate(300)),
        (Verb::List, Fault::Body("{}")),
        (Verb::StreamingList, Fault::Truncate(700)),
        (Verb::StreamingList, Fault::Body("")),
        (Verb::StreamingList, Fault::ErrorEvent(429)),
    ];
    for (verb, fault) in cases {
        let server = Server::new(verb == Verb::StreamingList);
        let mut consumer = Consumer::synced(&server, &["a", "b", "c", "d", "e", "f"]).await;
        // The failed list holds `a`, so this shows that nothing of it is carried over.
        let (deleter, mut fail) = (server.clone(), once(verb, fault));
        server.script(move |request| {
            let server = deleter.clone();
            fail(request).inspect(|_| drop(tokio::spawn(async move { server.delete("a") })))
        });
        server.gap(|| server.delete("f"));
        assert_eq!(
            consumer.settle().await,
            ["REMOVE a missed", "REMOVE f missed"],
            "{verb:?} {fault:?}"
        );
        assert_eq!(consumer.health().relists, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_streaming_lists_fail_is_listed_in_pages() {
    let cache_lags = Fault::Body(concat!(
        r#"{"type":"ERROR","object":{"code":504,"message":"Timeout: Too large resource version"}}"#,
        "\n"
    ));
    for fault in
        [Fault::ErrorEvent(500), Fault::Status(500), Fault::Hang, Fault::Body(""), cache_lags]
    {
        let server = Server::new(true);
        server.script(move |request| (request.verb == Verb::StreamingList).then_some(fault));
        Consumer::synced(&server, &["a"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn silence_is_recovered_from_within_45_s_even_with_two_dead_connections_in_the_pool() {
    for seed in 0..20 {
        let server = Server::new(seed % 2 == 0);
        fastrand::seed(seed);
        server.create("a", "a");
        let mut consumer = Consumer::start(server.source());
        consumer.take(Duration::from_secs(1)).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        server.silence();
        let mut dead = vec![Fault::Hang; 2];
        server.script(move |_| dead.pop());
        server.delete("a");
        assert_eq!(consumer.take(Duration::from_secs(44)).await.unwrap(), ["REMOVE a deleted"]);
        assert_eq!(consumer.health().last_error.unwrap().kind(), ErrorKind::Silent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_never_relists_while_the_cluster_moves_on() {
    for server in servers() {
        let mut consumer = Consumer::synced(&server, &["a"]).await;
        for _ in 0..60 {
            server.namespace("unrelated", "x");
            sleep(Duration::from_secs(60)).await;
            server.state().store.compact();
        }
        assert_eq!(consumer.settle().await, NOTHING);
        let health = consumer.health();
        assert_eq!((health.relists, health.errors, server.count(Verb::OneItem)), (0, 0, 0));
        assert!(health.watching && health.last_contact.is_some());
    }
}

thread_local!(static LOG: RefCell<Vec<u8>> = RefCell::default());

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_pod_is_named_and_not_taken_for_deleted() {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(|| ThreadLog)
        .init();
    for server in servers() {
        ["doomed", "good", "healed"].iter().for_each(|name| server.create(name, name));
        ["doomed", "healed"].iter().for_each(|name| server.edit(name, corrupt));
        let mut consumer = Consumer::start(server.source());
        let mut first = consumer.settle().await;
        first.sort();
        assert_eq!(first, ["ADD doomed unreadable", "ADD good", "ADD healed unreadable"]);

        server.edit("good", corrupt);
        server.create("other", "other");
        assert_eq!(consumer.settle().await, ["ADD other"]);
        server.gap(|| server.delete("other"));
        assert_eq!(consumer.settle().await, ["REMOVE other missed"]);
        assert_eq!(consumer.health().unreadable, 3);

        server.edit("healed", |pod| pod["spec"]["priority"] = json!(1));
        ["doomed", "good"].iter().for_each(|name| server.delete(name));
        assert_eq!(
            consumer.settle().await,
            ["ADD healed", "REMOVE doomed unreadable", "REMOVE good deleted"]
        );
        assert_eq!(consumer.health().unreadable, 0);
    }
    let log = String::from_utf8(LOG.take()).unwrap();
    assert!(log.contains("cannot decode default/good") && !log.contains("hunter2"), "{log}");
}

#[tokio::test(start_paused = true)]
async fn every_lasting_failure_backs_off_and_then_recovers() {
    let faults = [
        Fault::Refuse,
        Fault::Status(500),
        Fault::Status(503),
        Fault::Status(404),
        Fault::Status(400),
        Fault::RetryAfter(0),
        Fault::ErrorEvent(410),
        Fault::ErrorEvent(500),
        Fault::Body(""),
        Fault::Body("<html>\n"),
    ];
    for (fault, watches_only) in
        faults.into_iter().flat_map(|fault| [(fault, true), (fault, false)])
    {
        for server in servers() {
            let mut consumer = Consumer::synced(&server, &["a"]).await;
            let hits =
                move |verb| !watches_only || matches!(verb, Verb::Watch | Verb::StreamingList);
            server.script(move |request| hits(request.verb).then_some(fault));
            server.cut();
            server.state().requests.clear();
            sleep(Duration::from_secs(600)).await;
            // 10 s is the shortest wait in the end, and an attempt is up to three requests.
            let requests = server.state().requests.len();
            assert!((20..140).contains(&requests), "{requests} requests under {fault:?}");
            assert!(!consumer.health().last_error.unwrap().to_string().contains('\n'));

            server.heal();
            server.create("b", "b");
            assert_eq!(consumer.take(Duration::from_secs(31)).await.unwrap(), ["ADD b"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed() {
    let server = Server::new(true);
    server.script(|_| Some(Fault::RetryAfter(7)));
    let _consumer = Consumer::start(server.source());
    sleep(Duration::from_secs(60)).await;
    let times: Vec<Instant> = server.state().requests.iter().map(|request| request.at).collect();
    assert!(
        times.len() > 3 && times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(7))
    );
}

#[tokio::test(start_paused = true)]
async fn a_403_names_the_missing_verb_and_is_retried() {
    for (denied, verb) in [(Verb::List, "list"), (Verb::Watch, "watch")] {
        let server = Server::new(false);
        server.script(move |request| (request.verb == denied).then_some(Fault::Status(403)));
        let mut consumer = Consumer::start(server.source());
        consumer.settle().await;
        let error = consumer.health().last_error.unwrap();
        assert_eq!(error.kind(), ErrorKind::Forbidden);
        assert!(
            error.to_string().ends_with(&format!("grant the verb \"{verb}\" on \"pods\"")),
            "{error}"
        );
        server.heal();
        server.create("a", "a");
        assert_eq!(consumer.settle().await, ["ADD a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_server_brings_no_deleted_pod_back() {
    for server in servers() {
        server.create("db-0", "db-0");
        let before = server.state().store.now.clone();
        server.state().stale = Some(before);
        server.delete("db-0");
        let mut consumer = Consumer::synced(&server, &["a"]).await;
        server.gap(|| server.create("b", "b"));
        assert_eq!(consumer.settle().await, ["ADD b"]);
        assert_eq!(consumer.pods.keys().collect::<Vec<_>>(), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_of_etcd_is_noticed_and_believed() {
    for server in servers() {
        let mut consumer = Consumer::synced(&server, &["kept", "revived"]).await;
        let backup = server.state().store.now.clone();
        server.edit("kept", |pod| pod["status"]["phase"] = json!("Running"));
        server.delete("revived");
        server.create("lost", "lost");
        consumer.settle().await;

        server.restore(backup);
        // The same UID and version as before the restore, with other contents.
        server.edit("kept", |pod| pod["status"]["phase"] = json!("Failed"));
        assert_eq!(
            consumer.settle().await,
            ["REMOVE lost missed", "UPDATE kept status", "ADD revived"]
        );
        server.delete("kept");
        assert_eq!(consumer.settle().await, ["REMOVE kept deleted"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_event_is_refused_and_the_watch_goes_on() {
    let server = Server::new(true);
    let mut consumer = Consumer::synced(&server, &["a"]).await;
    server.script(once(Verb::Watch, Fault::Body("x".repeat(17 << 20).leak())));
    server.cut();
    server.delete("a");
    assert_eq!(consumer.settle().await, ["REMOVE a missed"]);
    assert!(consumer.health().last_error.unwrap().to_string().contains("larger than 16 MiB"));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_only_slow_is_given_more_time() {
    let server = Server::new(false);
    let mut consumer = Consumer::synced(&server, &["a"]).await;
    server.script(|_| Some(Fault::Delay(Duration::from_secs(35))));
    server.cut();
    server.delete("a");
    assert_eq!(consumer.settle().await, ["REMOVE a deleted"]);
}
