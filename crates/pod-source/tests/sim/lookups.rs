//! Whose is this?

use std::time::Duration;

use pod_source::{
    Builder, Feed, PodFilter, PodKey, PodSource, Reader, Removal, Source, Unavailable,
    UnreadablePod,
    k8s_openapi::api::core::v1::Pod,
    kube::core::{Expression, Selector},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{cluster::pod, server::Server};

const MINUTE: Duration = Duration::from_secs(60);

fn start(builder: Builder) -> (Reader, Feed) {
    let (source, feed) = builder.by_hand(Source::Api);
    let reader = source.handle().reader();
    tokio::spawn(source.run());
    (reader, feed)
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
    assert!(by_status.iter().all(|key| owner(&reader, key).is_none()));
    feed.delete("a");
    assert!(by_identity.iter().all(|key| owner(&reader, key).is_none()));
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
    start(PodSource::builder().api(Server::new(true).client(), PodFilter::node("a")));
}
