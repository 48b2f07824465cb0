//! Whose is this?

mod mirrors;
mod node;
mod plain_watcher;

use std::time::Duration;

use pod_source::{
    Builder, Feed, Found, Lookup, LookupError, PodKey, PodSource, Reader, Removal, Source,
    Unavailable, UnreadablePod,
    k8s_openapi::api::core::v1::Pod,
    kube::core::{Expression, Selector},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{cluster::pod, consumer::spawn, server::Server};

const MINUTE: Duration = Duration::from_secs(60);

fn start(builder: Builder) -> (Reader, Feed) {
    let (source, feed) = builder.by_hand(Source::Api);
    (spawn(source).reader(), feed)
}

/// A pod with the IPs 10.0.0.1 and fd00::1, and the container `c-UID`.
fn running(uid: &str, change: impl FnOnce(&mut Value)) -> Pod {
    let mut pod = pod(&format!("shop/{uid}"), uid);
    pod["status"] = json!({
        "phase": "Running",
        "podIP": "10.0.0.1",
        "podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}],
        "containerStatuses": [{"containerID": format!("containerd://c-{uid}")}],
    });
    change(&mut pod);
    serde_json::from_value(pod).expect("a valid pod")
}

fn ip(text: &str) -> PodKey {
    PodKey::ip(text.parse().expect("an IP"))
}

fn owner(reader: &Reader, key: &PodKey) -> Option<String> {
    reader.get(key).expect("synced").map(|pod| pod.uid().into())
}

/// `UID`, `UID/CONTAINER`, `UID sandbox`, `none`, or the error.
fn told(answer: Result<Option<Found>, LookupError>) -> String {
    match answer {
        Ok(Some(it)) if it.sandbox_id().is_some() => format!("{} sandbox", it.uid()),
        Ok(Some(it)) => {
            [Some(it.uid()), it.container()].into_iter().flatten().collect::<Vec<_>>().join("/")
        }
        Ok(None) => "none".into(),
        Err(LookupError::Io { .. }) => "Io".into(),
        Err(LookupError::Invalid(_)) => "Invalid".into(),
        Err(error) => format!("{error:?}"),
    }
}

#[tokio::test]
async fn a_pod_is_found_by_each_of_its_keys_while_it_has_them() {
    let (reader, feed) = start(PodSource::builder());
    feed.apply(running("a", |pod| {
        pod["status"]["initContainerStatuses"] = json!([{"containerID": "cri-o://init"}]);
        pod["status"]["containerStatuses"][0]["lastState"] =
            json!({"terminated": {"containerID": "containerd://old"}});
    }));
    let by_status = ["c-a", "containerd://c-a", "init", "old"].map(PodKey::container);
    let by_status =
        [&by_status[..], &["10.0.0.1", "::ffff:10.0.0.1", "fd00:0::1"].map(ip)].concat();
    let by_identity = [PodKey::uid("a"), PodKey::name("shop", "a")];
    assert!(
        by_status.iter().chain(&by_identity).all(|key| owner(&reader, key).as_deref() == Some("a"))
    );

    feed.apply(running("a", |pod| pod["status"] = json!({})));
    let (ids, ips) = by_status.split_at(4);
    assert!(ids.iter().all(|key| owner(&reader, key).as_deref() == Some("a")));
    assert!(ips.iter().all(|key| owner(&reader, key).is_none()));
    feed.delete("a");
    assert!(by_status.iter().chain(&by_identity).all(|key| owner(&reader, key).is_none()));
}

#[tokio::test]
async fn a_reused_ip_belongs_to_the_live_pod_and_never_to_a_host_network_one() {
    let (reader, feed) = start(PodSource::builder());
    feed.apply(running("host", |pod| pod["spec"]["hostNetwork"] = json!(true)));
    assert_eq!(owner(&reader, &ip("10.0.0.1")), None);
    feed.apply(running("live", |_| {}));
    feed.apply(running("leaving", |pod| {
        pod["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z")
    }));
    feed.apply(running("done", |pod| pod["status"]["phase"] = json!("Succeeded")));
    assert_eq!(owner(&reader, &ip("10.0.0.1")).unwrap(), "live");
    ["leaving", "done"].iter().for_each(|uid| feed.delete(uid));
    assert_eq!(owner(&reader, &ip("10.0.0.1")).unwrap(), "live");
}

#[tokio::test(start_paused = true)]
async fn unknown_is_never_reported_as_not_found() {
    let (source, feed) = PodSource::builder().by_hand(Source::Api);
    let (reader, key) = (source.handle().reader(), PodKey::uid("a"));
    assert_eq!(reader.get(&key).unwrap_err(), Unavailable::NotSynced);
    assert_eq!(reader.list().unwrap_err(), Unavailable::NotSynced);
    assert_eq!(reader.wait_for(&key, MINUTE).await.unwrap_err(), Unavailable::NotSynced);
    feed.apply(running("b", |_| {}));
    assert!(reader.wait_for(&key, MINUTE).await.unwrap().is_none());
    drop(source);
    assert_eq!(reader.get(&key).unwrap_err(), Unavailable::Stopped);
}

#[tokio::test(start_paused = true)]
async fn wait_for_ends_when_the_live_pod_comes() {
    for key in [PodKey::container("c-new"), ip("10.0.0.1")] {
        let (reader, feed) = start(PodSource::builder());
        feed.apply(running("done", |pod| pod["status"]["phase"] = json!("Failed")));
        let began = Instant::now();
        let arrive = async {
            sleep(Duration::from_secs(3)).await;
            feed.apply(running("new", |_| {}));
        };
        let (found, ()) = tokio::join!(reader.wait_for(&key, MINUTE), arrive);
        assert_eq!((found.unwrap().unwrap().uid(), began.elapsed().as_secs()), ("new", 3));
    }
}

#[tokio::test(start_paused = true)]
async fn removed_pods_are_kept_within_both_bounds_and_are_not_listed() {
    let (reader, feed) = start(PodSource::builder().retain_removed(2, MINUTE));
    for uid in ["a", "b", "c"] {
        feed.apply(running(uid, |_| {}));
        feed.delete(uid);
    }
    feed.apply(running("b", |_| {}));
    let removal = |id| reader.get(&PodKey::container(id)).unwrap().map(|pod| pod.removal);
    assert_eq!(
        ["c-a", "c-b", "c-c"].map(removal),
        [None, Some(None), Some(Some(Removal::Deleted))]
    );
    assert_eq!(reader.list().unwrap().len(), 1);
    sleep(MINUTE).await;
    assert_eq!(["c-b", "c-c"].map(removal), [Some(None), None]);
}

#[tokio::test]
async fn pods_are_selected_by_label() {
    let (reader, feed) = start(PodSource::builder());
    feed.replace([
        running("web", |_| {}),
        running("db", |pod| pod["metadata"]["labels"]["app"] = json!("db")),
    ]);
    let found =
        reader.select(&Selector::from(Expression::NotEqual("app".into(), "web".into()))).unwrap();
    assert_eq!(found.iter().map(|pod| pod.uid()).collect::<Vec<_>>(), ["db"]);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_pod_is_not_reported_as_not_found_or_as_its_predecessor() {
    let (reader, feed) = start(PodSource::builder().retain_removed(1, 10 * MINUTE));
    feed.apply(running("a", |_| {}));
    feed.replace_with_unreadable(Vec::<Pod>::new(), [UnreadablePod::new("new", "shop", "a")]);
    for key in [PodKey::uid("new"), PodKey::name("shop", "a")] {
        assert_eq!(reader.get(&key).unwrap_err(), Unavailable::Unreadable);
        assert_eq!(reader.wait_for(&key, MINUTE).await.unwrap_err(), Unavailable::Unreadable);
    }
    assert_eq!(owner(&reader, &PodKey::name("other", "a")), None);
}

#[tokio::test]
async fn a_transform_cannot_give_a_pod_the_nodes_ip() {
    let (reader, feed) = start(PodSource::builder().transform(|pod| pod.spec = None));
    feed.apply(running("host", |pod| pod["spec"]["hostNetwork"] = json!(true)));
    assert_eq!(owner(&reader, &ip("10.0.0.1")), None);
}

#[tokio::test]
#[should_panic = "cannot be combined"]
async fn a_source_fed_by_hand_refuses_a_client() {
    start(Server::new(true).source());
}

#[tokio::test]
async fn an_address_is_nobodys_between_two_pods_and_ambiguous_while_two_claim_it() {
    let (reader, feed) = start(PodSource::builder().retain_removed(9, MINUTE));
    let whose = || told(reader.blocking_lookup(Lookup::Ip([10, 0, 0, 1].into())));
    feed.apply(running("done", |pod| pod["status"]["phase"] = json!("Succeeded")));
    feed.apply(running("gone", |_| {}));
    assert_eq!(whose(), "gone");
    feed.delete("gone");
    assert_eq!((whose(), owner(&reader, &ip("10.0.0.1"))), ("none".into(), None));
    ["stale", "new"].iter().for_each(|uid| feed.apply(running(uid, |_| {})));
    assert_eq!(whose(), "Ambiguous");
    feed.apply(running("stale", |pod| {
        pod["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z")
    }));
    assert_eq!(whose(), "new");
}

#[tokio::test]
async fn a_pod_keeps_the_last_32_ids_of_each_container_each_with_its_image() {
    let (reader, feed) = start(PodSource::builder().retain_removed(1, MINUTE));
    for run in 0..40 {
        feed.apply(running("a", |pod| {
            pod["spec"]["containers"][0]["image"] = json!(format!("app:{run}"));
            pod["status"]["containerStatuses"] = json!([
                {"name": "app", "containerID": format!("cri-o://{run}-app"), "restartCount": run},
                {"name": "steady", "containerID": format!("cri-o://{}-steady", run.min(1))},
            ]);
        }));
    }
    feed.delete("a");
    let whose = |id| told(reader.blocking_lookup(Lookup::Container(id)));
    assert_eq!(
        ["7-app", "8-app", "39-app", "0-steady"].map(whose),
        ["none", "a/app", "a/app", "a/steady"]
    );
    let found = reader.lookup(Lookup::Log("shop_a_a/app/9.log".as_ref())).await.unwrap();
    let expected = json!({
        "namespace": "shop", "name": "a", "uid": "a", "labels": {"app": "web"},
        "container": "app", "containerID": "9-app", "image": "app:9", "removed": "deleted",
    });
    assert_eq!(json!(found), expected);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_tells_why_it_has_no_answer_and_waits_only_if_that_can_help() {
    let (reader, feed) = start(PodSource::builder());
    let (cgroup, began) = (Lookup::Cgroup("/kubepods/poda"), Instant::now());
    assert_eq!(told(reader.lookup(cgroup).await), "Unavailable(NotSynced)");
    let long = "a".repeat(4097);
    for (what, expected) in [
        (Lookup::Cgroup("/system.slice/sshd.service"), "none"),
        (Lookup::Log("/var/log/syslog".as_ref()), "none"),
        (Lookup::Container("containerd://"), "Invalid"),
        (Lookup::Cgroup(&long), "Invalid"),
        (Lookup::CgroupV1Id { controller: "../..", id: 1 }, "Invalid"),
    ] {
        assert_eq!(told(reader.lookup_within(what, MINUTE).await), expected);
    }
    let arrive = async {
        feed.replace_with_unreadable(Vec::<Pod>::new(), [UnreadablePod::new("a", "shop", "a")]);
        assert_eq!(told(reader.lookup(cgroup).await), "Unavailable(Unreadable)");
        sleep(Duration::from_secs(3)).await;
        feed.apply(running("a", |_| {}));
    };
    let (found, ()) = tokio::join!(reader.lookup_within(cgroup, MINUTE), arrive);
    assert_eq!((&*told(found), began.elapsed().as_secs()), ("a", 3));
    let found = reader.lookup_within(Lookup::Uid("b"), MINUTE).await;
    assert_eq!((&*told(found), began.elapsed().as_secs()), ("none", 63));
}

#[tokio::test(start_paused = true)]
async fn a_compact_source_answers_as_a_whole_one_does() {
    let server = Server::new(true);
    server.write("pods", "shop/a", |slot| {
        *slot = Some(json!(running("a", |pod| {
            pod["status"]["containerStatuses"][0]["name"] = json!("app")
        })))
    });
    let whole = spawn(server.source().build().unwrap()).reader();
    let compact = spawn(server.source().build_compact().unwrap()).reader();
    for what in [Lookup::Container("c-a"), Lookup::Log("shop_a_a/app/0.log".as_ref())] {
        let found = compact.lookup_within(what, MINUTE).await.unwrap();
        assert_eq!(json!(found)["image"], "app:1");
        assert_eq!(json!(found), json!(whole.lookup_within(what, MINUTE).await.unwrap()));
    }
}
